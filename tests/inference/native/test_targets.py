"""The code for every kind of CPU, on this one."""

import re
from functools import cache

import numpy as np
import pytest

from tests.inference.native.small_graph import small_graph
from tests.inference.runtimes.comparing import FLOAT32, assert_same_candidates, needs_native
from tests.support import write
from yolo_ghost.inference.runtimes.choice import open_runtime

pytest.importorskip("llvmlite")
from yolo_ghost.inference.native import compiler, products, quantise
from yolo_ghost.inference.native.executable import Executable
from yolo_ghost.inference.native.plan import Plan
from yolo_ghost.inference.native.target import Target, host_features, machine

pytestmark = needs_native
HOST = Target.of(host_features())
OTHERS = sorted({Target(bits, vnni) for bits in (256, 512) for vnni in (False, True)} - {HOST})
SHAPES = (32, 32), (96, 288), (224, 64)


@cache
def compiled(target, integers=True):
    executable = Executable(compiler.compile_graph(small_graph(), target, integers))
    assert executable.program.integers == integers
    return executable


def assert_like_onnxruntime(executable, graph, random, tolerance):
    def runtime(images, side_by_side):
        return [executable(images[0], 1 if side_by_side else 3)]

    reference = open_runtime(write("small.onnx", graph), "onnxruntime")
    assert_same_candidates(runtime, reference, random, tolerance, SHAPES)


@pytest.mark.parametrize(
    ("features", "target"),
    [
        ("avx2", Target(256, False)),
        ("avx2 avxvnni", Target(256, True)),
        ("avx2 avx512f", Target(256, False)),
        ("avx2 avx512f avx512bw avx512vl", Target(512, False)),
        ("avx2 avx512f avx512bw avx512vl avx512vnni", Target(512, True)),
    ],
)
def test_the_target_follows_the_features(features, target):
    assert Target.of(dict.fromkeys(features.split(), True)) == target


def test_integers_are_close_to_floats_even_with_a_faint_channel(random):
    assert_like_onnxruntime(compiled(HOST), small_graph(), random, 0.04)


def test_floats_of_the_other_width_are_exact(random):
    """LLVM splits vectors that are wider than the CPU's."""
    other = next(target for target in OTHERS if target.bits != HOST.bits)
    assert_like_onnxruntime(compiled(other, False), small_graph(), random, FLOAT32)


@pytest.mark.parametrize("target", OTHERS, ids=str)
def test_every_target_gives_the_same_numbers(target, random):
    for shape in SHAPES:
        image = random.integers(0, 256, (*shape, 3), np.uint8)
        found = compiled(target._replace(portable=True))(image, 3)
        assert all(map(np.array_equal, found, compiled(HOST)(image), strict=True))


@pytest.mark.parametrize(
    ("cpu", "target", "instruction"),
    [
        ("haswell", Target(256, False), r"vpmaddubsw.*%ymm"),
        ("alderlake", Target(256, True), r"\{vex\}\s+vpdpbusd.*%ymm"),
        ("skylake-avx512", Target(512, False), r"vpmaddubsw.*%zmm"),
        ("icelake-server", Target(512, True), r"vpdpbusd.*%zmm"),
    ],
)
def test_inner_loops_use_the_cpus_instruction_and_spill_nothing(cpu, target, instruction):
    _, source, _ = compiler.emit(Plan(small_graph()), target, True)
    assembly = machine(cpu).emit_assembly(compiler.optimised(source, machine(cpu)))
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", assembly, re.MULTILINE)
    products = [loop for _, loop in loops if re.search("vpdp|vpmadd", loop)]
    assert any(re.search(instruction, loop) for loop in products)
    assert not any(re.search(r"mm\d+, -?\d*\(%r[sb]p\)", loop) for loop in products)
    assert not (target.vnni and any("vpmadd" in loop for loop in products))


def test_wrong_integer_code_is_not_cached_and_floats_stand_in(monkeypatch, caplog, random):
    written = []
    monkeypatch.setattr(compiler, "write_entry", lambda _, code: written.append(code))
    dot = products.dot
    monkeypatch.setattr(products, "dot", lambda *given: dot(*given[:3], given[3] * 2))
    executable = Executable(compiler.compile_graph(small_graph(), HOST, True))
    assert "will not run this model in integers" in caplog.text
    assert set(written) <= {executable._code}
    assert_like_onnxruntime(executable, small_graph(), random, FLOAT32)


def test_wrong_float_code_is_dropped(monkeypatch):
    monkeypatch.setattr(products.FloatProduct, "_result", lambda _, total, *__: total * 1.01)
    assert compiler.compile_graph(small_graph(), HOST, False) == b""


def test_a_model_whose_maps_are_too_large_for_integers_runs_in_floats(random):
    graph = small_graph(loudness=2000)
    executable = Executable(compiler.compile_graph(graph, HOST, True))
    assert not executable.program.integers
    assert_like_onnxruntime(executable, graph, random, FLOAT32)


@pytest.fixture(params=[8, 160, 4096])
def matrix(request, random):
    depth = request.param
    rows = [np.ones(depth), -np.ones(depth), np.eye(1, depth)[0], np.zeros(depth)]
    return np.vstack([*rows, random.standard_t(3, (50, depth))]).astype(np.float32)


def test_sums_of_words_cannot_overflow(matrix, random):
    weights, starts, shifts = quantise.word_weights(matrix, random.normal(0, 30, len(matrix)))
    assert (np.abs(weights.astype(int)).sum(1) * 2**15 + np.abs(starts.astype(int)) < 2**31).all()
    assert (np.abs(weights - matrix * 2.0 ** shifts[:, None]) <= 0.5).all()


def test_sums_of_bytes_fit_in_16_bits(matrix):
    weights, scales = quantise.byte_weights(matrix)
    rounds = weights.astype(int).reshape(len(matrix), -1, 2, 4)
    for pairs in (rounds[..., :2], rounds[..., 2:]):
        assert 255 * pairs.clip(0).sum((2, 3)).max() < 2**15
        assert 255 * pairs.clip(max=0).sum((2, 3)).min() >= -(2**15)
    assert (np.abs(weights - matrix / scales[:, None]) < 1).all()
    assert (scales <= np.abs(matrix).max(1) / 30 + 1e-20).all()

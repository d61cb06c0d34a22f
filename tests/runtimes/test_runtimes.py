"""Every runtime and export against float32 torch."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import yolo_ghost
from tests.support import ROOT, json_lines, write
from yolo_ghost import Detector, InputError
from yolo_ghost.models.network import Network
from yolo_ghost.runtimes.choice import open_runtime, runtimes_for
from yolo_ghost.runtimes.graph import open_graph
from yolo_ghost.spec import Architecture, ModelSpec
from yolo_ghost.storage import bundled_model
from yolo_ghost.weights.file import write_weights
from yolo_ghost.weights.foreign import CLASSIC

SPECS = {
    "lean": {},
    "classic": {
        "architecture": CLASSIC.model_copy(update={"width": 0.5, "neck_widths": (16, 32, 64)}),
        "decoding": "exponential",
    },
    "odd ghosts": {
        "architecture": Architecture(width=0.35, ghost_ratio=3, primary_kernel=3, cheap_kernel=5)
    },
    "g-ghostnet": {
        "architecture": Architecture(backbone="g-ghostnet", regnet="regnetx_002", neck="plain")
    },
}
HAS_NATIVE = "native" in runtimes_for(Path("a.safetensors"))
needs_native = pytest.mark.skipif(not HAS_NATIVE, reason="needs x86-64 Linux")


def seeded_model(name, path):
    """Random weights, with the norms' statistics settled so that every layer matters."""
    torch.manual_seed(0)
    network = Network(ModelSpec(names=list("abcdefg"), **SPECS[name]))
    with torch.no_grad():
        for _ in range(30):
            network(torch.rand(4, 96, 96, 3) * 255)
        for head in network.heads:
            head.conv.weight.normal_(std=0.05)
            head.conv.bias.normal_()
    write_weights(path, network.spec, network.state_dict())
    return path


def assert_same_candidates(runtime, reference, random, sizes=((32, 32), (96, 224), (256, 160))):
    # OpenVINO computes in bf16 where the CPU has it.
    loose = runtime.name == "openvino" and torch.cpu._is_avx512_bf16_supported()
    for size in sizes:
        image = random.integers(0, 256, (*size, 3), np.uint8)
        for side_by_side in (False, True):
            for ours, theirs in zip(
                runtime([image], side_by_side)[0], reference([image])[0], strict=True
            ):
                errors = np.abs(ours - theirs) / np.abs(theirs).max()
                if runtime.name == "native":  # Its products have the precision of float16.
                    assert errors.mean() < 5e-4 and errors.max() < 0.02
                else:
                    assert errors.mean() < 0.03 if loose else errors.max() < 1e-3


@pytest.mark.parametrize("name", SPECS)
def test_every_runtime_equals_torch(name, tmp_path, random):
    path = seeded_model(name, tmp_path / "model.safetensors")
    reference = open_runtime(path, "torch", "cpu")
    for runtime in ("onnxruntime", "ncnn", "openvino"):
        assert_same_candidates(
            open_runtime(path, runtime), reference, random, ((32, 32), (96, 224))
        )
    automatic = open_runtime(path, device="cpu")
    assert automatic.name == (
        "native" if HAS_NATIVE and name in ("lean", "classic") else "openvino"
    )
    assert_same_candidates(automatic, reference, random)


@needs_native
@pytest.mark.parametrize("lanes", [8, 16])
def test_native_code_for_both_vector_widths_from_many_threads(lanes, tmp_path, random):
    from yolo_ghost.runtimes.native import open_native

    path = seeded_model("lean", tmp_path / "model.safetensors")
    runtime = open_native(open_graph(path), vector_lanes=lanes)
    runtime._threads = 3
    assert_same_candidates(
        runtime,
        open_runtime(path, "torch", "cpu"),
        random,
        ((32, 1024), (448, 32), (416, 416), (64, 64)),
    )
    images = [
        random.integers(0, 256, (32 * (1 + index % 5), 96, 3), np.uint8) for index in range(60)
    ]
    with ThreadPoolExecutor(4) as pool:
        for image, found in zip(
            images, pool.map(lambda image: runtime([image])[0], images), strict=True
        ):
            assert all(map(np.array_equal, found, runtime([image], True)[0]))


@needs_native
@pytest.mark.parametrize("depth", [24, 160, 4096])
def test_integer_sums_cannot_overflow(depth, random):
    from yolo_ghost.native.integer import quantise_weights

    matrix = np.vstack(
        [random.normal(size=depth), np.ones(depth), np.eye(depth)[0], np.zeros(depth)]
    )
    integers, scales, largest_input = quantise_weights(matrix)
    assert (np.abs(integers.astype(int)).sum(1) * (largest_input + 1) < 2**31).all()
    assert np.abs(integers * scales[:, None] - matrix).max() < 0.005


@pytest.fixture(scope="module")
def float_ap(trained, shapes):
    return yolo_ghost.evaluate(shapes, model=trained.best, runtime="torch", device="cpu").ap


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(
    ("kind", "out"), [("onnx", "a.onnx"), ("openvino", "folder"), ("ncnn", "a.param")]
)
def test_exports_describe_themselves_and_score_as_torch(trained, shapes, float_ap, kind, out, half):
    yolo_ghost.export(trained.best, format=kind, out=out, half=half)
    assert Detector(out).spec == Detector(trained.best, "torch").spec
    assert yolo_ghost.evaluate(shapes, model=out).ap == pytest.approx(float_ap, abs=0.01)


def test_onnx_is_standard_and_takes_a_batch_at_another_size(trained):
    model = onnx.load(
        yolo_ghost.export(trained.best, format="onnx", out="a.onnx", size="96x64").path
    )
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    runtime = open_runtime("a.onnx", "onnxruntime")
    assert runtime.spec.size == (96, 64)
    assert [found.xyxy.shape for found in runtime([np.zeros((64, 96, 3), np.uint8)] * 2)] == [
        (378, 4)
    ] * 2


@pytest.mark.parametrize("out", ["a.onnx", "a.xml"])
def test_int8_is_small_and_nearly_as_good(cli, trained, shapes, float_ap, out):
    run = cli(
        "export",
        "--model",
        trained.best,
        "--format",
        "onnx" if "onnx" in out else "openvino",
        "--out",
        out,
        "--int8",
        "--data",
        shapes,
    )
    assert run.status == 0 and "int8" in run.out
    assert (
        sum(path.stat().st_size for path in Path().glob("a.*")) < 0.5 * trained.best.stat().st_size
    )
    assert yolo_ghost.evaluate(shapes, model=out).ap > float_ap - 0.05


def test_an_export_that_differs_from_torch_is_not_written(trained, monkeypatch):
    monkeypatch.setattr("yolo_ghost.conversion.decoding.STRIDES", (16, 32, 64))
    with pytest.raises(InputError, match="differs from torch"):
        yolo_ghost.export(trained.best, format="onnx", out="a.onnx")
    assert not list(Path().iterdir())


def test_one_export_never_replaces_anothers_weights(trained):
    write("a.xml", "")
    with pytest.raises(InputError, match="would replace"):
        yolo_ghost.export(trained.best, format="ncnn", out="a.param")


def test_the_bundled_detectors_two_forms_are_equal(random):
    image = random.integers(0, 256, (160, 192, 3), np.uint8)
    shipped, reference = (
        open_runtime(bundled_model().with_suffix(".onnx"), "onnxruntime"),
        open_runtime(None, "torch", "cpu"),
    )
    assert shipped.spec == reference.spec
    for ours, theirs in zip(shipped([image])[0], reference([image])[0], strict=True):
        assert np.abs(ours - theirs).mean() < 5e-4 * np.abs(theirs).max()
    assert_same_candidates(open_runtime(None, device="cpu"), shipped, random)


@pytest.mark.parametrize("runtime", ["auto", "openvino"])
def test_a_broken_cache_is_rebuilt_and_an_unwritable_one_is_done_without(
    trained, shapes, monkeypatch, tmp_path, runtime
):
    def predict():
        return Detector(trained.best, runtime, "cpu")(shapes / "images/val/val0.jpg").to_json()

    expected = predict()
    for path in Path(os.environ["YOLO_GHOST_CACHE"], "models").iterdir():
        content = path.read_bytes()
        if path.suffix != ".o":
            write(tmp_path / "broken/models" / path.name, content[: len(content) // 2])
    monkeypatch.setenv("YOLO_GHOST_CACHE", str(tmp_path / "broken"))
    assert predict() == expected
    if runtime == "openvino":
        monkeypatch.setenv("YOLO_GHOST_CACHE", str(write("a file", "") / "cache"))
        assert predict() == expected


def test_two_processes_share_a_cold_cache(shapes, tmp_path):
    command = [
        sys.executable,
        ROOT / "predict.py",
        shapes / "images/val/val0.jpg",
        "--no-draw",
        "--json",
        "-",
        "--conf",
        "0",
        "--runtime",
        "openvino",
    ]
    environment = os.environ | {"YOLO_GHOST_CACHE": str(tmp_path / "cold")}
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    first, second = (json_lines(process.communicate(timeout=120)[0]) for process in processes)
    assert first == second and first[0]["detections"]


def test_openvinos_first_call_is_made_alone(shapes, monkeypatch):
    from yolo_ghost.runtimes import openvino as module

    infer, events = module.openvino.InferRequest.infer, []

    def slow(*arguments, **options):
        events.append("start")
        time.sleep(0.2)
        events.append("end")
        return infer(*arguments, **options)

    monkeypatch.setattr(module.openvino.InferRequest, "infer", slow)
    monkeypatch.setattr(module, "_has_run", threading.Event())
    next(Detector(runtime="openvino", size=64).stream(shapes / "images/val"))
    assert events[:2] == ["start", "end"]


def test_a_warm_prediction_never_imports_torch(python, trained, shapes):
    Detector(trained.best, device="cpu")(shapes / "images/val/val0.jpg")
    run = python(
        "-X",
        "importtime",
        ROOT / "predict.py",
        shapes / "images/val/val0.jpg",
        "--model",
        trained.best,
        "--device",
        "cpu",
    )
    imported = {line.rpartition("|")[2].strip() for line in run.err.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "matplotlib", "av"}


WATCHED = """
import json, os, sys
events = []
watched = "socket.conn", "socket.get", "socket.send", "urllib", "os.fork"
sys.addaudithook(lambda name, details: name.startswith(watched) and events.append(name))
import yolo_ghost
model, data = sys.argv[1:]
for runtime in ("auto", "openvino", "onnxruntime"):
    yolo_ghost.evaluate(data, model=model, runtime=runtime)
yolo_ghost.export(model, format="openvino", out="export", int8=True, data=data)
loaded = [name for name in sys.modules if name.startswith("openvino_telemetry")]
print(json.dumps([events, loaded, os.environ["ORT_DISABLE_TELEMETRY"]]))
"""


def test_nothing_tries_to_connect(python, trained, shapes, tmp_path):
    """CI is unset, because OpenVINO's telemetry keeps quiet under it."""
    run = python("-c", WATCHED, trained.best, shapes, HOME=str(tmp_path / "home"), CI="")
    assert json.loads(run.out.splitlines()[-1]) == [[], [], "1"]
    assert not list(tmp_path.glob("home/intel"))

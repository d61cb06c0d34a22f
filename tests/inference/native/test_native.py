import multiprocessing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.inference.runtimes.comparing import (
    FLOAT32,
    INTEGERS,
    assert_same_candidates,
    needs_native,
    seeded_model,
)
from tests.support import PORTRAIT, write
from yolo_ghost import Detector, InputError
from yolo_ghost.core.boxes import pairwise_iou
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.storage import BUNDLED_MODELS, bundled_model
from yolo_ghost.inference.runtimes.choice import open_runtime

pytestmark = needs_native
EXPORT = bundled_model().with_suffix(".onnx")


@pytest.fixture(scope="module")
def lean(tmp_path_factory):
    return seeded_model("lean", tmp_path_factory.mktemp("lean") / "model.safetensors")


@pytest.fixture
def native():
    runtime = open_runtime(None, "native")
    runtime.streams = 3
    return runtime


@pytest.mark.parametrize(("precision", "tolerance"), [("auto", INTEGERS), ("float32", FLOAT32)])
def test_both_precisions_from_many_threads(precision, tolerance, lean, random):
    runtime = open_runtime(lean, "native", precision=precision)
    assert runtime.executable.program.integers == (precision == "auto")
    runtime.streams = 3
    shapes = (32, 1024), (448, 32), (416, 416), (64, 64)
    assert_same_candidates(runtime, open_runtime(lean, "torch", "cpu"), random, tolerance, shapes)
    images = [random.integers(0, 256, (32 * (1 + n % 5), 96, 3), np.uint8) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: runtime([image])[0], images))
    for image, found in zip(images, results, strict=True):
        assert all(map(np.array_equal, found, runtime([image], True)[0], strict=True))


def test_conf_leaves_out_exactly_the_candidates_below_it(native, random):
    image, other = random.integers(0, 256, (2, 96, 160, 3), np.uint8)
    (every,) = native([image])
    for conf in (*np.sort(every.objectness)[[0, 500, -1]].tolist(), 1):
        native([other])
        (found,) = native([image], conf=conf)
        for some, whole in zip(found, every, strict=True):
            assert np.array_equal(some, whole[every.objectness >= conf])


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_integers_find_what_floats_find_in_a_photo(name):
    detector = Detector(name, "native")
    assert detector.runtime.executable.program.integers
    found, wanted = (each(PORTRAIT, conf=0.1) for each in (detector, Detector(name, "onnxruntime")))
    assert found.labels[0] == wanted.labels[0]
    assert found.scores[0] == pytest.approx(wanted.scores[0], abs=0.03)
    assert pairwise_iou(found.xyxy[:1], wanted.xyxy[:1])[0, 0] > 0.9


def test_gates_and_residuals_are_not_copied():
    from yolo_ghost.inference.native.fusion import fuse
    from yolo_ghost.inference.native.plan import Plan

    fuse(plan := Plan(EXPORT.read_bytes()))
    assert not [step for step in plan.steps if step.kind == "copy" and not step.out.exposed]


def test_a_list_may_hold_a_larger_image_after_a_smaller(native, random):
    images = [random.integers(0, 256, (side, side, 3), np.uint8) for side in (32, 320)]
    for image, found in zip(images, native(images), strict=True):
        assert all(map(np.array_equal, found, native([image])[0], strict=True))


@pytest.mark.parametrize("shape", [(64, 64), (64, 64, 1), (64, 64, 4), (64, 48, 3), (0, 64, 3)])
def test_other_shapes_never_reach_the_machine_code(native, shape):
    native.executable._entry = None
    with pytest.raises(InputError, match="multiples of 32, not uint8 of shape"):
        native([np.zeros(shape, np.uint8)])


def test_other_types_never_reach_the_machine_code(native):
    native.executable._entry = None
    with pytest.raises(InputError, match="not float32"):
        native([np.zeros((64, 64, 3), np.float32)])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_frees_what_it_is_done_with(native):
    def call_and_wait():
        image = np.zeros((64, 64, 3), np.uint8)
        freed = multiprocessing.Event()
        weakref.finalize(image, freed.set)
        native([image])
        del image
        assert freed.wait(20)

    for _ in range(5):
        call_and_wait()
    child = multiprocessing.get_context("fork").Process(target=call_and_wait)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_it_runs_an_onnx_export_under_any_name(random):
    path = write("mine.onnx", EXPORT.read_bytes())
    runtime = open_runtime(path)
    assert runtime.name == "native"
    assert_same_candidates(runtime, open_runtime(path, "onnxruntime"), random, INTEGERS)


def first(model, operator):
    return next(node for node in model.graph.node if node.op_type == operator)


def change_constant(model, name, change):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))


def set_attribute(node, name, value):
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def fix_height(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 64


def weights_of(model, node):
    cast = next(cast for cast in model.graph.node if node.input[1] in cast.output)
    return cast.input[0]


EDITS = {
    "operator": lambda m: setattr(first(m, "Relu"), "op_type", "Softplus"),
    "slope": lambda m: set_attribute(first(m, "HardSigmoid"), "alpha", 0.2),
    "padding": lambda m: set_attribute(first(m, "Conv"), "pads", [0, 0, 1, 1]),
    "dilation": lambda m: set_attribute(first(m, "Conv"), "dilations", [2, 2]),
    "no bias": lambda m: first(m, "Conv").input.pop(),
    "weights": lambda m: change_constant(m, weights_of(m, first(m, "Conv")), lambda x: x[:, :2]),
    "slice": lambda m: change_constant(m, first(m, "Slice").input[2], lambda x: x + 8000),
    "scale": lambda m: change_constant(m, first(m, "Resize").input[2], lambda x: x * x),
    "fixed size": fix_height,
    "no spec": lambda m: m.ClearField("metadata_props"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_graph_is_not_compiled(edit):
    from yolo_ghost.inference.native.compiler import compile_graph
    from yolo_ghost.inference.native.target import Target

    model = onnx.load(EXPORT)
    EDITS[edit](model)
    assert compile_graph(model.SerializeToString(), Target(256, False), True) == b""


def test_a_spec_with_other_classes_than_the_graph_is_refused(monkeypatch):
    spec = ModelSpec(names=["one"])
    monkeypatch.setattr("yolo_ghost.inference.runtimes.native.parse_spec", lambda *_: spec)
    with pytest.raises(InputError, match="do not fit the classes"):
        open_runtime(EXPORT)


def test_an_edited_graph_goes_to_the_next_runtime(monkeypatch):
    monkeypatch.setattr(
        "yolo_ghost.inference.runtimes.choice._is_present", lambda name: name != "openvino"
    )
    model = onnx.load(EXPORT)
    EDITS["slope"](model)
    onnx.save(model, "edited.onnx")
    assert open_runtime("edited.onnx").name == "onnxruntime"
    with pytest.raises(InputError, match=r"edited\.onnx: native runs our own float models"):
        open_runtime("edited.onnx", "native")
    with pytest.raises(InputError, match=r"text\.onnx: ONNX Runtime cannot read it"):
        open_runtime(write("text.onnx", "not a model"))

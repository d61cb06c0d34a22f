"""Every runtime and export against float32 torch."""

import json
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import yolo_ghost
from tests.inference.runtimes.comparing import (
    FASTEST,
    FLOAT16,
    FLOAT32,
    HAS_NATIVE,
    INTEGERS,
    SPECS,
    assert_same_candidates,
    seeded_model,
)
from tests.support import PORTRAIT, PORTRAIT_BOX, ROOT, write
from yolo_ghost import Detector, InputError
from yolo_ghost.core.boxes import pairwise_iou
from yolo_ghost.core.storage import bundled_model
from yolo_ghost.inference.runtimes.choice import model_file, open_runtime
from yolo_ghost.inference.runtimes.onnxruntime import onnxruntime
from yolo_ghost.inference.runtimes.unsigned import with_unsigned_activations


@pytest.mark.parametrize("name", SPECS)
def test_every_runtime_equals_torch(name, tmp_path, random):
    path = seeded_model(name, tmp_path / "model.safetensors")
    reference = open_runtime(path, "torch", "cpu")
    for runtime in ("onnxruntime", "ncnn", "openvino"):
        opened = open_runtime(path, runtime, precision="float32")
        assert_same_candidates(opened, reference, random, FLOAT32, ((32, 32), (96, 224)))
    automatic = open_runtime(path, device="cpu")
    if HAS_NATIVE and name in ("lean", "classic"):
        assert automatic.name == "native"
        assert_same_candidates(automatic, reference, random, INTEGERS)
        assert automatic.executable.program.integers
    else:
        assert automatic.name == "openvino"


@pytest.mark.parametrize("field", range(3))
def test_the_comparison_notices_one_wrong_candidate(field, random):
    reference = open_runtime(None, "onnxruntime")

    def spoiled(images, side_by_side):
        (found,) = reference(images)
        found[field][0] += 2 if field == 0 else 0.02
        return [found]

    with pytest.raises(AssertionError):
        assert_same_candidates(spoiled, reference, random, FLOAT16)


@pytest.mark.parametrize(
    ("runtime", "precision"),
    [
        ("auto", "auto"),
        ("openvino", "auto"),
        ("openvino", "float32"),
        ("onnxruntime", "auto"),
        ("ncnn", "auto"),
        ("torch", "auto"),
    ],
)
def test_the_bundled_detector_finds_the_person_in_a_portrait(runtime, precision):
    found = Detector(open_runtime(None, runtime, "cpu", precision))(PORTRAIT)
    people = found[np.array(found.names)[found.labels] == "person"]
    assert len(people) == 1 and people.scores[0] > 0.5
    assert pairwise_iou(people.xyxy, PORTRAIT_BOX)[0, 0] > 0.6


@pytest.mark.parametrize(
    ("preferred", "precision", "used"),
    [("bf16", "auto", "bf16"), ("bf16", "float32", "f32"), ("f16", "auto", "f32")],
)
def test_openvinos_type_on_other_cpus(preferred, precision, used, monkeypatch):
    from yolo_ghost.inference.runtimes.openvino import openvino

    get = openvino.Core.get_property

    def get_property(core, device, name):
        is_hint = name == "INFERENCE_PRECISION_HINT"
        return getattr(openvino.Type, preferred) if is_hint else get(core, device, name)

    monkeypatch.setattr(openvino.Core, "get_property", get_property)
    assert open_runtime(None, "openvino", precision=precision).element_type == used


@pytest.fixture(scope="module")
def float_ap(trained, shapes):
    return yolo_ghost.evaluate(shapes, model=trained.best, runtime="torch", device="cpu").ap


@pytest.mark.parametrize("half", [False, True])
@pytest.mark.parametrize(
    ("kind", "out"), [("onnx", "a.onnx"), ("openvino", "folder"), ("ncnn", "a.param")]
)
def test_exports_describe_themselves_and_score_as_torch(trained, shapes, float_ap, kind, out, half):
    yolo_ghost.export(trained.best, format=kind, out=out, half=half)
    runtime = open_runtime(out)
    assert runtime.name == {"onnx": FASTEST}.get(kind, kind)
    assert runtime.spec == Detector(trained.best, "torch").spec
    tolerance = 0.03 if getattr(runtime, "element_type", "") == "bf16" else 0.01
    assert yolo_ghost.evaluate(shapes, model=out).ap == pytest.approx(float_ap, abs=tolerance)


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


def assert_tensorrts_rules(model):
    onnx.checker.check_model(model, full_check=True)
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    pairs = [node for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(pairs) > 100
    for node in pairs:
        values, scale, zero = (constants.get(name) for name in node.input)
        assert zero.dtype == np.int8 and not zero.any() and (scale > 0).all()
        if values is None:
            assert scale.size == 1
        else:
            assert values.dtype == np.int8 and values.min() >= -127 and len(scale) == len(values)


def assert_unsigned_form_is_equal(path):
    unsigned = with_unsigned_activations(path.read_bytes())
    assert unsigned != path.read_bytes()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {"images": np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)}
    sessions = (onnxruntime.InferenceSession(form, options) for form in (path, unsigned))
    for ours, theirs in zip(*(session.run(None, feed) for session in sessions), strict=True):
        np.testing.assert_array_equal(ours, theirs)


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
    assert open_runtime(out).name == "openvino"
    if out == "a.onnx":
        assert_tensorrts_rules(onnx.load(out))
        assert_unsigned_form_is_equal(Path(out))


def test_an_export_that_differs_from_torch_is_not_written(trained, monkeypatch):
    monkeypatch.setattr("yolo_ghost.models.graph.decoding.STRIDES", (16, 32, 64))
    with pytest.raises(InputError, match="differs from torch"):
        yolo_ghost.export(trained.best, format="onnx", out="a.onnx")
    assert not list(Path().iterdir())


def test_a_bundled_detectors_name_gives_way_only_to_a_model():
    write("voc/images/a.jpg", b"")
    assert model_file("voc") == bundled_model("voc")
    own = write("voc/best.safetensors", b"")
    assert model_file("voc") == own


@pytest.mark.parametrize(("name", "classes"), [("coco", 80), ("voc", 20)])
def test_the_bundled_detectors_two_forms_are_equal(random, name, classes):
    shipped, reference = open_runtime(name, "onnxruntime"), open_runtime(name, "torch", "cpu")
    assert len(shipped.spec.names) == classes
    assert shipped.spec == reference.spec
    # The export rounds the weights to float16 once more, after the norms are folded.
    assert_same_candidates(shipped, reference, random, 2 * FLOAT16)


def test_openvinos_first_call_is_made_alone(shapes, monkeypatch):
    from yolo_ghost.inference.runtimes import openvino as module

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


ONE_THREAD = """
import time
import numpy as np
from yolo_ghost import Detector
image = np.zeros((1200, 1600, 3), np.uint8)
for runtime in ("auto", "openvino", "onnxruntime", "ncnn", "torch"):
    detector = Detector("voc", runtime, "cpu", 160, threads=1)
    detector(image)
    own, every = time.thread_time(), time.process_time()
    for _ in range(4):
        detector(image)
    share = (time.thread_time() - own) / (time.process_time() - every)
    print(runtime, detector.runtime.streams, share)
"""


def test_with_one_thread_no_other_works(python):
    for line in python("-c", ONE_THREAD, OMP_NUM_THREADS="2").out.splitlines():
        runtime, streams, own_share = line.split()
        assert streams == "1" and float(own_share) > 0.9, runtime


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_a_wrong_number_of_threads_is_refused(threads):
    with pytest.raises(InputError, match="threads must be a whole number"):
        Detector(threads=threads)

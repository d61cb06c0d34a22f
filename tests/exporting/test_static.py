"""The export with a fixed shape, in OpenCV's DNN module and in `predict`."""

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import yolo_ghost
from tests.inference.runtimes.comparing import seeded_model
from tests.support import PORTRAIT
from yolo_ghost import Detector, InputError
from yolo_ghost.core.spec import OUTPUTS
from yolo_ghost.inference.runtimes.choice import open_runtime


@pytest.mark.parametrize(("name", "half"), [("lean", True), ("g-ghostnet", False)])
def test_opencv_equals_onnx_runtime(name, half, tmp_path, random):
    model = seeded_model(name, tmp_path / "model.safetensors")
    yolo_ghost.export(model, format="onnx", out="a.onnx", size="96x64", static=True, half=half)
    exported = onnx.load("a.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert not {"Shape", "Range", "Gather"} & {node.op_type for node in exported.graph.node}
    image = random.integers(0, 256, (64, 96, 3), np.uint8)
    network = cv2.dnn.readNetFromONNX("a.onnx")
    network.setInput(cv2.dnn.blobFromImage(image))
    (wanted,) = open_runtime("a.onnx", "onnxruntime")([image])
    for ours, theirs in zip(wanted, network.forward(OUTPUTS), strict=True):
        np.testing.assert_allclose(theirs.reshape(ours.shape), ours, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("kind", "out"), [("onnx", "a.onnx"), ("openvino", "a.xml")])
def test_predict_pads_to_the_fixed_shape(kind, out, cli):
    words = "--format", kind, "--out", out, "--size", "256x128", "--static"
    assert cli("export", "--model", "voc", *words).status == 0
    photo = np.asarray(Image.open(PORTRAIT).resize((100, 128)))
    padded = np.pad(photo, [(0, 0), (78, 78), (0, 0)], constant_values=114)
    wanted = Detector("voc", "onnxruntime", size="256x128")(padded)
    found = Detector(out, precision="float32")(photo)
    assert len(found) and found.scores == pytest.approx(wanted.scores, abs=1e-3)
    unpadded = (wanted.xyxy - (78, 0, 78, 0)).clip(0, (100, 128) * 2)
    assert found.xyxy == pytest.approx(unpadded, abs=0.01)
    with pytest.raises(InputError, match="only at its own size, 256x128"):
        Detector(out, size=256)


def test_ncnn_has_no_static_form():
    with pytest.raises(InputError, match="--static is for onnx and openvino"):
        yolo_ghost.export(format="ncnn", out="a.param", static=True)

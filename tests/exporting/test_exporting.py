"""The check that an export passes, the files that it may replace, and the manual's example."""

import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from matplotlib import cbook

import yolo_ghost
from tests.support import ROOT, voc_xml, write
from yolo_ghost import Detector, InputError
from yolo_ghost.core.spec import Architecture, ModelSpec
from yolo_ghost.core.storage import bundled_model
from yolo_ghost.exporting.check import check_export
from yolo_ghost.inference.runtimes.torch import TorchRuntime
from yolo_ghost.models.graph.to_onnx import OnnxBuilder
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import load_network, write_weights

NAMES = {"onnx": "m.onnx", "openvino": "m.xml", "ncnn": "m.param"}


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    torch.manual_seed(0)
    shape = Architecture(width=0.35, neck="plain", neck_widths=(8, 8, 8))
    network = Network(ModelSpec(names=["a", "b"], architecture=shape, decoding="exponential"))
    with torch.no_grad():
        for norm in network.modules():
            norm.momentum = 1
        network(torch.rand(4, 64, 64, 3) * 255)
        for head in network.heads:
            head.conv.weight.normal_(std=0.3)
        # A width beyond the cap that torch puts on it.
        network.heads[0].conv.bias[2] = 12
    path = tmp_path_factory.mktemp("random") / "model.safetensors"
    write_weights(path, network.spec, network.state_dict())
    return path


@pytest.fixture(scope="module")
def bundled():
    network = load_network(bundled_model())
    network.spec = network.spec.resized(96)
    return network


@pytest.mark.parametrize("kind", NAMES)
def test_true_exports_pass_and_replace_each_other(kind, random_model, monkeypatch, tmp_path):
    def export(model, half):
        result = yolo_ghost.export(model, format=kind, out="out", size=64, half=half)
        return result.score_error, sum(path.stat().st_size for path in Path("out").iterdir())

    error, whole = export(bundled_model(), False)
    assert error < 1e-4
    error, halved = export(bundled_model(), True)
    assert 1e-4 < error < 0.1 and halved < 0.6 * whole
    monkeypatch.setenv("YOLO_GHOST_CACHE", str(tmp_path / "without records"))
    export(random_model, True)
    assert Detector("out").names == ("a", "b")


def test_an_export_whose_objectness_is_always_0_is_not_written(monkeypatch):
    output = OnnxBuilder.output

    def silenced(builder, name, maps, fields):
        if name == "objectness":
            maps = [builder.affine(x, np.zeros(3), None) for x in maps]
        output(builder, name, maps, fields)

    monkeypatch.setattr(OnnxBuilder, "output", silenced)
    with pytest.raises(InputError, match="differs from torch in the objectness of"):
        yolo_ghost.export(format="onnx", out="m.onnx", size=64, half=True)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("xyxy", lambda box: box + 1, "boxes of 1 of 567"),
        ("xyxy", lambda box: np.nan, "boxes of 1 of 567"),
        ("objectness", lambda score: score + 1e-4, "objectness of 1 of 567"),
        ("classes", lambda scores: scores[::-1], "classes of 1 of 567"),
    ],
)
def test_one_wrong_candidate_is_refused(bundled, field, spoil, message):
    def exported(images):
        found = TorchRuntime(bundled)(images)
        values = getattr(found[0], field)
        values[100] = spoil(values[100])
        return found

    with pytest.raises(InputError, match=message):
        check_export(exported, bundled, half=False)


@pytest.mark.parametrize(
    ("kind", "name"),
    [*NAMES.items(), ("openvino", "m.bin"), ("ncnn", "m.bin")],
)
def test_a_users_file_stops_an_export_before_it_starts(kind, name, monkeypatch):
    monkeypatch.delattr("yolo_ghost.exporting.export.load_network")
    write(name, voc_xml())
    with pytest.raises(InputError, match=f"{name}: .* would overwrite"):
        yolo_ghost.export(format=kind, out=NAMES[kind])
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, voc_xml())]


def test_one_formats_weights_are_not_replaced_by_anothers(random_model, monkeypatch, tmp_path):
    yolo_ghost.export(random_model, format="ncnn", out="m.param", size=32)
    for _ in ("with a record", "by content"):
        with pytest.raises(InputError, match=r"m\.bin: .* would overwrite"):
            yolo_ghost.export(random_model, format="openvino", out="m.xml")
        monkeypatch.setenv("YOLO_GHOST_CACHE", str(tmp_path / "without records"))


@pytest.mark.parametrize("size", [(300, 360), (1301, 1011)])
def test_the_manuals_example_finds_what_the_detector_does(size, capsys):
    photo = cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    cv2.imwrite("photo.jpg", cv2.resize(photo, size))
    shutil.copy(bundled_model().with_suffix(".onnx"), "model.onnx")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1], {})
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    found = Detector("model.onnx", "onnxruntime")(cv2.imread("photo.jpg", cv2.IMREAD_COLOR_RGB))
    assert rows and [row[0] for row in rows] == [found.names[label] for label in found.labels]
    numbers = np.array([row[1:] for row in rows], float)
    assert numbers[:, 0] == pytest.approx(found.scores, abs=1e-4)
    assert numbers[:, 1:] == pytest.approx(found.xyxy, abs=0.01)

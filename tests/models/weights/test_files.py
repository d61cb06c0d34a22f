import json
import os
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import yolo_ghost
from tests.support import write
from yolo_ghost import Detector, InputError
from yolo_ghost.core.spec import DARKNET_ANCHORS, METADATA_KEY, ModelSpec
from yolo_ghost.data.anchors import read_anchors
from yolo_ghost.models.weights.file import load_network, read_state, write_weights
from yolo_ghost.models.weights.importers import read_checkpoint
from yolo_ghost.training.initial_weights import find_initial_weights
from yolo_ghost.training.recipe import Recipe, load_recipe, parse_settings


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    "content", [{"weight": Trap()}, torch.nn.ReLU(), {"epoch": 3}, [torch.ones(1)]]
)
def test_a_pth_that_holds_anything_but_tensors_is_refused(content):
    torch.save(content, "a.pth")
    with pytest.raises(InputError, match=r"a.pth: refused"):
        read_checkpoint(Path("a.pth"))
    assert not Path("sprung").exists()


def test_weights_that_are_not_finite_never_reach_a_file():
    spec, path = ModelSpec(names=["a"]), Path("a.safetensors")
    write_weights(path, spec, {"w": torch.ones(2)})
    with pytest.raises(InputError, match="not finite"):
        write_weights(path, spec, {"w": torch.tensor([1, torch.nan])})
    assert read_state(path)["w"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": [10**6, 416]}, "size cannot be"),
        ({"architecture": {"width": 500}}, "architecture.width cannot be"),
        ({"architecture": {"width": 4, "primary_kernel": 9}}, "the limit is"),
        ({"format_version": 2}, "upgrade yolo-ghost"),
        ({}, "do not fit"),
    ],
)
def test_a_model_file_that_asks_for_too_much_is_refused(change, message):
    spec = ModelSpec(names=["a"]).model_dump() | change
    save_file({"heads.0": torch.ones(1)}, "a.safetensors", {METADATA_KEY: json.dumps(spec)})
    with pytest.raises(InputError, match=message):
        load_network(Path("a.safetensors"))


@pytest.mark.parametrize("name", ["a.safetensors", "a.onnx", "a.xml", "a.param", "a.pth"])
@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_model_is_named(name, content):
    write("a.bin", content)
    with pytest.raises(InputError, match=name):
        Detector(write(name, content))


def test_imagenet_weights_come_from_model_data_or_else_the_hub(monkeypatch):
    official = timm.create_model("ghostnet_100").state_dict()
    save_file(official, "hub.safetensors")
    monkeypatch.setattr("yolo_ghost.models.weights.importers.shipped", Path)
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda repository, name: "hub.safetensors"
    )
    start = find_initial_weights(Recipe(init="imagenet"))
    assert torch.equal(start.state["backbone.stem.conv.weight"], official["conv_stem.weight"])
    torch.save(official, write("model_data/ghostnet_weights.pth", b""))
    assert find_initial_weights(Recipe(init="imagenet")).source.endswith("ghostnet_weights.pth")


def test_anchors_as_the_reference_writes_them():
    text = (
        "\ufeff12, 16,  19, 36,  40, 28,  36, 75,  76, 55,  72, 146,  142, 110,  192, 243,  "
        "459, 401"
    )
    assert read_anchors(write("a.txt", text)) == DARKNET_ANCHORS
    assert load_recipe(None, parse_settings([f"anchors={text[1:]}"])).anchors == DARKNET_ANCHORS
    with pytest.raises(InputError, match="18 positive numbers"):
        read_anchors(write("a.txt", "1,2,3"))


def test_an_imported_model_fine_tunes_and_exports(shared, cli, python, shapes):
    python(shared / "golden/make_checkpoint.py", shared / "golden/classic_voc.tsv", "a.pth")
    wrong = cli("import", "a.pth", "--classes", write("few.txt", "a\nb"), "--out", "a.safetensors")
    assert wrong.status == 2 and "trained on 20" in wrong.err
    assert (
        cli(
            "import",
            "a.pth",
            "--classes",
            write("all.txt", "\n".join("abcdefghijklmnopqrst")),
            "--out",
            "a.safetensors",
        ).status
        == 0
    )
    result = yolo_ghost.train(shapes, init="a.safetensors", size=64, epochs=1)
    spec = Detector(yolo_ghost.export(result.best, format="onnx", out="a.onnx").path).spec
    assert (spec.architecture.neck, spec.decoding, spec.resize, len(spec.names)) == (
        "classic",
        "exponential",
        "stretch",
        3,
    )


def test_the_references_other_backbones_are_refused(cli):
    torch.save(
        {
            "yolo_head1.1.weight": torch.ones(18, 1, 1, 1),
            "backbone.model.features.0.weight": torch.ones(1),
        },
        "a.pth",
    )
    assert (
        "not GhostNet"
        in cli("import", "a.pth", "--classes", write("a.txt", "a"), "--out", "a.safetensors").err
    )

import runpy
from typing import get_args

import numpy as np
import pytest
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from tests.support import ROOT, write
from yolo_ghost.core.spec import STRIDES, Architecture, ModelSpec, RegNet
from yolo_ghost.models.decode import decode
from yolo_ghost.models.network import Network, build_backbone
from yolo_ghost.models.weights.file import load_network, load_state
from yolo_ghost.models.weights.importers import CLASSIC, backbone_state, read_checkpoint
from yolo_ghost.training.loss import DetectionLoss, Targets
from yolo_ghost.training.optimiser import Optimiser
from yolo_ghost.training.recipe import load_recipe

G_GHOST_PARAMETERS = (
    1_456_440,
    2_499_456,
    3_500_776,
    4_575_328,
    6_196_660,
    9_502_000,
    14_365_268,
    22_665_928,
    30_332_704,
)


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def network(classes=20, shape=None, **settings):
    return Network(
        ModelSpec(
            names=list(map(str, range(classes))), architecture=shape or Architecture(), **settings
        )
    )


def test_parameter_counts_are_the_published_ones():
    with torch.device("meta"):
        for width, count in ((1.0, 2_515_908), (0.5, 651_252), (1.3, 4_217_020)):
            assert parameters(build_backbone(Architecture(width=width))) == count
        for regnet, count in zip(get_args(RegNet), G_GHOST_PARAMETERS, strict=True):
            assert (
                parameters(build_backbone(Architecture(backbone="g-ghostnet", regnet=regnet)))
                == count
            )
        assert (
            parameters(
                build_backbone(Architecture(backbone="g-ghostnet", regnet="regnetx_002")).stages[2]
            )
            == 176_688
        )
        assert parameters(network(20, CLASSIC)) == 11_105_445
        assert parameters(network(80, CLASSIC)) == 11_428_545


def test_the_default_network_is_within_its_budget():
    model = network().eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        heads = model(torch.zeros(1, 416, 416, 3))
    assert [head.shape[1:] for head in heads] == [(75, 52, 52), (75, 26, 26), (75, 13, 13)]
    assert counter.get_total_flops() <= 1.6e9
    assert parameters(model) <= 3.2e6


def test_ghostnet_equals_timms():
    torch.manual_seed(0)
    oracle, x = timm.create_model("ghostnet_100"), torch.randn(2, 3, 64, 96)
    for _ in range(20):
        oracle.forward_features(x)
    ours = build_backbone(Architecture())
    load_state(ours, backbone_state(oracle.state_dict(), "timm"), "timm")
    expected = oracle.eval().blocks[:9](oracle.act1(oracle.bn1(oracle.conv_stem(x))))
    assert expected.std() > 0.1
    torch.testing.assert_close(ours.eval()(x)[-1], expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def golden(shared):
    tools = runpy.run_path(shared / "golden/make_checkpoint.py")

    def load(name):
        torch.save(tools["seeded_state"](shared / f"golden/{name}.tsv"), "seeded.pth")
        return torch.from_numpy(tools["seeded_image"](96, 160))[None], np.load(
            shared / f"golden/{name}.npz"
        )

    return load


def assert_golden(tensors, expected, kind):
    for tensor, stride in zip(tensors, STRIDES, strict=True):
        wanted = expected[f"{kind}_stride{stride}"]
        assert np.abs(tensor.detach().numpy() - wanted).max() <= 1e-4 * np.abs(wanted).max()


def test_an_imported_detector_gives_the_references_outputs(golden, cli, tmp_path):
    pixels, expected = golden("classic_voc")
    classes = write("classes.txt", "\r\n".join(f"class {index}" for index in range(20)))
    run = cli("import", "seeded.pth", "--classes", classes, "--out", "model.safetensors")
    assert run.status == 0 and "assumed" in run.err
    model = load_network(tmp_path / "model.safetensors")
    assert_golden(model.backbone(model.normalise(pixels))[1:], expected, "backbone")
    assert_golden(model(pixels), expected, "head")
    assert (model.spec.decoding, model.spec.resize) == ("exponential", "stretch")


def test_g_ghostnet_gives_the_authors_outputs(golden, tmp_path):
    pixels, expected = golden("g_ghost_regnetx_002")
    backbone = build_backbone(Architecture(backbone="g-ghostnet", regnet="regnetx_002")).eval()
    load_state(backbone, backbone_state(read_checkpoint(tmp_path / "seeded.pth"), ""), "")
    assert_golden(backbone(pixels.permute(0, 3, 1, 2) / 255)[1:], expected, "backbone")


RECIPE_OF = {load_recipe(path.stem).model: path.stem for path in sorted(ROOT.glob("cfg/*.yaml"))}


@pytest.mark.parametrize("shape", RECIPE_OF, ids=RECIPE_OF.get)
def test_every_recipe_trains_on_a_single_small_image(shape):
    torch.manual_seed(0)
    model, pixels = network(1, shape), torch.rand(1, 32, 64, 3) * 255
    targets = Targets(torch.tensor([0]), torch.tensor([[20.0, 6, 44, 28]]), torch.tensor([0]))
    criterion = DetectionLoss(model.spec, dynamic=True)
    optimiser = Optimiser(model, 5e-3, weight_decay=0, muon=False, scale_loss=False)
    reached = set()
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(reached.add)
    losses = []
    for _ in range(8):
        maps = model.neck(model.backbone(model.normalise(pixels))[1:])
        losses.append(criterion(model.heads, maps, targets))
        optimiser.step(sum(losses[-1]), 1)
    assert [head.shape for head in model(pixels)] == [(1, 18, 4, 8), (1, 18, 2, 4), (1, 18, 1, 2)]
    assert not [name for name, parameter in model.named_parameters() if parameter not in reached]
    # The total says less: objectness is to predict the overlap, so its loss first rises with it.
    assert min(loss.box for loss in losses[4:]) < 0.95 * losses[0].box


@pytest.mark.parametrize(("decoding", "width"), [("bounded", 19 * 2.25), ("exponential", 19 * 3)])
def test_decoding_by_hand(decoding, width):
    heads = [torch.zeros(1, 18, 32 // stride, 64 // stride) for stride in STRIDES]
    # Anchor 1 of row 2, column 5. The sigmoid of log 3 is 0.75.
    heads[0][0, [6, 8, 10], 2, 5] = float(np.log(3))
    boxes, objectness, _ = decode(heads, ModelSpec(names=["a"], decoding=decoding))
    row = (2 * 8 + 5) * 3 + 1
    x = (5 + (1.0 if decoding == "bounded" else 0.75)) * 8
    assert boxes[0, row].tolist() == pytest.approx([x - width / 2, 20 - 18, x + width / 2, 20 + 18])
    assert objectness[0, row] == pytest.approx(0.75)

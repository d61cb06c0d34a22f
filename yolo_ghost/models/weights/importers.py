"""Checkpoints in other people's key layouts: GhostNet, G-GhostNet and the reference detector."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import read_names
from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.core.spec import (
    ANCHORS_PER_LEVEL,
    BOX_FIELDS,
    DARKNET_ANCHORS,
    Architecture,
    ModelSpec,
)
from yolo_ghost.core.storage import shipped
from yolo_ghost.data.anchors import format_anchors, read_anchors
from yolo_ghost.models.ghostnet import STAGES
from yolo_ghost.models.weights.file import (
    State,
    build_network,
    load_state,
    prefixed,
    read_state,
    under,
    weights_bytes,
)

log = logging.getLogger(__name__)

Renames = Sequence[tuple[str, str]]
HUB_GHOSTNET = "timm/ghostnet_100.in1k"
CLASSIC = Architecture(neck="classic", neck_widths=(128, 256, 512))
_CLASSIFIER = ("blocks.9.", "conv_head.", "classifier.", "fc.")
_GHOSTNET_MARK = "blocks.0.0.ghost1.primary_conv.0.weight"
_HEAD_MARK = "yolo_head1.1.weight"
# The official groups of blocks, by how many bottlenecks each has.
_GROUP_SIZES = (1, 1, 1, 1, 1, 1, 5, 1, 4)


def _units(theirs: str, ours: str, *numbers: int) -> Renames:
    """Renames for an nn.Sequential with a convolution at each of `numbers`, and its norm next."""
    names = [ours] if len(numbers) == 1 else [f"{ours}.{index}" for index in range(len(numbers))]
    return [
        (rf"{theirs}\.{number + offset}\.(?=[a-z_]+$)", f"{name}.{part}.")
        for number, name in zip(numbers, names, strict=True)
        for offset, part in enumerate(("conv", "norm"))
    ]


def _ghostnet_renames() -> Renames:
    theirs, ours = [], []
    for group, size in enumerate(_GROUP_SIZES):
        theirs += [rf"^blocks\.{group}\.{index}\." for index in range(size)]
    for stage, rows in enumerate(STAGES):
        ours += [f"stages.{stage}.{index}." for index in range(len(rows))]
    return [
        *zip(theirs, ours, strict=True),
        ("^conv_stem", "stem.conv"),
        ("^bn1", "stem.norm"),
        ("ghost1", "widen"),
        ("ghost2", "narrow"),
        ("conv_dw", "shrink.conv"),
        ("bn_dw", "shrink.norm"),
        (r"se\.conv_(reduce|expand)", r"excite.\1.conv"),
        *_units("primary_conv", "primary", 0),
        *_units("cheap_operation", "cheap", 0),
        *_units("shortcut", "shortcut", 0, 2),
    ]


def _g_ghost_renames() -> Renames:
    return [
        ("^conv1", "stem.conv"),
        ("^bn1", "stem.norm"),
        *((f"^layer{number + 1}", f"stages.{number}") for number in range(4)),
        *((f"conv{number + 1}", f"body.{number}.conv") for number in range(3)),
        *((f"bn{number + 1}", f"body.{number}.norm") for number in range(3)),
        (r"\.base\.", ".first."),
        (r"\.layers\.", ".thin."),
        (r"\.end\.", ".last."),
        *_units("downsample", "shortcut", 0),
        *_units("cheap", "cheap", 0),
        *_units("merge", "mix", 1, 4),
    ]


def _neck_renames() -> Renames:
    places = {
        "conv1": "neck.top.0",
        "conv2": "neck.top.2",
        "upsample1.upsample": "neck.up.1",
        "upsample2.upsample": "neck.up.0",
        "conv_for_P4": "neck.lateral.1",
        "conv_for_P3": "neck.lateral.0",
        "make_five_conv1": "neck.merge_up.1",
        "make_five_conv2": "neck.merge_up.0",
        "make_five_conv3": "neck.merge_down.0",
        "make_five_conv4": "neck.merge_down.1",
        "down_sample1": "neck.down.0",
        "down_sample2": "neck.down.1",
    }
    for level in range(3):
        places[f"yolo_head{3 - level}.0"] = f"neck.towers.{level}"
        places[f"yolo_head{3 - level}.1"] = f"heads.{level}.conv"
    return [
        *((f"^{re.escape(theirs)}", ours) for theirs, ours in places.items()),
        (r"\.bn\.", ".norm."),
        *_units("", "", 0, 3),
    ]


def _renamed(state: Mapping[str, Tensor], renames: Renames) -> State:
    def rename(key: str) -> str:
        for pattern, replacement in renames:
            key = re.sub(pattern, replacement, key)
        return key

    return {rename(key): value for key, value in state.items()}


def read_checkpoint(path: Path) -> State:
    """Nothing but tensors is ever unpickled."""
    if path.suffix == ".safetensors":
        return read_state(path)
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception:  # A damaged pickle can raise nearly anything.
        state = None
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not all(
        isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items()
    ):
        raise InputError(
            f"{path}: refused: it is damaged, or holds something other than named tensors"
        )
    return {key.removeprefix("module."): value for key, value in state.items()}


def backbone_state(state: Mapping[str, Tensor], source: object) -> State:
    """An ImageNet checkpoint of GhostNet or G-GhostNet, in our keys and without its classifier."""
    trunk = {key: value for key, value in state.items() if not key.startswith(_CLASSIFIER)}
    if _GHOSTNET_MARK in state:
        return _renamed(trunk, _ghostnet_renames())
    if "layer3.base.conv1.weight" in state:
        return _renamed(trunk, _g_ghost_renames())
    hint = "; convert a detector with `yolo-ghost import` first" if _HEAD_MARK in state else ""
    raise InputError(f"{source}: not a GhostNet or G-GhostNet backbone{hint}")


def imagenet_file(shape: Architecture) -> Path:
    if shape.backbone != "ghostnet":
        raise InputError(
            "G-GhostNet's ImageNet weights are not on a hub; "
            "give --init the authors' .pth file, or one from `yolo-ghost distill`"
        )
    local = shipped("model_data") / "ghostnet_weights.pth"
    for path in (Path("model_data", local.name), local):
        if path.is_file():
            return path
    hub = import_quietly("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(HUB_GHOSTNET, "model.safetensors"))
    except Exception as error:  # Its errors depend on the HTTP client and share no base class.
        raise InputError(
            f"{HUB_GHOSTNET} cannot be downloaded ({str(error).strip().splitlines()[0]}); "
            f"put the official weights at {local}, or use --init bundled"
        ) from None


def import_reference(
    checkpoint: Path, classes: Path, anchors: Path | None, size: str | int | None, out: Path
) -> tuple[ModelSpec, bytes]:
    """The spec, and the content for the model file `out`."""
    state, names = read_checkpoint(checkpoint), read_names(classes)
    backbone = under("backbone.model", state)
    if _HEAD_MARK not in state:
        raise InputError(
            f"{checkpoint}: not a detector of mobilenet-yolov4-pytorch: it has no yolo_head1"
        )
    if _GHOSTNET_MARK not in backbone:
        raise InputError(
            f"{checkpoint}: its backbone is not GhostNet, the only one that can be imported"
        )
    count = state[_HEAD_MARK].shape[0] // ANCHORS_PER_LEVEL - BOX_FIELDS
    if count != len(names):
        raise InputError(
            f"{classes}: has {len(names)} classes, but {checkpoint} was trained on {count}"
        )
    spec = ModelSpec(
        architecture=CLASSIC,
        mean=(0, 0, 0),
        std=(255, 255, 255),
        names=names,
        anchors=read_anchors(anchors) if anchors else DARKNET_ANCHORS,
        decoding="exponential",
        resize="stretch",
    ).resized(size)
    neck = {key: value for key, value in state.items() if not key.startswith("backbone.model.")}
    network = build_network(spec, checkpoint)
    converted = prefixed("backbone", backbone_state(backbone, checkpoint))
    load_state(network, converted | _renamed(neck, _neck_renames()), checkpoint)
    content = weights_bytes(out, spec, network.state_dict())
    if not anchors:
        assumed = format_anchors(spec.anchors)
        log.info(
            "The file holds no anchors, so these are assumed (--anchors changes them): %s", assumed
        )
    if not size:
        log.info("The file holds no input size, so 416 is assumed (--size changes it).")
    return spec, content

"""The network that a run starts from: its spec, its anchors and its first weights."""

import logging
from pathlib import Path
from typing import NamedTuple

from yolo_ghost.anchors import box_shapes, fit_anchors, format_anchors, measure_fit
from yolo_ghost.config import Recipe
from yolo_ghost.data.dataset import Dataset
from yolo_ghost.errors import InputError
from yolo_ghost.models.network import Network
from yolo_ghost.names import match_names
from yolo_ghost.spec import (
    ANCHORS_PER_LEVEL,
    BOX_FIELDS,
    METADATA_KEY,
    Architecture,
    BackboneSpec,
    ModelSpec,
    Size,
)
from yolo_ghost.storage import bundled_backbone, bundled_model
from yolo_ghost.structures import Record
from yolo_ghost.training.input_size import size_for_boxes
from yolo_ghost.weights.file import (
    State,
    build_network,
    check_fit,
    load_state,
    prefixed,
    read_metadata,
    read_spec,
    read_state,
    under,
)
from yolo_ghost.weights.foreign import backbone_state, imagenet_file, read_checkpoint

log = logging.getLogger(__name__)

NAMES_LISTED = 20


class Start(NamedTuple):
    """Weights for a whole detector (with a `ModelSpec`), for a backbone alone, or none."""

    source: str
    spec: BackboneSpec
    state: State


def _backbone_of(shape: Architecture) -> Architecture:
    return shape.model_copy(update={"neck": "lean", "neck_widths": (8, 8, 8)})


def _bundled(shape: Architecture) -> Start | None:
    """The bundled detector if it has this shape, or else a bundled backbone that has."""
    for path in (bundled_model(), bundled_backbone()):
        spec = read_spec(path)
        if spec.architecture == shape:
            return Start(str(path), spec, read_state(path))
        if _backbone_of(spec.architecture) == _backbone_of(shape):
            backbone = prefixed("backbone", under("backbone", read_state(path)))
            return Start(str(path), BackboneSpec(architecture=shape), backbone)
    return None


def find_start(init: str | None, shape: Architecture) -> Start:
    if init in (None, "bundled") and (bundled := _bundled(shape)):
        return bundled
    if init == "bundled":
        raise InputError("no bundled weights fit this backbone; use --init scratch, or a file")
    if init is None or init == "scratch":
        return Start("random weights", BackboneSpec(architecture=shape), {})
    path = imagenet_file(shape) if init == "imagenet" else Path(init)
    if not path.is_file():
        raise InputError(f"--init {init}: not bundled, imagenet, scratch or a file")
    if path.suffix == ".safetensors" and METADATA_KEY in read_metadata(path):
        return Start(str(path), read_spec(path), read_state(path))
    return Start(
        str(path),
        BackboneSpec(architecture=shape),
        prefixed("backbone", backbone_state(read_checkpoint(path), path)),
    )


def _size(start: Start, recipe: Recipe, size: Size, records: list[Record]) -> Size:
    """A user's model keeps its size, and so do a recipe's anchors, which are in its pixels."""
    users_model = isinstance(start.spec, ModelSpec) and recipe.init not in (None, "bundled")
    if recipe.size or recipe.anchors or users_model:
        return recipe.size or size
    suited = size_for_boxes(records, size)
    if suited != size:
        log.info(
            "The boxes are small, so the size is %d x %d. For a faster model, add --size %d.",
            *suited,
            size[0],
        )
    return suited


def starting_network(
    start: Start, recipe: Recipe, dataset: Dataset, records: list[Record]
) -> Network:
    inherited = dict(start.spec) | {
        "architecture": recipe.model,
        "names": dataset.names,
        "category_ids": dataset.category_ids,
    }
    spec = ModelSpec.model_validate(inherited)
    spec = spec.resized(_size(start, recipe, spec.size, records))
    if recipe.anchors is None:
        shapes = box_shapes(records, spec.size)
        if (fit := measure_fit(shapes, spec.anchors)).poor:
            spec = spec.model_copy(update={"anchors": fit_anchors(shapes)})
            log.info(
                "The anchors suit this data badly (mean IoU %.2f), so it gets its own: %s",
                fit.mean_iou,
                format_anchors(spec.anchors),
            )
    else:
        spec = spec.model_copy(update={"anchors": recipe.anchors})
    network = build_network(spec, "the recipe")
    with_boxes = {int(label) for record in records for label in record.annotations.labels}
    if absent := [name for label, name in enumerate(spec.names) if label not in with_boxes]:
        listed = ", ".join(absent[:NAMES_LISTED]) + (", ..." if absent[NAMES_LISTED:] else "")
        log.warning(
            "%d classes have no boxes in train, so the model will not find them: %s",
            len(absent),
            listed,
        )
    if isinstance(start.spec, ModelSpec):
        heads = _adapted_heads(network, start, start.spec, with_boxes)
        load_state(network, start.state | heads, start.source)
    elif start.state:
        load_state(network.backbone, under("backbone", start.state), start.source)
    return network


def _adapted_heads(
    network: Network, start: Start, theirs: ModelSpec, with_boxes: set[int]
) -> State:
    """Boxes, objectness and the classes that have the same name keep their rows."""
    check_fit(
        build_network(
            theirs.model_copy(update={"architecture": network.spec.architecture}), start.source
        ),
        start.state,
        start.source,
    )
    matches = match_names(network.spec.names, theirs.names)
    pairs = [(field, field) for field in range(BOX_FIELDS)]
    pairs += [(BOX_FIELDS + ours, BOX_FIELDS + old) for ours, old in enumerate(matches) if old >= 0]
    new_rows, old_rows = (list(rows) for rows in zip(*pairs, strict=True))
    heads = prefixed("heads", network.heads.state_dict())
    for key, value in heads.items():
        old = start.state[key].float().unflatten(0, (ANCHORS_PER_LEVEL, -1))
        value.unflatten(0, (ANCHORS_PER_LEVEL, -1))[:, new_rows] = old[:, old_rows]
    if network.spec.names != theirs.names:
        log.info(
            "The heads go from %d classes to %d; %d keep their weights by name.",
            len(theirs.names),
            len(matches),
            sum(matches[label] >= 0 for label in with_boxes),
        )
    return heads

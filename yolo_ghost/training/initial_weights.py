"""The network that a run starts from: its spec, its anchors and its first weights."""

import logging
from pathlib import Path
from typing import NamedTuple

from yolo_ghost.core.boxes import fit_scale
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import match_names
from yolo_ghost.core.spec import (
    ANCHORS_PER_LEVEL,
    BOX_FIELDS,
    METADATA_KEY,
    Architecture,
    BackboneSpec,
    ModelSpec,
)
from yolo_ghost.core.storage import BUNDLED_MODELS, bundled_backbone, bundled_model
from yolo_ghost.core.structures import Record
from yolo_ghost.data.anchors import (
    box_shapes,
    fit_anchors,
    format_anchors,
    measure_fit,
    size_for_boxes,
    tile_for_boxes,
)
from yolo_ghost.data.dataset import Dataset
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import (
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
from yolo_ghost.models.weights.importers import backbone_state, imagenet_file, read_checkpoint
from yolo_ghost.training.recipe import Recipe

log = logging.getLogger(__name__)

NAMES_LISTED = 20
BUNDLED_NAMES = (None, "bundled", *BUNDLED_MODELS)


class InitialWeights(NamedTuple):
    """Weights for a whole detector (with a `ModelSpec`), for a backbone alone, or none."""

    source: str
    spec: BackboneSpec
    state: State


def _backbone_of(shape: Architecture) -> Architecture:
    return shape.model_copy(update={"neck": "lean", "neck_widths": (8, 8, 8)})


def _bundled(shape: Architecture | None, paths: list[Path]) -> InitialWeights | None:
    """The first that fits: a whole detector of this shape, or else its backbone alone."""
    for path in paths:
        spec = read_spec(path)
        if shape is None or spec.architecture == shape:
            return InitialWeights(str(path), spec, read_state(path))
        if _backbone_of(spec.architecture) == _backbone_of(shape):
            backbone = prefixed("backbone", under("backbone", read_state(path)))
            return InitialWeights(str(path), BackboneSpec(architecture=shape), backbone)
    return None


def find_initial_weights(recipe: Recipe) -> InitialWeights:
    """A recipe that names no architecture takes that of its weights."""
    init, shape = recipe.init, recipe.model
    if init in BUNDLED_NAMES:
        named = init in BUNDLED_MODELS
        paths = [bundled_model(str(init))] if named else [bundled_model(), bundled_backbone()]
        if bundled := _bundled(shape if "model" in recipe.model_fields_set else None, paths):
            return bundled
        if init:
            raise InputError(f"no {init} weights fit this backbone; use --init scratch, or a file")
    if init is None or init == "scratch":
        return InitialWeights("random weights", BackboneSpec(architecture=shape), {})
    path = imagenet_file(shape) if init == "imagenet" else Path(init)
    if not path.is_file():
        raise InputError(f"--init {init}: not bundled, coco, voc, imagenet, scratch or a file")
    if path.suffix == ".safetensors" and METADATA_KEY in read_metadata(path):
        return InitialWeights(str(path), read_spec(path), read_state(path))
    state = prefixed("backbone", backbone_state(read_checkpoint(path), path))
    return InitialWeights(str(path), BackboneSpec(architecture=shape), state)


def _suited_spec(spec: ModelSpec, recipe: Recipe, records: list[Record], grow: bool) -> ModelSpec:
    """With the recipe's size, tiles and anchors, or else with those that suit the boxes."""
    spec = spec.resized(recipe.size)
    tile = spec.tile if recipe.tile is None else recipe.tile
    if tile is None and not recipe.anchors and (tile := tile_for_boxes(records, spec.size)):
        cause = "The images are large and their boxes small"
        advice = "For whole images, add --set tile=0."
        log.info("%s, so the model works in tiles of %d pixels. %s", cause, tile, advice)
    spec = spec.model_copy(update={"tile": tile or None})
    if recipe.anchors:
        return spec.model_copy(update={"anchors": recipe.anchors})
    shapes = box_shapes(records, spec.size, spec.tile)
    if grow and not spec.tile and (size := size_for_boxes(shapes, spec.size)) != spec.size:
        advice = f"For a faster model, add --size {spec.size[0]}."
        log.info("The boxes are small, so the size is %d x %d. %s", *size, advice)
        spec, shapes = spec.resized(size), shapes * fit_scale(spec.size, size)
    if (fit := measure_fit(shapes, spec.anchors)).poor:
        spec = spec.model_copy(update={"anchors": fit_anchors(shapes)})
        cause = f"The anchors suit this data badly (mean IoU {fit.mean_iou:.2f})"
        log.info("%s, so it gets its own: %s", cause, format_anchors(spec.anchors))
    return spec


def initial_network(
    initial: InitialWeights, recipe: Recipe, dataset: Dataset, records: list[Record]
) -> Network:
    classes = {"names": dataset.names, "category_ids": dataset.category_ids}
    spec = ModelSpec.model_validate(dict(initial.spec) | classes | {"architecture": recipe.model})
    users_model = isinstance(initial.spec, ModelSpec) and recipe.init not in BUNDLED_NAMES
    spec = _suited_spec(spec, recipe, records, grow=not (recipe.size or users_model))
    network = build_network(spec, "the recipe")
    with_boxes = {int(label) for record in records for label in record.annotations.labels}
    if absent := [name for label, name in enumerate(spec.names) if label not in with_boxes]:
        listed = ", ".join(absent[:NAMES_LISTED]) + (", ..." if absent[NAMES_LISTED:] else "")
        cause = f"{len(absent)} classes have no boxes in train"
        log.warning("%s, so the model will not find them: %s", cause, listed)
    if isinstance(initial.spec, ModelSpec):
        heads = _adapted_heads(network, initial, initial.spec, with_boxes)
        load_state(network, initial.state | heads, initial.source)
    elif initial.state:
        load_state(network.backbone, under("backbone", initial.state), initial.source)
    return network


def _adapted_heads(
    network: Network, initial: InitialWeights, theirs: ModelSpec, with_boxes: set[int]
) -> State:
    """Boxes, objectness and the classes that have the same name keep their rows."""
    their_heads = theirs.model_copy(update={"architecture": network.spec.architecture})
    check_fit(build_network(their_heads, initial.source), initial.state, initial.source)
    matches = match_names(network.spec.names, theirs.names)
    pairs = [(field, field) for field in range(BOX_FIELDS)]
    pairs += [(BOX_FIELDS + ours, BOX_FIELDS + old) for ours, old in enumerate(matches) if old >= 0]
    new_rows, old_rows = (list(rows) for rows in zip(*pairs, strict=True))
    heads = prefixed("heads", network.heads.state_dict())
    for key, value in heads.items():
        old = initial.state[key].float().unflatten(0, (ANCHORS_PER_LEVEL, -1))
        value.unflatten(0, (ANCHORS_PER_LEVEL, -1))[:, new_rows] = old[:, old_rows]
    if network.spec.names != theirs.names:
        kept = sum(matches[label] >= 0 for label in with_boxes)
        change = f"from {len(theirs.names)} classes to {len(matches)}"
        log.info("The heads go %s; %d keep their weights by name.", change, kept)
    return heads

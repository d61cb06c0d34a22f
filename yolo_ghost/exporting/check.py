"""Comparing an export with torch: every candidate, in float32."""

import copy
import math

import numpy as np

from yolo_ghost.core.boxes import Floats, sizes
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import STRIDES
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.runtimes.base import Runtime
from yolo_ghost.inference.runtimes.torch import TorchRuntime
from yolo_ghost.media.preprocess import resize
from yolo_ghost.models.decode import LARGEST_LOG_SIZE
from yolo_ghost.models.layers import ConvUnit, fold_norms
from yolo_ghost.models.network import Network

# Relative to a box's size or to the score: on the random test image, most scores are close to 0.
TOLERANCE = 0.005
# ONNX Runtime's sigmoid is off by about 1e-7, however small its result.
SCORE_NOISE = 1e-6


def _with_half_weights(network: Network) -> Network:
    """Rounded as `--half` stores them, so that such an export needs no wider tolerance."""
    rounded = copy.deepcopy(network)
    fold_norms(rounded)
    for unit in rounded.modules():
        if isinstance(unit, ConvUnit):
            unit.conv.weight.copy_(unit.conv.weight.half())
    return rounded


def _box_errors(got: Candidates, wanted: Candidates) -> Floats:
    sides = sizes(wanted.xyxy).max(1)
    errors = np.abs(got.xyxy - wanted.xyxy).max(1) / np.maximum(sides, STRIDES[-1])
    # Torch caps a size far outside any image, and the exports do not.
    return np.where(sides > math.exp(LARGEST_LOG_SIZE), 0, errors)


def _require_equal(got: Candidates, wanted: Candidates) -> None:
    if any(ours.shape != theirs.shape for ours, theirs in zip(got, wanted, strict=True)):
        raise InputError("the export differs from torch in its shapes, so it was not written")
    right = {
        "boxes": _box_errors(got, wanted) < TOLERANCE,
        "objectness": np.isclose(got.objectness, wanted.objectness, TOLERANCE, SCORE_NOISE),
        "classes": np.isclose(got.classes, wanted.classes, TOLERANCE, SCORE_NOISE).all(1),
    }
    faults = [f"the {name} of {(~rows).sum()}" for name, rows in right.items() if not rows.all()]
    if faults:
        raise InputError(
            f"the export differs from torch in {' and '.join(faults)} of {len(got.xyxy)} "
            "candidates, so it was not written"
        )


def check_export(exported: Runtime, network: Network, half: bool) -> tuple[float, float]:
    """Refuse a wrong export. Returns the largest errors of a box, by its size, and of a score."""
    blotches = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    images = [resize(blotches, *network.spec.size)]
    got, wanted = exported(images)[0], TorchRuntime(network)(images)[0]
    _require_equal(got, TorchRuntime(_with_half_weights(network))(images)[0] if half else wanted)
    scores = np.abs(got.objectness - wanted.objectness), np.abs(got.classes - wanted.classes)
    return float(_box_errors(got, wanted).max()), float(max(errors.max() for errors in scores))

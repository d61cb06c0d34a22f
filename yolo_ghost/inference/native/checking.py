"""New machine code is trusted only once it agrees with plain float32 on a picture."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import cv2
import numpy as np

from yolo_ghost.core.boxes import Floats, sizes
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, OUTPUTS, STRIDES
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.native.plan import POOLED, Map, Plan, Step
from yolo_ghost.media.pixels import Pixels

SHAPE = 160, 256
# The most that `difference` may be.
FLOAT_TOLERANCE, INTEGER_TOLERANCE = 1e-3, 0.25

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Relu": lambda x, _: x.clip(0),
    "Clip": lambda x, _: x.clip(0, 6),
    "HardSigmoid": lambda x, _: (x / 6 + 0.5).clip(0, 1),
    "Sigmoid": lambda x, _: 1 / (1 + np.exp(-x.clip(-60, 60))),
    "Exp": lambda x, _: np.exp(x.clip(-60, 60)),
}


def picture() -> Pixels:
    """Overlapping ellipses of all sizes. Their edges and colours are much like a photo's."""
    random = np.random.default_rng(0)
    pixels: Any = np.full((*SHAPE, 3), 114, np.uint8)
    for radius in np.sort(2 / random.uniform(0.0005, 1, 500) ** 0.5)[::-1]:
        centre = random.integers(SHAPE[::-1]).tolist()
        axes = int(radius), int(radius * random.uniform(0.2, 1))
        colour = (random.uniform(0, 255) + random.normal(0, 35, 3)).clip(0, 255).tolist()
        cv2.ellipse(pixels, centre, axes, random.uniform(0, 180), 0, 360, colour, -1)
    return pixels


def _slide(step: Step, x: Floats) -> Floats:
    reach, stride = step.size // 2, step.out.stride // step.source.stride
    padded = np.pad(x, [(reach, reach), (reach, reach), (0, 0)])
    places = list(np.ndindex(step.size, step.size))
    shifted = [padded[y:, x_:][: len(x) : stride, : x.shape[1] : stride] for y, x_ in places]
    if step.weight is None:
        return reduce(np.maximum, shifted)
    taps = zip(shifted, (step.weight[:, :, y, x_].T for y, x_ in places), strict=True)
    return reduce(np.add, (x @ tap if step.kind == "stem" else x * tap for x, tap in taps))


def _result(step: Step, x: Floats) -> Any:
    match step.kind:
        case "stem" | "depthwise" | "pool":
            return _slide(step, x)
        case "pointwise" if step.weight is not None:
            return x @ step.weight[:, :, 0, 0].T
        case "mean":
            return x.mean((0, 1), keepdims=True)
        case "upsample":
            return x.repeat(2, 0).repeat(2, 1)
        case "x" | "y":
            return np.indices(x.shape, np.float32)[int(step.kind == "x")] + 1
    return x


def in_numpy(plan: Plan, pixels: Pixels) -> Candidates:
    """Runs a plan that has not been fused."""
    roots = {plan.steps[0].source: pixels.astype(np.float32)}

    def view(x: Map) -> Floats:
        if x.root not in roots:
            extent = (1, 1) if x.stride == POOLED else np.array(pixels.shape[:2]) // x.stride
            roots[x.root] = np.zeros((*extent, x.root.channels), np.float32)
        return roots[x.root][..., x.start : x.start + x.channels]

    for step in plan.steps:
        result = _result(step, view(step.source)) + (0 if step.bias is None else step.bias)
        for name, x in step.tail:
            other = view(x) if isinstance(x, Map) else result if x is None else x.ravel()
            result = _OPERATORS[name](result, other)
        view(step.out)[:] = result
    boxes, objectness, classes = (
        np.vstack(
            [view(x).reshape(-1, x.channels // ANCHORS_PER_LEVEL) for x in plan.outputs[name]]
        )
        for name in OUTPUTS
    )
    return Candidates(boxes, objectness.ravel(), classes)


def _logits(scores: Floats) -> Floats:
    clipped = scores.clip(1e-6, 0.999)
    return np.log(clipped / (1 - clipped))


def difference(found: Candidates, wanted: Candidates) -> float:
    """A level's largest root mean square error: of scores' logits, or of corners in box sides."""
    if len(found.objectness) != len(wanted.objectness):
        return np.inf
    sides = np.maximum(sizes(wanted.xyxy).max(1, keepdims=True), STRIDES[0])
    errors = [_logits(x) - _logits(y) for x, y in zip(found[1:], wanted[1:], strict=True)]
    errors.append((found.xyxy - wanted.xyxy) / sides)
    ends = np.cumsum([np.prod(SHAPE) // stride**2 * ANCHORS_PER_LEVEL for stride in STRIDES])
    levels = [level for error in errors for level in np.split(error, ends[:-1])]
    return float(np.max([np.sqrt(np.mean(np.square(level))) for level in levels]))

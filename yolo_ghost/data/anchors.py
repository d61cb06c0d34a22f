"""The sizes of a data set's boxes, and the anchors and input size that suit them."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_ghost.core.boxes import Floats, fit_scale, sizes
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import STRIDES, Anchors
from yolo_ghost.core.structures import Record
from yolo_ghost.core.text import read_text

COUNT = 9
# An anchor can be stretched or shrunk by less than this factor on each side.
REACH = 4.0
MOST_BOXES = 20_000
# Three quarters of the boxes should span three cells of the finest head.
SMALL_SHARE = 0.25
WANTED_SIDE = 3 * STRIDES[0]
# A model's time grows with the square of its size, so more than this is the user's choice.
LARGEST_SIZE = 640
# Below this side at that size, tiles are worth their time.
LEAST_UNTILED_SIDE = 2 * STRIDES[0]


class AnchorFit(NamedTuple):
    mean_iou: float
    within_reach: float

    @property
    def poor(self) -> bool:
        return self.within_reach < 0.98 or self.mean_iou < 0.55


def box_shapes(records: Sequence[Record], size: tuple[int, int], tile: int | None = None) -> Floats:
    """Widths and heights in input pixels, from a seeded sample of a large data set."""
    least_scale = max(size) / tile if tile else 0
    random = np.random.default_rng(0)
    shuffled = (records[index] for index in random.permutation(len(records)))
    shapes = []
    for record in islice((r for r in shuffled if not r.annotations.crowd.all()), MOST_BOXES):
        xyxy = record.annotations.xyxy[~record.annotations.crowd]
        scale = max(fit_scale((record.width, record.height), size), least_scale)
        shapes.append(sizes(xyxy) * scale)
    return np.maximum(random.permutation(np.concatenate(shapes))[:MOST_BOXES], 1.0)


def _small_side(shapes: Floats) -> float:
    return float(np.quantile(np.sqrt(shapes.prod(1)), SMALL_SHARE))


def tile_for_boxes(records: Sequence[Record], size: tuple[int, int]) -> int | None:
    """The side of the tiles that show the boxes large enough, if a larger input would not."""
    growth = max(1, LARGEST_SIZE / max(size))
    if _small_side(box_shapes(records, size)) * growth >= LEAST_UNTILED_SIDE:
        return None
    # Tiles are never enlarged: that would show nothing more.
    shrinking = max(1, _small_side(box_shapes(records, size, max(size))) / WANTED_SIDE)
    tile = round(max(size) * shrinking / STRIDES[-1]) * STRIDES[-1]
    across = np.median([max(record.width, record.height) for record in records]) / tile
    # With fewer tiles across, the larger input shows nearly as much, and sooner.
    return tile if across >= 1.5 * growth else None


def size_for_boxes(shapes: Floats, size: tuple[int, int]) -> tuple[int, int]:
    """`size`, or a larger one of the same proportions if the boxes are small at it."""
    growth = max(1, min(WANTED_SIDE / _small_side(shapes), LARGEST_SIZE / max(size)))
    width, height = (round(length * growth / STRIDES[-1]) * STRIDES[-1] for length in size)
    return width, height


def _shape_iou(shapes: Floats, anchors: Floats) -> Floats:
    shared = np.minimum(shapes[:, :1], anchors[:, 0]) * np.minimum(shapes[:, 1:], anchors[:, 1])
    return shared / (shapes.prod(1)[:, None] + anchors.prod(1) - shared)


def measure_fit(shapes: Floats, anchors: Anchors) -> AnchorFit:
    array = np.array(anchors, float)
    mismatch = np.abs(np.log(shapes[:, None] / array)).max(2).min(1)
    return AnchorFit(
        float(_shape_iou(shapes, array).max(1).mean()), float((mismatch < np.log(REACH)).mean())
    )


def fit_anchors(shapes: Floats) -> Anchors:
    """k-means with 1 - IoU as the distance, started from the quantiles of area."""
    by_area = shapes[np.argsort(shapes.prod(1), kind="stable")]
    centres = by_area[((np.arange(COUNT) + 0.5) / COUNT * len(shapes)).astype(int)]
    for _ in range(60):
        nearest = _shape_iou(shapes, centres).argmax(1)
        for index in np.unique(nearest):
            centres[index] = np.exp(np.log(shapes[nearest == index]).mean(0))
    return tuple(
        (width, height) for width, height in centres[np.argsort(centres.prod(1))].round(1).tolist()
    )


def format_anchors(anchors: Anchors) -> str:
    return ", ".join(f"{width:g},{height:g}" for width, height in anchors)


def read_anchors(path: Path) -> Anchors:
    words = re.findall(r"[^\s,;()\[\]]+", read_text(path))
    try:
        numbers = np.array(words, float)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if len(numbers) != 2 * COUNT or not (np.isfinite(numbers) & (numbers > 0)).all():
        raise InputError(
            f"{path}: needs {2 * COUNT} positive numbers, a width and a height for each "
            f"anchor; it has {len(numbers)} values"
        )
    return tuple((width, height) for width, height in numbers.reshape(-1, 2).tolist())

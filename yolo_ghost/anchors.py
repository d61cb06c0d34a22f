"""Anchors: how well they suit a data set, and better ones by k-means."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_ghost.boxes import Floats, sizes
from yolo_ghost.errors import InputError
from yolo_ghost.spec import Anchors
from yolo_ghost.structures import Record
from yolo_ghost.text import read_text

COUNT = 9
# An anchor can be stretched or shrunk by less than this factor on each side.
REACH = 4.0
MOST_BOXES = 20_000


class Fit(NamedTuple):
    mean_iou: float
    within_reach: float

    @property
    def poor(self) -> bool:
        return self.within_reach < 0.98 or self.mean_iou < 0.55


def box_shapes(records: Sequence[Record], size: tuple[int, int]) -> Floats:
    """Widths and heights in input pixels, from a seeded sample of a large data set."""
    random = np.random.default_rng(0)
    shuffled = (records[index] for index in random.permutation(len(records)))
    sample = list(islice((r for r in shuffled if not r.annotations.crowd.all()), MOST_BOXES))
    if not sample:
        raise InputError("no training image has a labelled box; crowd regions do not count")
    shapes = np.concatenate(
        [
            sizes(r.annotations.xyxy[~r.annotations.crowd])
            * min(size[0] / r.width, size[1] / r.height)
            for r in sample
        ]
    )
    return np.maximum(random.permutation(shapes)[:MOST_BOXES], 1.0)


def _shape_iou(shapes: Floats, anchors: Floats) -> Floats:
    shared = np.minimum(shapes[:, :1], anchors[:, 0]) * np.minimum(shapes[:, 1:], anchors[:, 1])
    return shared / (shapes.prod(1)[:, None] + anchors.prod(1) - shared)


def measure_fit(shapes: Floats, anchors: Anchors) -> Fit:
    array = np.array(anchors, float)
    mismatch = np.abs(np.log(shapes[:, None] / array)).max(2).min(1)
    return Fit(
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

"""How many detections of an image are scored: the standard numbers, unless the data is denser."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yolo_ghost.core.structures import Record
from yolo_ghost.inference.postprocess import MAX_DETECTIONS


class Caps(NamedTuple):
    per_image: int
    # For each image and class: COCO's maxDets.
    per_class: int


STANDARD = Caps(MAX_DETECTIONS, 100)


def most_objects(records: Iterable[Record]) -> Caps:
    """In one image, and of one class in one image."""
    truths = (record.annotations for record in records)
    counts = (np.bincount(truth.labels[truth.counted], minlength=1) for truth in truths)
    return Caps(*np.max([(0, 0), *((row.sum(), row.max()) for row in counts)], 0).tolist())


def caps_for(records: Iterable[Record], given: int | None = None) -> Caps:
    """A cap that an image's objects exceed becomes twice their number, in whole hundreds."""
    if given is not None:
        return Caps(given, given)
    pairs = zip(most_objects(records), STANDARD, strict=True)
    per_image, per_class = (
        100 * math.ceil(most / 50) if most > cap else cap for most, cap in pairs
    )
    return Caps(max(per_image, per_class), per_class)

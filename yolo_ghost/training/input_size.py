"""An input size at which a data set's small objects can be found."""

import numpy as np

from yolo_ghost.anchors import box_shapes
from yolo_ghost.spec import STRIDES
from yolo_ghost.structures import Record

# Three quarters of the boxes should span three cells of the finest head.
SMALL_SHARE = 0.25
WANTED_SIDE = 3 * STRIDES[0]
# A model's time grows with the square of its size, so more than this is the user's choice.
LARGEST_SIZE = 640


def size_for_boxes(records: list[Record], size: tuple[int, int]) -> tuple[int, int]:
    """`size`, or a larger one of the same shape if the boxes are small in it."""
    side = np.quantile(np.sqrt(box_shapes(records, size).prod(1)), SMALL_SHARE)
    growth = max(1, min(WANTED_SIDE / side, LARGEST_SIZE / max(size)))
    width, height = (round(length * growth / STRIDES[-1]) * STRIDES[-1] for length in size)
    return width, height

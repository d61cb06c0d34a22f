"""Geometry of boxes: continuous, 0-based pixel x1, y1, x2, y2 in the last axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def sizes(xyxy: Floats) -> Floats:
    return xyxy[..., 2:] - xyxy[..., :2]


def areas(xyxy: Floats) -> Floats:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def to_xywh(xyxy: Floats) -> Floats:
    return np.concatenate([xyxy[..., :2], sizes(xyxy)], -1)


def clip(xyxy: Floats, width: float, height: float) -> Floats:
    return np.minimum(np.maximum(xyxy, 0), np.array([width, height, width, height], xyxy.dtype))


def pairwise_intersection(first: Floats, second: Floats) -> Floats:
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    shared = pairwise_intersection(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)


def pairwise_distance(first: Floats, second: Floats) -> Floats:
    """DIoU's penalty: (distance between the centres / diagonal of the enclosing box) squared."""
    a, b = first.T[:, :, None], second.T
    centres = ((a[:2] + a[2:] - (b[:2] + b[2:])[:, None]) ** 2).sum(0) / 4
    diagonal = ((np.maximum(a[2:], b[2:, None]) - np.minimum(a[:2], b[:2, None])) ** 2).sum(0)
    return centres / np.maximum(diagonal, 1e-12)


def fit_scale(size: Any, room: Any, fill: bool = False) -> float:
    """The factor that makes a width and height just fit in the room, or just `fill` it."""
    return (max if fill else min)(room[0] / size[0], room[1] / size[1])


def scaled(size: tuple[float, float], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

"""Training on large images: each example is a crop that looks like one of prediction's tiles."""

import numpy as np

from yolo_ghost.core.boxes import Floats, Integers, areas, clip, fit_scale, scaled, sizes
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.media.preprocess import resize
from yolo_ghost.media.tiles import tile_shapes
from yolo_ghost.training.augment import LEAST_VISIBLE, Example

# The other crops lie anywhere, at any scale, and show what is not an object.
AROUND_AN_OBJECT = 0.8
# An object is shown at the finest scale at which it spans at most this share of a tile.
LARGEST_SHARE = 0.6


def crops_an_epoch(sizes_in_tiles: Floats) -> Integers:
    """The root of each image's area in tiles: crops seek out the objects, so fewer cover it."""
    return np.sqrt(sizes_in_tiles.prod(1)).round().astype(int)


def random_tile(
    whole: Example, original: Integers, spec: ModelSpec, random: np.random.Generator
) -> Example:
    """`whole` shows an image of the `original` width and height, at any resolution."""
    pixels, xyxy, labels = whole
    stored = np.array(pixels.shape[1::-1])
    shapes = np.ceil(tile_shapes(original[0], original[1], spec) / original * stored).astype(int)
    if len(xyxy) and random.random() < AROUND_AN_OBJECT:
        box = xyxy[random.integers(len(xyxy))]
        has_room = (sizes(box) <= LARGEST_SHARE * shapes).all(1)
        shape = shapes[has_room.argmax() if has_room.any() else -1]
        corner = box[:2] - random.random(2) * (shape - sizes(box))
    else:
        shape = random.choice(shapes)
        corner = random.random(2) * (stored - shape)
    left, top = corner.round().clip(0, stored - shape).astype(int)
    moved = xyxy - (left, top, left, top)
    visible = clip(moved, *shape)
    kept = areas(visible) >= LEAST_VISIBLE * areas(moved)
    size = scaled(shape, min(fit_scale(shape, spec.size), 1))
    crop = resize(pixels[top : top + shape[1], left : left + shape[0]], *size)
    return Example(crop, visible[kept] * np.tile(size / shape, 2), labels[kept])

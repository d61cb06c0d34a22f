"""Mosaic, scale, aspect, shift and flip, as one warp from each source image to the output."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from yolo_ghost.core.boxes import Floats, Integers, areas, clip, fit_scale, sizes
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import PADDING
from yolo_ghost.training.colour import jitter_colour
from yolo_ghost.training.recipe import Augmentation

LEAST_SIDE = 2.0
LEAST_VISIBLE = 0.2
# The powers of an aspect ratio that scale the width and the height.
KEEPING_AREA = np.array([0.5, -0.5])
# Bilinear alone would make every training image softer than those that prediction sees.
INTERPOLATIONS = (cv2.INTER_NEAREST, cv2.INTER_LINEAR)


class Example(NamedTuple):
    pixels: Pixels
    xyxy: Floats
    labels: Integers


class Framing(NamedTuple):
    """An image is fitted or stretched to `size`, and drawn on a `canvas` that may be smaller."""

    size: Floats
    canvas: Integers
    stretch: bool


class Augmenter:
    """Makes one training example. `source` gives an example by its index, out of `count`."""

    def __init__(
        self,
        source: Callable[[int], Example],
        count: int,
        settings: Augmentation,
        framing: Framing,
        random: np.random.Generator,
    ) -> None:
        self.source = source
        self.count = count
        self.settings = settings
        self.size, self.canvas, self.stretch = framing
        self.random = random

    def __call__(self, index: int, mosaic: bool, calm: bool) -> Example:
        """A calm example has no mixup, and half the change of scale and aspect."""
        settings, random = self.settings, self.random
        example = self._compose(index, mosaic, calm)
        if not calm and random.random() < settings.mixup:
            other = self._compose(int(random.integers(self.count)), mosaic, calm)
            share = random.beta(32, 32)
            mixed = cv2.addWeighted(example.pixels, share, other.pixels, 1 - share, 0)
            example = _merged(mixed, [example[1:], other[1:]])
        changes = settings.hue, settings.saturation, settings.value
        return example._replace(pixels=jitter_colour(example.pixels, random, *changes))

    def _compose(self, index: int, mosaic: bool, calm: bool) -> Example:
        settings, random = self.settings, self.random
        canvas = np.full((self.canvas[1], self.canvas[0], 3), PADDING, np.uint8)
        strength = 0.5 if calm else 1
        aspect = (1 + settings.aspect) ** (random.triangular(-1, 0, 1) * strength)
        zoom = (1 + random.uniform(-1, 1) * settings.scale * strength) * aspect**KEEPING_AREA
        centre = self.canvas * (0.5 + random.uniform(-1, 1, 2) * settings.shift)
        if not mosaic:
            return _merged(canvas, [self._paint(canvas, index, zoom, centre, (0.5, 0.5))])
        meeting = (centre + self.size * zoom * random.uniform(-0.4, 0.4, 2)).round()
        indices = random.permutation([index, *random.integers(self.count, size=3)])
        tiles = zip(indices, ((0, 0), (0, 1), (1, 0), (1, 1)), strict=True)
        boxes = [self._paint(canvas, tile, zoom, meeting, corner) for tile, corner in tiles]
        return _merged(canvas, boxes)

    def _paint(
        self, canvas: Pixels, index: int, zoom: Floats, point: Floats, pin: tuple[float, float]
    ) -> tuple[Floats, Integers]:
        """Draw an image so that its `pin`, in fractions of its size, lands on `point`."""
        turns = self.random.integers(1, 4) if self.random.random() < self.settings.turn else 0
        pixels, xyxy, labels = _turned(self.source(index), int(turns))
        source_size = np.array(pixels.shape[1::-1])
        fit = self.size / source_size if self.stretch else fit_scale(source_size, self.size)
        extent = np.maximum(source_size * zoom * fit, 1).round()
        corner = (point - extent * pin).round()
        on_canvas = np.clip([corner, corner + extent], 0, self.canvas).astype(int)
        (left, top), (right, bottom) = on_canvas
        if right == left or bottom == top:
            return xyxy[:0], labels[:0]
        scale = extent / source_size
        if self.random.random() < self.settings.flip:
            scale[0], corner[0], xyxy = -scale[0], corner[0] + extent[0], xyxy[:, [2, 1, 0, 3]]
        # OpenCV's coordinates name pixel centres, and ours name their corners.
        shift = corner - (left, top) + (scale - 1) / 2
        matrix = np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]]])
        size, flags = (right - left, bottom - top), int(self.random.choice(INTERPOLATIONS))
        warped = cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        canvas[top:bottom, left:right] = warped
        whole = (xyxy.reshape(-1, 2) * scale + corner).reshape(-1, 4)
        visible = clip(whole, *self.canvas)
        large_enough = (sizes(visible) >= LEAST_SIDE).all(1)
        kept = large_enough & (areas(visible) >= LEAST_VISIBLE * areas(whole))
        return visible[kept], labels[kept]


def _turned(example: Example, quarters: int) -> Example:
    pixels, xyxy, labels = example
    for _ in range(quarters):
        width = pixels.shape[1]
        xyxy = xyxy[:, [1, 2, 3, 0]] * (1, -1, 1, -1) + (0, width, 0, width)
        pixels = cast(Pixels, cv2.rotate(pixels, cv2.ROTATE_90_COUNTERCLOCKWISE))
    return Example(pixels, xyxy, labels)


def _merged(pixels: Any, parts: list[tuple[Floats, Integers]]) -> Example:
    xyxy, labels = zip(*parts, strict=True)
    return Example(pixels, np.concatenate(xyxy), np.concatenate(labels))

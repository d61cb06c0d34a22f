"""Cutting a large image into overlapping tiles, at each of several scales."""

import math
from dataclasses import dataclass

import numpy as np

from yolo_ghost.core import limits
from yolo_ghost.core.boxes import Integers
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.media.images import DecodedImage

# The least share of a tile that its neighbour shows too.
OVERLAP = 0.25
# An image is tiled if it is this many tiles wide or high.
LEAST_TILES = 1.25


def tile_shapes(
    width: int, height: int, spec: ModelSpec, pixel_aspect: float = 1
) -> list[tuple[int, int]]:
    """The width and height of a tile at each scale, fine to coarse. The last is the whole image.

    Tiles double from one scale to the next, while the image is at least two of them across.
    """
    shapes: list[tuple[int, int]] = []
    if spec.tile:
        shape = np.multiply(spec.size, spec.tile / max(spec.size)) / (pixel_aspect, 1)
        while max(width / shape[0], height / shape[1]) >= (2 if shapes else LEAST_TILES):
            shapes.append((min(math.ceil(shape[0]), width), min(math.ceil(shape[1]), height)))
            shape *= 2
    return [*shapes, (width, height)]


def _starts(length: int, side: int) -> Integers:
    count = 1 + math.ceil((length - side) / (side * (1 - OVERLAP)))
    return np.linspace(0, length - side, count).round().astype(int)


def tile_windows(picture: DecodedImage, spec: ModelSpec, source: object) -> Integers:
    """Every tile as x1, y1, x2, y2. Tiles lie within the image, and the last is the whole."""
    windows = []
    for width, height in tile_shapes(picture.width, picture.height, spec, picture.pixel_aspect):
        grid = np.meshgrid(_starts(picture.width, width), _starts(picture.height, height))
        corners = np.stack(grid, -1).reshape(-1, 2)
        windows.append(np.hstack([corners, np.add(corners, (width, height))]))
    if (count := sum(map(len, windows))) > limits.TILES:
        raise InputError(
            f"{source}: would take {count:,} tiles, above the limit of {limits.TILES:,}; "
            "raise --tile-size"
        )
    return np.concatenate(windows)


@dataclass(frozen=True)
class Tile:
    """A frame that is a window on a picture at full size. It copies no pixels."""

    whole: DecodedImage
    window: Integers
    source = index = time = None
    held_bytes = 0

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> DecodedImage:
        left, top, right, bottom = self.window
        part = DecodedImage.of(self.whole.pixels[top:bottom, left:right])
        return part._replace(pixel_aspect=self.whole.pixel_aspect)

"""How an image sits in the network's input, and the way back."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from yolo_ghost.core.boxes import Floats, clip, fit_scale, scaled
from yolo_ghost.core.spec import STRIDES, ModelSpec
from yolo_ghost.media.pixels import Pixels

PADDING = 114


def resize(pixels: Any, width: int, height: int) -> Pixels:
    """Bilinear, after halving as often as it takes not to skip pixels."""
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:
        rows, columns = pixels.shape[0] // 2, pixels.shape[1] // 2
        # Exactly half is the fast case, so an odd last row or column is left out when it is
        # too thin to matter.
        even = pixels[: 2 * rows, : 2 * columns] if min(rows, columns) >= 256 else pixels
        pixels = cv2.resize(even, (columns, rows), interpolation=cv2.INTER_LINEAR)
    if pixels.shape[:2] == (height, width):
        return pixels
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the input. Sizes are width and height; `corner` is left and top."""

    original: tuple[int, int]
    resized: tuple[int, int]
    corner: tuple[int, int]
    canvas: tuple[int, int]

    @classmethod
    def of(cls, width: int, height: int, spec: ModelSpec) -> Placement:
        """A letterboxed image is padded only up to the next multiple of the stride.

        A static export takes nothing smaller than its size.
        """
        if spec.resize == "stretch":
            return cls((width, height), spec.size, (0, 0), spec.size)
        original = width, height
        inner = scaled(original, fit_scale(original, spec.size))
        grain = spec.size if spec.static else (STRIDES[-1], STRIDES[-1])
        pad_width, pad_height = -inner[0] % grain[0], -inner[1] % grain[1]
        canvas = inner[0] + pad_width, inner[1] + pad_height
        return cls(original, inner, (pad_width // 2, pad_height // 2), canvas)

    def place(self, pixels: Pixels) -> Pixels:
        """`pixels` show the whole original, at any resolution."""
        inner: Any = resize(pixels, *self.resized)
        if self.resized == self.canvas:
            return inner
        left, top = self.corner
        right, bottom = np.subtract(self.canvas, self.resized) - self.corner
        borders = top, int(bottom), left, int(right)
        inner = cv2.copyMakeBorder(inner, *borders, cv2.BORDER_CONSTANT, value=(PADDING,) * 3)
        return inner

    def to_original(self, xyxy: Floats) -> Floats:
        scale = np.divide(self.resized * 2, self.original * 2).astype(np.float32)
        return clip((xyxy - np.array(self.corner * 2, np.float32)) / scale, *self.original)

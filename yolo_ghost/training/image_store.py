"""Training images, shrunk once, and kept in memory when they all fit."""

import math
import mmap
import os
from collections.abc import Sequence

import numpy as np

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.storage import PathLike
from yolo_ghost.media.images import read_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import resize


class ImageStore:
    """The cache fills as images are asked for, and forked workers share it."""

    def __init__(self, paths: Sequence[PathLike], size: tuple[int, int], cache_bytes: int) -> None:
        # One array, since forked workers copy every page of Python objects that they touch.
        self._paths = np.array([os.fsencode(path) for path in paths])
        self._size = size
        slot = np.dtype([("shape", np.int32, 3), ("pixels", np.uint8, 3 * math.prod(size))])
        needed = len(paths) * slot.itemsize
        fits = 0 < needed <= cache_bytes
        self._slots = np.frombuffer(mmap.mmap(-1, needed), slot) if fits else None

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Pixels:
        if self._slots is None:
            return self._read(index)
        shape, stored = self._slots["shape"][index], self._slots["pixels"][index]
        if shape.all():
            return stored[: shape.prod()].reshape(shape)
        pixels = self._read(index)
        stored[: pixels.size] = pixels.ravel()
        # Last, since it tells the other workers that the pixels are whole.
        shape[:] = pixels.shape
        return pixels

    def _read(self, index: int) -> Pixels:
        picture = read_image(os.fsdecode(self._paths[index]), self._size)
        size = picture.width, picture.height
        return resize(picture.pixels, *scaled(size, min(fit_scale(size, self._size), 1)))

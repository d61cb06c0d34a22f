"""Training images, shrunk once, and kept in memory when they all fit."""

import mmap
import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.storage import PathLike
from yolo_ghost.media.images import read_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import resize


class ImageStore:
    """The cache fills as images are asked for, and forked workers share it."""

    def __init__(self, paths: Sequence[PathLike], size: ArrayLike, cache_bytes: int) -> None:
        """Images are shrunk to fit in `size`: one width and height for all, or one for each."""
        # One array, since forked workers copy every page of Python objects that they touch.
        self._paths = np.array([os.fsencode(path) for path in paths])
        self._sizes = np.broadcast_to(size, (len(paths), 2))
        # Each image's shape comes first, as three 32-bit numbers, and then a slot for each image.
        self._ends = np.cumsum([12 * len(paths), *3 * self._sizes.prod(1, np.int64)])
        fits = 0 < self._ends[-1] <= cache_bytes
        self._cache = np.frombuffer(mmap.mmap(-1, self._ends[-1]), np.uint8) if fits else None

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Pixels:
        if self._cache is None:
            return self._read(index)
        shape = self._cache[: self._ends[0]].view(np.int32).reshape(-1, 3)[index]
        stored = self._cache[self._ends[index] : self._ends[index + 1]]
        if shape.all():
            return stored[: shape.prod()].reshape(shape)
        pixels = self._read(index)
        stored[: pixels.size] = pixels.ravel()
        # Last, since it tells the other workers that the pixels are whole.
        shape[:] = pixels.shape
        return pixels

    def _read(self, index: int) -> Pixels:
        room = tuple(self._sizes[index].tolist())
        picture = read_image(os.fsdecode(self._paths[index]), room)
        size = picture.width, picture.height
        return resize(picture.pixels, *scaled(size, min(fit_scale(size, room), 1)))

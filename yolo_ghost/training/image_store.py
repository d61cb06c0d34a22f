"""Training images, shrunk once, and kept in memory when they all fit."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.storage import PathLike
from yolo_ghost.media.images import read_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import resize

# Decoding more than this before the first step would keep the user waiting.
MOST_CACHED_IMAGES = 20_000


class ImageStore:
    def __init__(self, paths: Sequence[PathLike], size: tuple[int, int], cache_bytes: int) -> None:
        # One array, since forked workers copy every page of Python objects that they touch.
        self._paths = np.array([os.fsencode(path) for path in paths])
        self._size = size
        self._cached: list[Pixels] = []
        if len(paths) <= min(MOST_CACHED_IMAGES, cache_bytes // (3 * size[0] * size[1])):
            with ThreadPoolExecutor() as pool:
                self._cached = list(pool.map(self._read, range(len(paths))))

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Pixels:
        return self._cached[index] if self._cached else self._read(index)

    def _read(self, index: int) -> Pixels:
        picture = read_image(os.fsdecode(self._paths[index]), self._size)
        size = picture.width, picture.height
        return resize(picture.pixels, *scaled(size, min(fit_scale(size, self._size), 1)))

"""A photo's drawing as a file, with no more passes over its pixels than the codec makes."""

import os
import threading
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from yolo_ghost.media.drawing import Mark, paint
from yolo_ghost.media.images import is_plain_jpeg, opened_image, read_image
from yolo_ghost.media.pixels import orientation, upright

# On Linux, names for open files. OpenCV crashes on some of the names that users' files have.
_OPEN_FILES = "/proc/self/fd"


class PhotoPainter(threading.local):
    """Each thread decodes into memory that it keeps: fresh pages double a JPEG's time."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def drawing(self, path: str, marks: Iterable[Mark], suffix: str) -> bytes:
        """Only for a file that `read_image` has accepted: here, damage would go unnoticed."""
        swapped = (mark._replace(fill=_swapped(mark.fill)) for mark in marks)
        return cv2.imencode(suffix, paint(self._read_bgr(path), swapped))[1].tobytes()

    def _read_bgr(self, path: str) -> Any:
        with opened_image(path) as (image, file):
            if is_plain_jpeg(image) and os.path.isdir(_OPEN_FILES):
                count = image.height * image.width * 3
                if len(self._memory) < count:
                    self._memory = np.zeros(count, np.uint8)
                pixels = self._memory[:count].reshape(image.height, image.width, 3)
                flags = cv2.IMREAD_COLOR_BGR | cv2.IMREAD_IGNORE_ORIENTATION
                # `imdecode` takes no destination.
                decoded = cv2.imread(f"{_OPEN_FILES}/{file.fileno()}", pixels, flags)
                return upright(decoded, orientation(image))
        return cv2.cvtColor(read_image(path).pixels, cv2.COLOR_RGB2BGR)


def _swapped(fill: Any) -> Any:
    return fill[::-1] if isinstance(fill, tuple) else fill[..., ::-1]

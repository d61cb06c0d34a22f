"""The way back to a result's pixels, so that a kept result need not hold them."""

import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo_ghost.core.errors import InputError
from yolo_ghost.media.frames import Frame, StillImage
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.sources import is_url, public_name

RECENT_FRAMES = 8


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class _File:
    """A file or URL as it was when it was first read."""

    def __init__(self, location: str) -> None:
        self._location = location if is_url(location) else str(Path(location).absolute())
        self._version = _version(self._location)

    def unchanged(self) -> str:
        if _version(self._location) != self._version:
            raise InputError(f"{self._location}: has changed or gone since it was detected in")
        return self._location

    def still(self) -> Frame:
        return StillImage(self.unchanged())


class Original:
    """The image of a result. It is decoded in full on first use, and then kept."""

    def __init__(self, frame: Frame | Callable[[], Frame]) -> None:
        self._frame = frame
        self._pixels: Pixels | None = None

    @classmethod
    def of(cls, frame: Frame) -> Original:
        is_file = frame.source and frame.index is None
        return cls(_File(frame.source or "").still if is_file else frame)

    @property
    def frame(self) -> Frame:
        return self._frame() if callable(self._frame) else self._frame

    @property
    def pixels(self) -> Pixels:
        if self._pixels is None:
            self._pixels = np.require(self.frame.picture().pixels, requirements="W")
        return self._pixels

    def __reduce__(self) -> tuple[Any, ...]:
        """PyAV's frames cannot be pickled, so a live one goes as its pixels."""
        kept = self._frame
        portable = callable(kept) or isinstance(kept, StillImage)
        return Original, (kept if portable else StillImage(self.pixels),)


class Recording:
    """A video's frames by index. It holds the latest few, and decodes earlier ones again."""

    def __init__(self, location: str, threads: int | None) -> None:
        self._file, self._threads = _File(location), threads
        self._start()

    def _start(self) -> None:
        self._recent: dict[int | None, Frame] = {}
        self._lock = threading.Lock()
        self._reader: Any = None
        self._reread: Any = None

    def __getstate__(self) -> tuple[_File, int | None]:
        return self._file, self._threads

    def __setstate__(self, state: tuple[_File, int | None]) -> None:
        self._file, self._threads = state
        self._start()

    def original(self, frame: Any) -> Original:
        """Call it with each frame, in order."""
        self._recent[frame.index] = frame
        self._recent.pop(frame.index - RECENT_FRAMES, None)
        return Original(partial(self._frame, frame.index))

    def _frame(self, index: int) -> Frame:
        from yolo_ghost.media.video import read_frames

        if recent := self._recent.get(index):
            return recent
        with self._lock:
            location = self._file.unchanged()
            # The reader stays where it is, so that going through kept results takes one pass.
            if self._reread is None or self._reread.index > index:
                self._reader, self._reread = read_frames(location, self._threads), None
            while self._reread is None or self._reread.index < index:
                self._reread = next(self._reader, None)
                if self._reread is None:
                    raise InputError(f"{public_name(location)}: no longer has frame {index}")
            return self._reread

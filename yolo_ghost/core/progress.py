"""Progress bars, on standard error and only where a person is watching."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import std, tqdm


class _Bar(tqdm):
    # The lock for threads alone. That for processes would start a Python to look after it.
    _lock = std.TqdmDefaultWriteLock.th_lock  # type: ignore[attr-defined]


class AboveBars(logging.StreamHandler):
    """Logs to standard error without breaking a bar. tqdm's own handler imports asyncio."""

    def emit(self, record: logging.LogRecord) -> None:
        with _Bar.external_write_mode(self.stream):
            super().emit(record)


def _hidden() -> bool | None:
    """None leaves it to tqdm, which hides the bar when standard error is not a terminal."""
    return None if logging.getLogger("yolo_ghost").isEnabledFor(logging.INFO) else True


def counted[T](items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    return _Bar(items, what, total, leave=False, delay=1, disable=_hidden())


def progress_bar(start: float) -> Any:
    """A bar that runs from 0 to 1."""
    layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"
    return _Bar(
        total=1.0, initial=start, bar_format=layout, leave=False, smoothing=0.02, disable=_hidden()
    )

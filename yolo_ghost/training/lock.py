"""The lock that keeps two runs from one checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import writing


@contextmanager
def locked(file: Path, out: Path) -> Iterator[None]:
    """The system releases the lock of a killed run. A folder made only for it is removed."""
    folder_existed, lock = file.parent.exists(), FileLock(file, timeout=0)
    with writing(file):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{out}: another run is using it now; choose another --out") from None
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
        lock.release()
        if not folder_existed:
            with suppress(OSError):
                file.parent.rmdir()

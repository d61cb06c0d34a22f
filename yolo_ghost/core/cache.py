"""Converted and compiled models, kept between runs and found by their content."""

import hashlib
import logging
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import cache_folder, write_whole

log = logging.getLogger(__name__)

MOST_BYTES = 2**30
_DIGEST_SIZE = hashlib.sha256().digest_size


def digest(*parts: bytes | str) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode() if isinstance(part, str) else part)
    return hashed.hexdigest()[:32]


def source_digest(*folders: str) -> str:
    """A hash of the package's source, so that an entry never outlives the code that made it."""
    sources = []
    for folder in folders:
        paths = sorted((Path(__file__).parents[1] / folder).glob("*.py"))
        if not paths:
            raise LookupError(f"the package has no source in a folder {folder!r}")
        sources += [path.read_bytes() for path in paths]
    return digest(*sources)


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """A broken or unwritable cache only costs time."""
    content = read_entry(key)
    if content is None:
        content = make()
        write_entry(key, content)
    return content


def read_entry(key: str) -> bytes | None:
    with suppress(OSError), (path := _private_folder() / key).open("rb") as file:
        checksum, content = file.read(_DIGEST_SIZE), file.read()
        # Check the owner again: the folder may have been swapped since it was checked.
        if _is_ours(os.fstat(file.fileno())) and checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(path)
            return content
    return None


def write_entry(key: str, content: bytes) -> None:
    with suppress(InputError, OSError):
        folder = _private_folder()
        write_whole(folder / key, _checksum(key, content) + content)
        _evict(folder)


def _checksum(key: str, content: bytes) -> bytes:
    hashed = hashlib.sha256(key.encode())
    hashed.update(content)
    return hashed.digest()


def _is_ours(status: os.stat_result) -> bool:
    return sys.platform == "win32" or status.st_uid == os.geteuid()


def _private_folder() -> Path:
    """Entries hold machine code, so each user has a folder that nobody else can enter."""
    folder = cache_folder() / ("models" if sys.platform == "win32" else f"models-{os.geteuid()}")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    is_open = sys.platform != "win32" and status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    if is_open or not _is_ours(status):
        _warn_once(folder)
        raise PermissionError(folder)
    return folder


@cache
def _warn_once(folder: Path) -> None:
    advice = "delete it, or set YOLO_GHOST_CACHE to another folder"
    log.warning("%s is open to other users, so nothing is cached; %s", folder, advice)


def _evict(folder: Path) -> None:
    """Drop the entries used longest ago."""
    total = 0
    entries = [(path.stat(), path) for path in folder.iterdir()]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)

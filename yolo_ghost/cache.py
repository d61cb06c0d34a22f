"""Converted and compiled models, kept between runs and found by their content."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from yolo_ghost.errors import InputError
from yolo_ghost.storage import cache_folder, write_whole

MOST_BYTES = 2**30
_DIGEST_SIZE = hashlib.sha256().digest_size


def digest(*parts: bytes | str) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode() if isinstance(part, str) else part)
    return hashed.hexdigest()[:32]


def source_digest(*folders: str) -> str:
    """Of the package's own code, so that an entry never outlives the code that made it."""
    return digest(
        *(
            path.read_bytes()
            for folder in folders
            for path in sorted((Path(__file__).parent / folder).glob("*.py"))
        )
    )


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """An entry starts with its checksum. A broken or unwritable cache only costs time."""
    path = cache_folder() / "models" / key
    with suppress(OSError), path.open("rb") as file:
        checksum, content = file.read(_DIGEST_SIZE), file.read()
        if hashlib.sha256(content).digest() == checksum:
            with suppress(OSError):
                path.touch()
            return content
    content = make()
    with suppress(InputError, OSError):
        write_whole(path, hashlib.sha256(content).digest() + content)
        _evict(path.parent)
    return content


def _evict(folder: Path) -> None:
    """Drop the entries used longest ago."""
    total = 0
    for status, path in sorted(
        ((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime
    ):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)

"""Where the package keeps its files, and writing that never leaves half a file."""

import json
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from yolo_ghost.errors import InputError

PathLike = str | os.PathLike[str]


def shipped(folder: str) -> Path:
    """`cfg` or `model_data`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_model() -> Path:
    return shipped("model_data") / "ghostnet_voc.safetensors"


def cache_folder() -> Path:
    return Path(os.environ.get("YOLO_GHOST_CACHE") or user_cache_path("yolo-ghost"))


def write_whole(path: Path, content: bytes | str) -> None:
    """Replace a file in one step: a crash or a full disk leaves the earlier one intact."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the file's folder, and turn a failure to write into a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def write_json(target: PathLike, values: Any) -> None:
    """To a file, or to standard output for `-`."""
    text = json.dumps(values, indent=2) + "\n"
    if target == "-":
        sys.stdout.write(text)
    else:
        write_whole(Path(target), text)


def unused(path: Path) -> Path:
    """The path itself if nothing is there, or else `name-2`, `name-3` and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in numbered if not name.exists()) if path.exists() else path

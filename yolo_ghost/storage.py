"""Where the package keeps its files, and writing that never leaves half a file."""

import json
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from platformdirs import user_cache_path

from yolo_ghost.errors import InputError

PathLike = str | os.PathLike[str]


def shipped(folder: str) -> Path:
    """`cfg` or `model_data`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_model() -> Path:
    return shipped("model_data") / "ghostnet_voc.safetensors"


def bundled_backbone() -> Path:
    return shipped("model_data") / "g_ghostnet_backbone.safetensors"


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


def refuse_foreign_json(target: PathLike | None) -> None:
    """`--json` replaces our own earlier output, but never labels, results or anything else."""
    if target and target != "-" and os.path.isfile(target):
        with writing(Path(target)), open(target, "rb") as file:
            start = file.read(32)
        if start and not re.match(rb'{\s*"(source": "|format": "|images": \d)', start):
            raise InputError(f"{target}: --json would overwrite this file, which it did not write")


@contextmanager
def json_output(target: PathLike) -> Iterator[TextIO]:
    """A file, or standard output for `-`."""
    if target == "-":
        yield sys.stdout
        return
    refuse_foreign_json(target)
    with writing(Path(target)), open(target, "w", encoding="utf-8", buffering=1) as file:
        yield file


def write_json(target: PathLike, values: Any) -> None:
    with json_output(target) as file:
        print(json.dumps(values, indent=2), file=file)


def unused(path: Path) -> Path:
    """The path itself if nothing is there, or else `name-2`, `name-3` and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in numbered if not name.exists()) if path.exists() else path

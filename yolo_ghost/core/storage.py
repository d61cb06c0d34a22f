"""Where the package keeps its files, and atomic writes that never overwrite a user's file."""

import hashlib
import json
import logging
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from platformdirs import user_cache_path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.outputs import PREDICTIONS, Output, OutputKind

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
BUNDLED_MODELS = ("coco", "voc")
DEFAULT_MODEL = "voc"
STEM_BYTES = 200


def shipped(folder: str) -> Path:
    """`cfg` or `model_data`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_model(name: str = DEFAULT_MODEL) -> Path:
    return shipped("model_data") / f"ghostnet_{name}.safetensors"


def is_bundled(path: Path) -> bool:
    return any(path.resolve() == bundled_model(name).resolve() for name in BUNDLED_MODELS)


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


def claim(outputs: Iterable[Output]) -> None:
    """Refuse unless every output may be written. Call it before the long work; it writes nothing.

    A command replaces only an output of the same kind, unchanged since it was written. The cache
    keeps a record of each; a file without one is judged by its content.
    """
    kinds: dict[Path, OutputKind] = {}
    for path, kind in outputs:
        if (other := kinds.setdefault(_real(path), kind)) != kind:
            raise InputError(f"{path}: cannot hold both {other.name} and {kind.name}")
        try:
            cause = _why_unwritable(path) or _why_protected(path, kind)
        except OSError as error:
            cause = f"cannot be written: {error.strerror}"
        if cause:
            raise InputError(f"{path}: {cause}")


def claim_folder(folder: Path) -> None:
    """Refuse unless it is new or empty, and may be written."""
    claim([Output(folder / ".new", OutputKind("a new folder"))])
    if folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"{folder}: is not empty, and nothing in it is replaced; write elsewhere")


def _why_unwritable(path: Path) -> str | None:
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() == (nearest == path):
        return f"cannot be written: {nearest} is a {'folder' if nearest == path else 'file'}"
    return None if os.access(nearest, os.W_OK) else f"cannot be written: {nearest} is read-only"


def _why_protected(path: Path, kind: OutputKind) -> str | None:
    if not _has_content(path):
        return None
    record = _record(path)
    recorded = record.read_text().splitlines() if os.access(record, os.R_OK) else []
    if recorded == [kind.name, _digest(path)] or (not recorded and kind.recognises(path)):
        return None
    cause = "has changed since it was written" if kind.name in recorded else "it did not write"
    return f"this command would overwrite this file, which {cause}; move it, or write elsewhere"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _has_content(path: Path) -> bool:
    """An empty file, a pipe and a device have nothing to lose."""
    return path.is_file() and path.stat().st_size > 0


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _record(path: Path) -> Path:
    return cache_folder() / "outputs" / hashlib.sha256(bytes(_real(path))).hexdigest()


@contextmanager
def _recorded(output: Output) -> Iterator[None]:
    """The old record goes first, or a killed command's file would pass for an edited one."""
    record = _record(output.path)
    with suppress(OSError):
        record.unlink()
    try:
        with writing(output.path):
            yield
    finally:
        with suppress(InputError, OSError):
            if _has_content(output.path):
                write_whole(record, f"{output.kind.name}\n{_digest(output.path)}")


def write_outputs(contents: Mapping[Output, bytes | None]) -> None:
    """Write every file, or none if `claim` refuses one. None removes an earlier output."""
    claim(contents)
    for output, content in contents.items():
        if content is None and not _has_content(output.path):
            continue
        with _recorded(output):
            if content is None:
                output.path.unlink()
            elif output.path.exists() and not _has_content(output.path):
                output.path.write_bytes(content)
            else:
                write_whole(_real(output.path), content)


def json_file(target: PathLike | None, kind: OutputKind) -> list[Output]:
    """What `--json` adds to a command's outputs: nothing if it is absent or `-`."""
    return [Output(Path(target), kind)] if target and target != "-" else []


def json_text(values: Any) -> str:
    return json.dumps(values, indent=2) + "\n"


def write_json(target: PathLike, kind: OutputKind, values: Any) -> None:
    """To a file, or to standard output for `-`."""
    if target == "-":
        print(json_text(values), end="")
    else:
        write_outputs({Output(Path(target), kind): json_text(values).encode()})


@contextmanager
def json_output(target: PathLike) -> Iterator[TextIO]:
    """For predict's lines, which are written as they come: a file, or standard output for `-`."""
    if target == "-":
        yield sys.stdout
        return
    output = Output(Path(target), PREDICTIONS)
    claim([output])
    with (
        _recorded(output),
        _restored_on_failure(_real(output.path)),
        output.path.open("w", encoding="utf-8", buffering=1) as file,
    ):
        yield file


@contextmanager
def _restored_on_failure(path: Path) -> Iterator[None]:
    """Set the earlier file aside, and put it back on an error. Ctrl-C does not count as one."""
    if not _has_content(path):
        yield
        return
    earlier = path.rename(unused(path.with_stem(f"{path.stem}-earlier")))
    try:
        path.touch()
        shutil.copymode(earlier, path)
        yield
    except Exception:
        if _has_content(path):
            kept = path.rename(unused(path.with_stem(f"{path.stem}-unfinished")))
            log.warning("%s keeps the earlier results; this run's are in %s", path, kept)
        raise
    finally:
        if _has_content(path):
            earlier.unlink()
        else:
            earlier.replace(path)


def shortened(stem: str) -> str:
    """Its end, with room for some numbers in the 255 bytes of a file name."""
    encoded = os.fsencode(stem)
    return stem if len(encoded) <= STEM_BYTES else encoded[-STEM_BYTES:].decode(errors="ignore")


def unused(path: Path) -> Path:
    """The path itself if nothing is there, or else `name-2`, `name-3` and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in numbered if not name.exists()) if path.exists() else path

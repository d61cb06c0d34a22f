"""The lists in a run's folder of the images that it held out, and of those that it trained on."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from yolo_ghost.core import limits
from yolo_ghost.core.structures import Record
from yolo_ghost.core.text import read_bytes
from yolo_ghost.data.dataset import Dataset
from yolo_ghost.data.splitting import Split, partition

HELD_OUT_LIST, TRAINED_ON_LIST = "held_out.txt", "trained_on.txt"
SAMPLED_BYTES = 4096


def _lines(file: Path) -> list[str]:
    content = read_bytes(file, limits.LARGE_TEXT_BYTES) if file.is_file() else b""
    return [os.fsdecode(line) for line in content.splitlines() if line]


def held_out_text(records: Sequence[Record]) -> bytes:
    return os.fsencode("".join(f"{os.path.abspath(record.path)}\n" for record in records))


def _listed_as_held_out(run: Path, records: Sequence[Record]) -> set[str]:
    """The records' paths that the run lists. If the data has moved, the paths' ends are matched."""
    # A Windows path takes both kinds of slash, so a list from any system can be read.
    listed = [PureWindowsPath(line).parts for line in _lines(run / HELD_OUT_LIST)]
    if not listed:
        return set()
    parts = {record.path: PureWindowsPath(os.path.abspath(record.path)).parts for record in records}
    for dropped in range(min(map(len, listed))):
        ends = {entry[dropped:] for entry in listed}
        lengths = set(map(len, ends))
        found = {path for path, own in parts.items() if any(own[-n:] in ends for n in lengths)}
        if found:
            return found
    return set()


def splittable(dataset: Dataset) -> list[Record]:
    """Those that training holds images out of: train, or a lone file that is named as val."""
    return dataset.splits.get("train") or dataset.splits.get("val", [])


def split_of(run: Path, dataset: Dataset) -> Split | None:
    """The split that the run in this folder made, if it made one of this data set."""
    records = splittable(dataset)
    train, val = partition(records, _listed_as_held_out(run, records))
    # Another data set may have files of the same names. Runs before 0.5.0 cannot tell.
    trained_on = count_trained_on(run, train) if val else 0
    same_data = "train" in dataset.splits if trained_on is None else trained_on > 0
    return (train, val) if same_data else None


def _identity(path: str) -> str | None:
    """A checksum of the file's middle, its size and its name, which stay when the data moves."""
    try:
        with open(path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, (size - SAMPLED_BYTES) // 2))
            return f"{zlib.crc32(file.read(SAMPLED_BYTES)):08x} {size} {os.path.basename(path)}"
    except OSError:
        return None


def trained_on_text(run: Path, records: Sequence[Record]) -> bytes:
    """The run's list, with these images added."""
    added = filter(None, (_identity(record.path) for record in records))
    lines = dict.fromkeys([*_lines(run / TRAINED_ON_LIST), *added])
    return os.fsencode("".join(f"{line}\n" for line in lines))


def count_trained_on(run: Path, records: Sequence[Record]) -> int | None:
    """None if the folder has no list."""
    listed = set(_lines(run / TRAINED_ON_LIST))
    return sum(_identity(record.path) in listed for record in records) if listed else None

"""Class names: lists of them, and which spellings mean the same class."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_lines

_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def spelling_key(name: str) -> str:
    """Equal for names that differ only by case, spaces or Unicode form."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def _meaning_key(name: str) -> str:
    key = spelling_key(name).replace("_", "")
    return _VOC_TO_COCO.get(key, key)


def match_names(names: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each name, the index of the same class among the others, or -1."""
    exact = {name: index for index, name in enumerate(others)}
    taken = set(names)
    loose = {_meaning_key(name): index for name, index in exact.items() if name not in taken}
    return [exact[name] if name in exact else loose.pop(_meaning_key(name), -1) for name in names]


def checked_names(names: Sequence[str], source: object) -> tuple[str, ...]:
    if not 0 < len(names) <= limits.CLASSES:
        raise InputError(
            f"{source}: names {len(names):,} classes; it takes from 1 to {limits.CLASSES:,}"
        )
    name, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"{source}: the class {name!r} is listed {times} times")
    return tuple(names)


def read_names(path: Path) -> tuple[str, ...]:
    return checked_names([name for _, name in read_lines(path)], path)

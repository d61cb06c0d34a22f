"""Choosing the class list that belongs to the labels."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import read_names, spelling_key
from yolo_ghost.data.context import Names, ReadContext
from yolo_ghost.data.file_kinds import Kind, is_class_list, starts_with_numbers
from yolo_ghost.data.inventory import ancestors

# Tools write these names for other things too, so they serve only where nothing else does.
_LAST_RESORTS = ("predefined_classes.txt", "labels.txt", "label_list.txt", "names.txt")


def agree(first: Sequence[str], second: Sequence[str]) -> bool:
    """labelImg's lists grow as classes are met, so one may be the start of another."""
    return all(spelling_key(a) == spelling_key(b) for a, b in zip(first, second, strict=False))


def is_usual(path: str) -> bool:
    return os.path.basename(path).lower() == "classes.txt"


def _proper(lists: Iterable[str]) -> list[str]:
    return [path for path in lists if os.path.basename(path).lower() not in _LAST_RESORTS]


def lists_in(folder: str, reading: ReadContext) -> list[str]:
    named = filter(is_class_list, reading.inventory.listing(folder).files)
    return [path for path in named if not starts_with_numbers(path)]


def adopt(lists: Iterable[str], reading: ReadContext) -> None:
    for path in lists:
        names = read_names(Path(path))
        for other, others in reading.found_lists.items():
            if not agree(names, others):
                raise InputError(
                    f"{path}: numbers the classes differently from {other}; choose one with "
                    "--classes FILE, or join such folders with `roots` in a YAML file"
                )
        reading.found_lists[path] = names
        reading.declare_list(names, path)


def find_class_list(
    label_folders: Iterable[str], known: Sequence[str], numbered: bool, reading: ReadContext
) -> None:
    """Each folder of labels takes the nearest list at or above it. Those must agree."""
    if reading.given_names:
        return
    by_folder: dict[str, list[str]] = {}
    for path in dict.fromkeys([*known, *lists_in(reading.top, reading)]):
        by_folder.setdefault(os.path.dirname(path), []).append(path)
    nearest: dict[str, None] = {}
    for folder in sorted(set(label_folders)):
        for above in [*ancestors(folder, reading.top), reading.top]:
            if above not in by_folder and above != folder:
                by_folder[above] = lists_in(above, reading)
            if found := _proper(by_folder.get(above, ())):
                nearest |= dict.fromkeys(found)
                break
    adopt(nearest, reading)
    everywhere = [path for paths in by_folder.values() for path in paths]
    if numbered and not reading.names:
        adopt(_proper(everywhere) or everywhere, reading)
    if numbered and not reading.names:
        reading.given_names = reading.outer_names()
    elif numbered:
        longer = (path for path in filter(is_usual, everywhere) if _repeats(path, reading.names))
        adopt(longer, reading)


def _repeats(path: str, names: Names | None) -> bool:
    with suppress(InputError):
        return bool(names) and agree(read_names(Path(path)), names or ())
    return False


def account_for_lists(reading: ReadContext) -> None:
    """A list that says the same as the one in use is no problem."""
    inventory = reading.inventory
    for path in inventory.audited(Kind.CLASS_LIST):
        if path not in inventory.used and _repeats(path, reading.names or tuple(reading.declared)):
            inventory.ignored[path] = "the same classes"

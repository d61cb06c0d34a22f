"""Finding a file whose path was written on another machine, or before its folder was moved."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from yolo_ghost.core.storage import PathLike
from yolo_ghost.data.file_kinds import IMAGE_FOLDERS
from yolo_ghost.data.inventory import Inventory
from yolo_ghost.data.samples import is_only_split, split_named

_HOLDERS = IMAGE_FOLDERS | {"data"}


class Match(NamedTuple):
    path: str
    # How many parts the written path has, and how many of the first ones were left off.
    parts: int
    left_off: int


def locate(
    written: str,
    folders: Sequence[PathLike],
    exists: Callable[[str], bool] = os.path.isfile,
    least_parts: int = 1,
) -> Match | None:
    """The path in any of the folders: as written, or else its longest ending that is there."""
    written = written.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    forms = {written: 0}
    for first in range(len(parts) - least_parts + 1):
        forms.setdefault("/".join(parts[first:]), first)
    for form, left_off in forms.items():
        for folder in folders:
            if exists(path := os.path.join(folder, form)):
                tidy = os.path.realpath if ".." in form.split("/") else os.path.abspath
                return Match(tidy(path), len(parts), left_off)
    return None


def locate_all(names: Iterable[str], folders: Sequence[str]) -> dict[str, str | None]:
    """The images that one file names. A shortened path never stands for another image."""
    matches = {name: locate(name, folders) for name in names}
    found = [match for match in matches.values() if match]
    claims = Counter(match.path for match in found)
    # Where `cam1/1.jpg` is found with its folder, `cam2/1.jpg` needs its own too.
    least: dict[int, int] = {}
    for _, parts, left_off in found:
        least[parts] = min(left_off, least.get(parts, parts))

    def is_sure(match: Match) -> bool:
        unrivalled = claims[match.path] == 1 and match.left_off == least[match.parts]
        return not match.left_off or unrivalled

    return {name: m.path if m and is_sure(m) else None for name, m in matches.items()}


def locate_listed(names: Sequence[str], folders: Sequence[str]) -> dict[str, str | None]:
    """In a list, a path may also be relative to the working directory."""
    located = locate_all(names, list(dict.fromkeys(folders)))
    for name in names:
        path = name.replace("\\", "/")
        if not os.path.isfile(os.path.join(folders[0], path)) and os.path.isfile(path):
            located[name] = os.path.abspath(path)
    return located


def image_folders(
    labels: Path, given: str | None, inventory: Inventory, subset: str | None = None
) -> list[str]:
    """Where the images of a COCO or CVAT file may be, the likeliest first."""
    split = split_named(subset or labels.stem)
    if given:
        inner = inventory.listing(given).folders
        return [given, *(p for p in inner if split_named(os.path.basename(p)) in (None, split))]
    here = labels.parent
    roots = [here]
    for folder in (here, here.parent):
        if "annot" in folder.name.lower() or folder.name.lower() == "labels":
            roots.append(folder.parent)
            split = split or split_named(here.name)
    holders = [str(root) for root in roots]
    for root in roots:
        inner = inventory.listing(str(root)).folders
        holders += [path for path in inner if os.path.basename(path).lower() in _HOLDERS]
    subfolders = [Path(path) for holder in holders for path in inventory.listing(holder).folders]
    own_names = (subset or labels.stem.rpartition("_")[2]).lower(), labels.stem.lower()
    named = [path for path in subfolders if path.name.lower() in own_names]
    if split:
        named += [p for p in subfolders if is_only_split(p.name) and split_named(p.name) == split]
    named += [path / "images" for path in named if (path / "images").is_dir()]
    return list(dict.fromkeys([*map(str, named), *holders, str(here.parent)]))

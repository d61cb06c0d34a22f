"""Folders that repeat another's image files, as a backup does, or what a split was cut from."""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Collection

from yolo_ghost.data.file_kinds import folder_of


def _name_and_size(path: str) -> tuple[str, int]:
    return os.path.basename(path), os.path.getsize(path)


def _same_files(images: Collection[str], originals: Collection[str]) -> dict[str, str]:
    """Only namesakes are looked at, so most data sets cost no reading."""
    names = Counter(map(os.path.basename, {*images, *originals}))

    def namesakes(paths: Collection[str]) -> list[str]:
        return [p for p in paths if names[os.path.basename(p)] > 1 and os.path.isfile(p)]

    first: dict[tuple[str, int], str] = {}
    for path in sorted(namesakes(originals), key=lambda path: (len(path), path)):
        first.setdefault(_name_and_size(path), path)
    pairs = ((image, first.get(_name_and_size(image), image)) for image in namesakes(images))
    return {a: b for a, b in pairs if a != b and filecmp.cmp(a, b, shallow=False)}


def find_copies(images: Collection[str], originals: Collection[str]) -> dict[str, str]:
    """The original of each copy, where two folders share most images of the smaller one."""
    by_folders: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for copy, original in _same_files(images, originals).items():
        by_folders[folder_of(copy), folder_of(original)][copy] = original
    sizes = Counter(map(folder_of, {*images, *originals}))
    copies: dict[str, str] = {}
    for folders, shared in by_folders.items():
        if 2 * len(shared) > min(sizes[folder] for folder in folders):
            copies |= shared
    return copies

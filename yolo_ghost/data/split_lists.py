"""Lists of images, by path, name or stem, and the splits that they give."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_lines
from yolo_ghost.data.file_kinds import (
    IMAGE_FOLDERS,
    IMAGE_NAME_END,
    Kind,
    folder_of,
    is_within,
    sniff,
    stem,
)
from yolo_ghost.data.labels import Labels
from yolo_ghost.data.paths import locate_listed
from yolo_ghost.data.samples import is_only_split, name_words, split_named
from yolo_ghost.data.split_folders import refuse_vague
from yolo_ghost.media.images import is_image_name

_LABEL_COLUMN = re.compile(rf"({IMAGE_NAME_END})\s+\S.*\.(xml|txt|json)$")


class SplitList(NamedTuple):
    split: str
    path: str
    images: list[str]


def is_trainval(path: str) -> bool:
    return "trainval" in name_words(stem(path))


def voc_root(listing: str) -> str | None:
    folders = Path(listing).parents[:2]
    return next((str(path.parent) for path in folders if path.name.lower() == "imagesets"), None)


def _entries(listing: str) -> list[tuple[int, str]]:
    """PaddleDetection's lists have the label file after the image."""
    lines = read_lines(Path(listing), limits.LARGE_TEXT_BYTES)
    return [(number, _LABEL_COLUMN.sub(r"\1", line)) for number, line in lines]


class ListReader:
    """Finds what lists name among the images of one folder."""

    def __init__(self, folder: str, labels: Labels) -> None:
        self._folder = folder
        self._labels = labels

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """`x/a.jpg` is under `x/a.jpg`, `x/a`, `a.jpg` and `a`."""
        contents = self._labels.reading.inventory.contents(self._folder)
        index = defaultdict(list)
        for image in contents[Kind.IMAGE]:
            parts = image[len(self._folder) :].strip(os.sep).casefold().split(os.sep)
            for ending in ("/".join(parts[first:]) for first in range(len(parts))):
                index[ending].append(image)
                index[ending.rpartition(".")[0]].append(image)
        return index

    def _named(self, name: str, split: str | None) -> list[str]:
        name = re.sub(r"^\./|\.(xml|txt|json)$", "", name.replace("\\", "/"))
        found = self._by_ending.get(name.casefold(), [])
        if not found and not is_image_name(name):
            flat = self._by_ending.get(name.casefold().rpartition("/")[2], [])
            found = [image for image in flat if Path(image).parent.name.lower() in IMAGE_FOLDERS]
        if len(found) < 2:
            return found
        ranks = [self._rank(image, name, split) for image in found]
        best = max(ranks)
        return [image for image, rank in zip(found, ranks, strict=True) if rank == best]

    def _rank(self, image: str, name: str, split: str | None) -> tuple[bool, ...]:
        """Among namesakes, the one in the list's own split is meant, and not a mask or a copy."""
        folders = self._folders(image)
        same_case, in_split = name.rpartition("/")[2] in image, split in map(split_named, folders)
        among_images = not IMAGE_FOLDERS.isdisjoint(folders)
        return same_case, bool(split) and in_split, image in self._labels, among_images

    def _folders(self, image: str) -> list[str]:
        return folder_of(image)[len(self._folder) :].lower().split(os.sep)

    def names_any(self, listing: str) -> bool:
        return any(is_image_name(line) or self._named(line, None) for _, line in _entries(listing))

    def read(self, listing: str) -> list[str]:
        reading = self._labels.reading
        lines = _entries(listing)
        paths = [line for _, line in lines if is_image_name(os.path.basename(line))]
        located = locate_listed(paths, [folder_of(listing), self._folder])
        split = split_named(stem(listing))
        images: dict[str, None] = {}
        for number, line in lines:
            found = [image] if (image := located.get(line)) else self._named(line, split)
            if len(found) == 1:
                images[found[0]] = None
            elif found:
                cause = f"{line!r} could be {found[0]} or {found[1]}; write more of its path"
                reading.fail(listing, f"line {number}: {cause}", "fatal")
            else:
                cause = f"line {number}: no image {line[:300]!r} in {self._folder}"
                is_path = line in located and not voc_root(listing)
                reading.fail(listing, cause, "fatal" if is_path else "skipped")
        if lines and not images:
            reading.fail(listing, f"names none of the images in {self._folder}", "fatal")
        return list(images)


def _is_for_another_task(path: str, all_lists: Sequence[str]) -> bool:
    """VOC has lists for each class in `Main`, and for other challenges beside it."""
    if not voc_root(path):
        return False
    if Path(path).parent.name in ("Segmentation", "Layout", "Action"):
        main = os.path.join(folder_of(folder_of(path)), "Main")
        return any(is_within(other, main) for other in all_lists)
    if is_only_split(stem(path)):
        return False
    with open(path, "rb") as file:
        return re.fullmatch(rb"\S.*\s(-?1|0)\s*", file.readline(4096)) is not None


def _refuse_rivals(lists: Sequence[SplitList]) -> None:
    """Lists of one split may add to each other, as two years do, or repeat each other."""
    for first, second in combinations(lists, 2):
        ours, theirs = set(first.images), set(second.images)
        shorter, longer = sorted((stem(first.path), stem(second.path)), key=len)
        if ours != theirs and (ours & theirs or longer.startswith(shorter)):
            raise InputError(
                f"{first.path} and {second.path} give different images for {first.split}; "
                "name the right one in a YAML file, and give that as --data"
            )


def read_split_lists(paths: Sequence[str], folder: str, labels: Labels) -> list[SplitList]:
    """The lists that speak for one folder."""
    inventory, reader = labels.reading.inventory, ListReader(folder, labels)
    splits: dict[str, str] = {}
    for path in paths:
        split = split_named(stem(path))
        if not sniff(path):
            inventory.ignored[path] = "empty"
        elif stem(path) == "default":
            inventory.ignored[path] = "CVAT's list of all images"
        elif _is_for_another_task(path, paths):
            inventory.ignored[path] = "lists for other tasks"
        elif split and (is_only_split(stem(path)) or reader.names_any(path)):
            splits[path] = split
    refuse_vague(dict(splits))
    has_train = any(split == "train" and not is_trainval(path) for path, split in splits.items())
    for path in list(filter(is_trainval, splits)) if has_train else ():
        inventory.ignored[path] = "train has its own list"
        del splits[path]
    lists = [SplitList(split, path, reader.read(path)) for path, split in splits.items()]
    for split in set(splits.values()):
        _refuse_rivals([found for found in lists if found.split == split])
    inventory.used.update(splits)
    in_val = {image for found in lists if found.split == "val" for image in found.images}
    distinct: dict[tuple[str, frozenset[str]], SplitList] = {}
    for split, path, images in lists:
        kept = [image for image in images if image not in in_val] if is_trainval(path) else images
        distinct.setdefault((split, frozenset(kept)), SplitList(split, path, kept))
    return [found for found in distinct.values() if found.images]

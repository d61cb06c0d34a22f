"""The files of a data set, listed once, and what became of each."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from yolo_ghost.data.file_kinds import Contents, Kind, classify, folder_key, folder_of, is_within
from yolo_ghost.data.samples import Problem

# Where the commands write by default.
OUTPUT_FOLDER = "runs"
_VOC_MASKS = re.compile("Segmentation(Class|Object).*")
_WHY_UNUSED = {
    Kind.IMAGE: "no label file or list names this image",
    Kind.LABEL_FILE: "no image in use takes its labels from it",
    Kind.COLLECTION: "it is in none of the splits",
    Kind.IMAGE_LIST: "this list gives none of the splits",
    Kind.CLASS_LIST: "the classes come from elsewhere",
    Kind.DESCRIPTION: "another file describes the data set",
    Kind.UNKNOWN: "it is in no format that can be read",
}


class Listing(NamedTuple):
    files: list[str]
    folders: list[str]


def absolute(path: Path) -> str:
    return str(path.resolve() if ".." in path.parts else path.absolute())


class Inventory:
    """Paths are absolute, and are strings because a data set may have a million."""

    def __init__(self) -> None:
        self.used: set[str] = set()
        # Files and folders that belong beside a data set and are no part of it, with the reason.
        self.ignored: dict[str, str] = {}
        self._reasons: dict[str, str] = {}
        self._audited: dict[str, None] = {}
        self._listings: dict[str, Listing] = {}
        self._contents: dict[str, Contents] = {}

    def listing(self, folder: str) -> Listing:
        """What is directly in a folder, and not hidden."""
        if folder not in self._listings:
            found = Listing([], [])
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.name.startswith((".", "__MACOSX")) and entry.name != "lost+found":
                        (found.folders if entry.is_dir() else found.files).append(entry.path)
            self._listings[folder] = Listing(sorted(found.files), sorted(found.folders))
        return self._listings[folder]

    def _walk(self, folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        """Links to folders are followed, unless they lead in a circle."""
        files, folders = self.listing(folder)
        yield from files
        above |= {os.path.realpath(folder)}
        for inner in folders:
            name, real = os.path.basename(inner), os.path.realpath(inner)
            if name == OUTPUT_FOLDER:
                self.ignored[inner] = "outputs"
            elif _VOC_MASKS.fullmatch(name):
                self.ignored[inner] = "segmentation masks"
            elif not any(is_within(visited, real) for visited in above):
                yield from self._walk(inner, above)

    def _label_folders(self, folder: str) -> list[str]:
        """For a folder of images, its twins outside: `labels/train` for `images/train`."""
        for above in map(str, (Path(folder), *Path(folder).parents)):
            parent = folder_of(above)
            if re.search(r"(?i)(^|_)(jpeg)?(images?|imgs?)(_|$)", os.path.basename(above)):
                siblings = (path for path in self.listing(parent).folders if path != above)
                twins = (path for path in siblings if folder_key(path) == folder_key(above))
                return [
                    path for twin in twins if os.path.isdir(path := twin + folder[len(above) :])
                ]
        return []

    def contents(self, folder: str) -> Contents:
        """Everything below a folder, and the labels that its images have outside it."""
        if folder not in self._contents:
            outside = (path for twin in self._label_folders(folder) for path in self._walk(twin))
            labels = [path for path in outside if path.lower().endswith((".txt", ".xml", ".json"))]
            self._contents[folder] = classify([*self._walk(folder), *labels])
        return self._contents[folder]

    def audit(self, folder: str) -> Contents:
        """The contents of a folder in which every file has to be accounted for."""
        self._audited[folder] = None
        return self.contents(folder)

    def audited(self, kind: Kind) -> list[str]:
        paths = (path for folder in self._audited for path in self.contents(folder)[kind])
        return list(dict.fromkeys(paths))

    def leave(self, paths: Iterable[str], reason: str) -> None:
        """Say why these are not used. It is reported only for those that nothing else uses."""
        for path in paths:
            self._reasons.setdefault(path, reason)

    def unused(self, kinds: Collection[Kind]) -> list[Problem]:
        problems = []
        for kind in kinds:
            for path in self.audited(kind):
                if path not in self.used and self.ignored.keys().isdisjoint(
                    (path, folder_of(path))
                ):
                    reason = self._reasons.get(path, _WHY_UNUSED[kind])
                    problems.append(Problem(path, f"not used: {reason}"))
        return problems


def without(contents: Contents, folders: Collection[str]) -> Contents:
    rest: Contents = defaultdict(list)
    for kind, paths in contents.items():
        rest[kind] = [path for path in paths if not any(is_within(path, f) for f in folders)]
    return rest


def ancestors(folder: str, top: str) -> list[str]:
    """The folder and those above it, as far as `top`."""
    above = map(str, Path(folder).parents)
    return [folder, *(parent for parent in above if is_within(parent, top))]


class Scopes:
    """The folder that a list or description speaks for: the nearest one around it with images."""

    def __init__(self, images: Iterable[str], top: str) -> None:
        self._top = top
        folders = set(map(folder_of, images))
        self._with_images = {above for folder in folders for above in ancestors(folder, top)}

    def of(self, file: str) -> str:
        around = ancestors(folder_of(file), self._top)
        return next((folder for folder in around if folder in self._with_images), self._top)

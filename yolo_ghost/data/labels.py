"""Where the labels of each image are, whatever their format."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_lines
from yolo_ghost.data.class_lists import find_class_list
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import IMAGE_FOLDERS, Contents, Kind, folder_of, is_within, suffix
from yolo_ghost.data.formats.coco import read_coco
from yolo_ghost.data.formats.cvat import read_cvat
from yolo_ghost.data.formats.labelme import labelme_sample, load_labelme
from yolo_ghost.data.formats.lines import read_annotation_lines
from yolo_ghost.data.formats.voc import load_voc, voc_sample
from yolo_ghost.data.formats.yolo import yolo_sample
from yolo_ghost.data.pairing import in_twin_folders, pair_labels
from yolo_ghost.data.samples import Part, Sample, split_named

# The format, what loads a file, and what makes a sample of its content.
_OF_ONE_IMAGE: dict[str, tuple[str, Callable[[Path], Any], Callable[..., Sample]]] = {
    ".txt": ("yolo", read_lines, yolo_sample),
    ".xml": ("voc", load_voc, voc_sample),
    ".json": ("labelme", load_labelme, labelme_sample),
}
_OF_MANY_IMAGES = {
    ".txt": ("lines", read_annotation_lines),
    ".xml": ("cvat", read_cvat),
    ".json": ("coco", read_coco),
}


def _root(folder: str, top: str) -> str:
    """`pets` for `pets/images/train` and `pets/train/images`."""
    above, name = os.path.split(folder)
    is_part = split_named(name) or name.lower() in IMAGE_FOLDERS
    return _root(above, top) if is_part and is_within(above, top) else folder


class Labels:
    def __init__(self, reading: ReadContext, image_folder: str | None = None) -> None:
        self.reading = reading
        self.files: dict[str, list[str]] = {}
        self.collected: dict[str, list[Sample]] = defaultdict(list)
        self._image_folder = image_folder
        self._searched: set[str] = set()

    def __contains__(self, image: str) -> bool:
        return image in self.files or image in self.collected

    def in_chosen_format(self, paths: Iterable[str], kind: Kind) -> list[str]:
        formats = _OF_ONE_IMAGE if kind is Kind.LABEL_FILE else _OF_MANY_IMAGES
        chosen = []
        for path in paths:
            if self.reading.reads(formats[suffix(path)][0]):
                chosen.append(path)
            else:
                self.reading.inventory.ignored[path] = "not the chosen label_format"
        return chosen

    def contents(self, folder: str) -> Contents:
        """A split with no labels of its own takes those that it has in the whole data set."""
        inventory = self.reading.inventory
        own, root = inventory.contents(folder), _root(folder, self.reading.top)
        if own[Kind.LABEL_FILE] or own[Kind.COLLECTION] or root == folder:
            return own
        whole = inventory.contents(root)
        candidates = self.in_chosen_format(whole[Kind.LABEL_FILE], Kind.LABEL_FILE)
        pairs = pair_labels(whole[Kind.IMAGE], candidates)
        files = [path for image in own[Kind.IMAGE] for path in pairs.get(image, ())]
        return own | {Kind.LABEL_FILE: files, Kind.CLASS_LIST: whole[Kind.CLASS_LIST]}

    def add_files(self, contents: Contents, collections: Sequence[str] = ()) -> None:
        """Pair the images with their label files, and find the class list for those."""
        images = contents[Kind.IMAGE]
        pairs = pair_labels(
            images, self.in_chosen_format(contents[Kind.LABEL_FILE], Kind.LABEL_FILE)
        )
        if not collections and self.reading.reads("labelme"):
            # An image whose JSON cannot be read is no background.
            unread = [path for path in contents[Kind.UNKNOWN] if suffix(path) == ".json"]
            pairs = (in_twin_folders(images, unread) if unread else {}) | pairs
        self.files |= pairs
        owners: dict[str, str] = {}
        for image, (path, *_) in pairs.items():
            if owners.setdefault(path, image) != image:
                self.reading.note(path, f"gives its labels to both {owners[path]} and {image}")
        self._searched.update(map(folder_of, images))
        sources = [*collections, *(path for paths in pairs.values() for path in paths)]
        numbered = any(suffix(path) == ".txt" for path in sources)
        find_class_list(map(folder_of, sources), contents[Kind.CLASS_LIST], numbered, self.reading)

    def read_collection(self, path: str) -> list[Sample]:
        reading = self.reading
        read = _OF_MANY_IMAGES[suffix(path)][1]
        samples = reading.rename_boxes(read(Path(path), self._image_folder, reading))
        reading.unread_collections.discard(path)
        reading.inventory.used.update([path], (sample.image for sample in samples))
        return samples

    def add_collection(self, path: str) -> list[str]:
        """Read it now, and return its images."""
        samples = self.read_collection(path)
        for sample in samples:
            self.collected[sample.image].append(sample)
        return list(dict.fromkeys(sample.image for sample in samples))

    def collection_part(self, split: str, path: str) -> Part:
        self.reading.inventory.used.add(path)
        self.reading.unread_collections.add(path)
        return Part(split, path, partial(self.read_collection, path))

    def part(self, split: str, origin: str, images: Sequence[str]) -> Part:
        inventory = self.reading.inventory
        for folder in sorted({folder_of(image) for image in images if image not in self}):
            if folder not in self._searched:
                self.add_files(self.contents(folder))
        inventory.used.update([origin], images)
        inventory.used.update(path for image in images for path in self.files.get(image, ()))
        return Part(split, origin, partial(self._read, images))

    def _read_file(self, image: str, labels: Path) -> list[Sample]:
        _, load, to_sample = _OF_ONE_IMAGE[suffix(labels.name)]
        try:
            content = load(labels)
        except InputError as error:
            self.reading.fail(labels, error, "skipped")
            return []
        return self.reading.rename_boxes([to_sample(image, labels, content, self.reading)])

    def _read(self, images: Iterable[str]) -> list[Sample]:
        samples: list[Sample] = []
        for image in images:
            if image not in self:
                self.reading.note(image, "has no label file, and so is background")
                samples.append(Sample(image, image, "", []))
            samples += self.collected.get(image, ())
            for path in self.files.get(image, ()):
                samples += self._read_file(image, Path(path))
        return samples

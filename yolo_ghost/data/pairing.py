"""Finding the label files of each image, in formats that have one for each."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from yolo_ghost.core.errors import InputError
from yolo_ghost.data.file_kinds import folder_key, folder_of, stem
from yolo_ghost.data.samples import split_named

Pairs = dict[str, list[str]]
# A folder such as `labels_old` is another version of `labels`.
_VERSION = re.compile(r"(?i)^(.*[\\/](?:labels|label|annotations|annotation))[^\\/]*(?=[\\/])")


def _grouped(paths: Iterable[str], key: Callable[[str], Hashable]) -> dict[Hashable, list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups


def in_twin_folders(images: Sequence[str], label_files: Sequence[str]) -> Pairs:
    """A label file has its image's name, with or without the image's suffix."""
    by_name = _grouped(label_files, lambda path: (folder_key(folder_of(path)), stem(path)))
    pairs = {}
    for image in images:
        folder = folder_key(folder_of(image))
        with_suffix = by_name.get((folder, image.rpartition(os.sep)[2]))
        if found := with_suffix or by_name.get((folder, stem(image))):
            pairs[image] = found
    return pairs


def _folder_and_name(path: str) -> Hashable:
    return folder_key(folder_of(path))[-1].casefold(), _name(path)


def _name(path: str) -> Hashable:
    return stem(path).casefold()


def pair_labels(images: Sequence[str], label_files: Sequence[str]) -> Pairs:
    """An image may get several, which are then compared."""
    pairs = in_twin_folders(images, label_files)
    taken = {path for paths in pairs.values() for path in paths}
    settled = {folder_key(folder_of(image)) for image in pairs}

    def may_pair(image: str, labels: str) -> bool:
        """`labels/cam2/1.txt` is not for `images/cam1/1.jpg`, whose folder has its own twin."""
        ours, theirs = folder_key(folder_of(image)), folder_key(folder_of(labels))
        if ours[: len(theirs)] == theirs or _folder_and_name(image) == _folder_and_name(labels):
            return True
        splits = {split_named(ours[-1]), split_named(theirs[-1])} - {None}
        return ours not in settled and theirs not in settled and len(splits) < 2

    # In folders of unusual names, a name that only one image has still pairs.
    for key in (_folder_and_name, _name):
        spare = _grouped((path for path in label_files if path not in taken), key)
        lonely = _grouped((image for image in images if image not in pairs), key) if spare else {}
        for name, namesakes in lonely.items():
            for labels in spare.get(name, ()):
                owners = [image for image in namesakes if may_pair(image, labels)]
                if len(owners) > 1:
                    raise InputError(
                        f"{labels}: could hold the labels of {owners[0]} or of {owners[1]}; "
                        "put it beside its image, or in a `labels` folder beside `images`"
                    )
                if owners:
                    pairs.setdefault(owners[0], []).append(labels)
                    taken.add(labels)
    versions = {_VERSION.sub(r"\1", path): path for path in label_files if path not in taken}
    for image, found in in_twin_folders(list(pairs), list(versions)).items() if versions else ():
        pairs[image] = [*pairs[image], *(versions[path] for path in found)]
    return pairs

"""Reading a folder that no file describes: its lists, label files and folders give the splits."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.data.copied_folders import find_copies
from yolo_ghost.data.file_kinds import IMAGE_FOLDERS, Contents, Kind, folder_of, is_within, stem
from yolo_ghost.data.inventory import Scopes, ancestors
from yolo_ghost.data.labels import Labels
from yolo_ghost.data.samples import SPLITS, Part, is_only_split, split_named
from yolo_ghost.data.split_folders import (
    Placed,
    SplitFolders,
    refuse_vague,
    unclear_split,
    unwrapped,
)
from yolo_ghost.data.split_lists import SplitList, is_trainval, read_split_lists
from yolo_ghost.media.images import is_image_name
from yolo_ghost.media.signature import is_signed

_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_WITHHELD = re.compile(r"(test|unlabeled)201\d$")
_OUTPUT_MARKS = ("last.safetensors", "mistakes.csv")
ListsByScope = dict[str, list[SplitList]]


class Folder:
    """With `split`, the user has said what the folder is, and no name in it counts."""

    def __init__(
        self, top: str, contents: Contents, labels: Labels, split: str | None = None
    ) -> None:
        self._top = top
        self._contents = contents
        self._labels = labels
        self._split = split
        self._inventory = labels.reading.inventory
        files = [*contents[Kind.COLLECTION], *contents[Kind.IMAGE_LIST]]
        folders = set(map(folder_of, [*files, *contents[Kind.IMAGE], *contents[Kind.LABEL_FILE]]))
        self._unwrapped = unwrapped(top, folders, files)
        self._named: dict[str, bool] = {}

    def parts(self) -> list[Part]:
        parts = self._parts()
        if not self._split:
            self._refuse_unread_splits(parts)
        return parts

    def _parts(self) -> list[Part]:
        collections = self._collections()
        self._labels.add_files(self._contents, collections)
        places = self._place_collections(collections)
        lists = [] if self._split else self._contents[Kind.IMAGE_LIST]
        named = {path: split for path, split in places.items() if split}
        if named and named == places and not lists and not self._labels.files:
            # Nothing has to be compared, so a file of hundreds of megabytes may stay unread.
            self._set_aside_outputs(self._contents[Kind.IMAGE])
            return [self._labels.collection_part(split, path) for path, split in named.items()]
        members = {path: self._labels.add_collection(path) for path in collections}
        self._refuse_unnamed(places, members)
        images = self._usable_images(bool(collections))
        by_lists = self._read_lists(lists)
        parts = [self._labels.part(*found) for group in by_lists.values() for found in group]
        listed = {i for group in by_lists.values() for found in group for i in found.images}
        placed = set(listed)
        for path, split in named.items():
            if rest := [image for image in members[path] if image not in listed]:
                parts.append(self._labels.part(split, path, rest))
                placed.update(rest)
        for origin, inside in self._subsets(placed).items():
            parts.append(self._labels.part(*origin, inside))
            placed.update(inside)
        if not collections:
            self._refuse_contradiction(by_lists)
        if rest := [image for image in images if image not in placed]:
            parts += self._by_folder(rest, set(map(self._home, images)), by_lists)
        return parts

    def _refuse_unread_splits(self, parts: list[Part]) -> None:
        """Without `val.csv`, the images that it sets aside would be trained on."""
        missing = {"val", "test"} - {part.split for part in parts} if parts else ()
        for path in self._contents[Kind.UNKNOWN]:
            if is_only_split(stem(path)) and (split := split_named(stem(path))) in missing:
                raise InputError(
                    f"{path}: is named like the {split} split, and is in no format that can be "
                    f"read; list its images in a {split}.txt, or move it away"
                )

    def _home(self, image: str) -> str:
        """The folder whose name gives its split. Some data sets split only their labels."""
        folder = folder_of(image)
        labels = folder_of(self._labels.files.get(image, [image])[0])
        return labels if self._names_split(labels) and not self._names_split(folder) else folder

    def _names_split(self, folder: str) -> bool:
        if folder not in self._named:
            top = self._unwrapped
            below = folder[len(top) :] if is_within(folder, top) else ""
            self._named[folder] = any(map(split_named, below.split(os.sep)))
        return self._named[folder]

    def _collections(self) -> list[str]:
        found = self._labels.in_chosen_format(self._contents[Kind.COLLECTION], Kind.COLLECTION)
        others = [path for path in found if os.path.basename(path).startswith(_OTHER_COCO_TASKS)]
        if len(others) == len(found):
            others = [path for path in others if "person_keypoints_" not in path]
        self._inventory.ignored |= dict.fromkeys(others, "COCO's other tasks")
        if any("image_info_" in path for path in others):
            folders = set(map(folder_of, self._contents[Kind.IMAGE]))
            withheld = (path for path in sorted(folders) if _WITHHELD.search(path))
            self._inventory.ignored |= dict.fromkeys(withheld, "COCO publishes no labels for them")
        return [path for path in found if path not in others]

    def _place_collections(self, paths: Sequence[str]) -> dict[str, str | None]:
        if self._split or not paths:
            return dict.fromkeys(paths, self._split)
        by_name = {path: split_named(stem(path)) for path in paths}
        refuse_vague(by_name)
        folders = SplitFolders(self._unwrapped, map(folder_of, paths))
        for path in paths:
            if is_trainval(path):
                by_name[path] = None
            elif not by_name[path] and (placed := folders.place(folder_of(path))):
                by_name[path] = placed.split
        return by_name

    def _subsets(self, placed: set[str]) -> dict[Placed, list[str]]:
        """CVAT's projects name the split of each image."""
        groups = defaultdict(list)
        for image, (sample, *_) in self._labels.collected.items():
            if sample.subset and image not in placed and (split := split_named(sample.subset)):
                groups[Placed(split, sample.label_file)].append(image)
        return groups

    def _refuse_unnamed(self, places: dict[str, str | None], members: dict[str, list[str]]) -> None:
        """A file beside `train.json` is the whole that it was cut from, or another split."""
        in_train = {i for path, split in places.items() if split == "train" for i in members[path]}
        homes = {folder_of(path) for path, split in places.items() if split == "train"}
        for path, split in places.items():
            if not split and folder_of(path) in homes and in_train.isdisjoint(members[path]):
                raise unclear_split([path], "part of train or, lying beside it, another split")

    def _set_aside_outputs(self, images: Sequence[str]) -> None:
        """Charts and sheets lie in folders of their own."""
        for folder in set(map(folder_of, images)) - {self._top}:
            files = self._inventory.listing(folder).files
            around = ancestors(folder, self._top)[:-1]
            marks = (os.path.join(above, mark) for above in around for mark in _OUTPUT_MARKS)
            if all(stem(file) in SPLITS for file in files) or any(map(os.path.exists, marks)):
                self._inventory.ignored |= dict.fromkeys(set(files).intersection(images), "outputs")

    def _usable_images(self, has_collections: bool) -> list[str]:
        """An image without labels is background only where it lies among the data."""
        labels, images = self._labels, self._contents[Kind.IMAGE]
        labelled_folders = set(map(folder_of, labels.files))
        bare = [image for image in images if image not in labels]
        apart = [image for image in bare if folder_of(image) not in labelled_folders]
        self._set_aside_outputs(apart)
        self._inventory.ignored |= {image: "outputs" for image in bare if is_signed(Path(image))}
        if has_collections:
            left = apart
        elif any(map(self._is_for_images, labelled_folders)):
            left = [image for image in apart if not self._is_for_images(folder_of(image))]
            self._inventory.leave(left, "it has no label file, and lies apart from the images")
        else:
            left = []
        stems = set(map(stem, labels.files))
        namesakes = (image for image in apart if stem(image) in stems)
        copies = [i for i in namesakes if not is_only_split(os.path.basename(folder_of(i)))]
        self._inventory.leave(copies, "it has a labelled image's name, as a mask or a drawing has")
        left_out = {*left, *copies, *self._inventory.ignored}
        return [i for i in dict.fromkeys([*labels.collected, *images]) if i not in left_out]

    def _is_for_images(self, folder: str) -> bool:
        names = folder[len(self._top) :].lower().split(os.sep)
        return self._names_split(folder) or not IMAGE_FOLDERS.isdisjoint(names)

    def _read_lists(self, paths: Sequence[str]) -> ListsByScope:
        """By the folder that they speak for."""
        scopes = Scopes(self._contents[Kind.IMAGE] if paths else (), self._top)
        by_scope = defaultdict(list)
        for path in paths:
            by_scope[scopes.of(path)].append(path)
        read = {top: read_split_lists(group, top, self._labels) for top, group in by_scope.items()}
        return {scope: lists for scope, lists in read.items() if lists}

    def _refuse_contradiction(self, by_lists: ListsByScope) -> None:
        for scope, lists in by_lists.items():
            for found in (found for found in lists if found.split == "train"):
                for folder in set(map(folder_of, found.images)):
                    names = folder[len(scope) :].split(os.sep) if is_within(folder, scope) else []
                    if {split_named(name) for name in names} - {None} in ({"val"}, {"test"}):
                        readings = f"held out, as its name says, or train, as {found.path} says"
                        raise unclear_split([folder], readings)

    def _by_folder(
        self, images: list[str], folders: set[str], by_lists: ListsByScope
    ) -> list[Part]:
        if self._split:
            return [self._labels.part(self._split, self._top, images)]
        names = SplitFolders(self._unwrapped, folders)
        by_folder = defaultdict(list)
        for image in self._without_sources(images, names):
            by_folder[self._home(image)].append(image)
        listed_splits = {folder: self._listed_splits(folder, by_lists) for folder in by_folder}
        labelled = {f for f, inside in by_folder.items() if any(i in self._labels for i in inside)}
        groups: dict[Placed, list[str]] = defaultdict(list)
        unplaced = []
        for folder, inside in by_folder.items():
            named = names.place(folder)
            placed = named or Placed("train", self._origin(inside[0]))
            lists = listed_splits[folder]
            if placed.split in lists or (lists and folder not in labelled):
                reason = f"it is in none of the split lists, such as {next(iter(lists.values()))}"
                self._leave(inside, reason)
                continue
            groups[placed] += inside
            if not named and folder in labelled:
                unplaced.append(folder)
        names.refuse_unplaced(unplaced)
        return [self._labels.part(*placed, inside) for placed, inside in groups.items()]

    def _without_sources(self, images: list[str], names: SplitFolders) -> list[str]:
        """Splits are often copied out of a folder that stays, and that would all be train."""
        homes = {image: self._home(image) for image in images}
        named = set(filter(names.place, dict.fromkeys(homes.values())))
        loose = {image for image in images if homes[image] not in named}
        in_splits = {*images, *filter(is_image_name, self._inventory.used)} - loose
        copies = find_copies(loose, in_splits) if loose else {}
        for copy, original in copies.items():
            self._leave([copy], f"it is in no split, and the same file as {original}")
            if copy in self._labels.files and original not in self._labels:
                self._labels.files[original] = self._labels.files[copy]
        return [image for image in images if image not in copies]

    def _origin(self, image: str) -> str:
        collected = self._labels.collected.get(image)
        return collected[0].label_file if collected else folder_of(image)

    def _listed_splits(self, folder: str, by_lists: ListsByScope) -> dict[str, str]:
        around = ancestors(folder, self._top)
        return {found.split: found.path for scope in around for found in by_lists.get(scope, ())}

    def _leave(self, images: list[str], reason: str) -> None:
        self._inventory.leave(images, reason)
        files = (path for image in images for path in self._labels.files.get(image, ()))
        self._inventory.leave(files, "its image is in none of the splits")


def require_parts(parts: list[Part], folder: str, labels: Labels) -> list[Part]:
    if not parts:
        problems = labels.reading.problems or labels.reading.inventory.unused(list(Kind))
        cause = f"; {problems[0]}" if problems else ""
        raise InputError(f"{folder}: holds no images, COCO JSON or data.yaml to read{cause}")
    return parts

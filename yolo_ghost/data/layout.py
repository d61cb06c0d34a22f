"""From what the user named to the parts of each split."""

import os
from collections import defaultdict
from pathlib import Path

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import read_names
from yolo_ghost.core.text import read_text
from yolo_ghost.data.class_lists import adopt, agree, find_class_list, is_usual, lists_in
from yolo_ghost.data.context import Names, ReadContext
from yolo_ghost.data.description import (
    DESCRIPTION_SUFFIXES,
    Description,
    has_usual_name,
    is_description,
)
from yolo_ghost.data.file_kinds import (
    IMAGE_FOLDERS,
    LIST_SUFFIXES,
    Contents,
    Kind,
    folder_of,
    has_boxes,
    is_within,
    suffix,
)
from yolo_ghost.data.folder import Folder, require_parts
from yolo_ghost.data.inventory import Scopes, absolute, ancestors, without
from yolo_ghost.data.labels import Labels
from yolo_ghost.data.samples import Part, split_named
from yolo_ghost.data.split_lists import ListReader, voc_root


def recognise(path: Path, reading: ReadContext, images: str | None = None) -> list[Part]:
    if path.is_dir():
        return _folder(absolute(path), reading, images)
    if not path.is_file():
        raise InputError(f"{path}: no such folder or file")
    file = absolute(path)
    if suffix(file) in DESCRIPTION_SUFFIXES:
        return _described(Description(Path(file)), folder_of(file), reading)
    split = split_named(path.stem) or split_named(path.parent.name)
    if not split and suffix(file) == ".xml":
        contents: Contents = defaultdict(list, {Kind.COLLECTION: [file]})
        return Folder(folder_of(file), contents, Labels(reading, images)).parts()
    parts = [_file(split or "train", file, reading, images)]
    if split == "train" and suffix(file) == ".txt" and not voc_root(file):
        for other in ("val", "valid", "test"):
            sibling = Path(file).with_name(path.name.replace("train", other))
            if sibling.name != path.name and sibling.is_file():
                parts.append(_file(split_named(other) or other, str(sibling), reading, images))
    return parts


def _file(split: str, path: str, reading: ReadContext, images: str | None) -> Part:
    """A file of labels, or a list of images."""
    labels = Labels(reading, images)
    if suffix(path) in (".json", ".xml"):
        return labels.collection_part(split, path)
    if suffix(path) not in LIST_SUFFIXES:
        raise InputError(
            f"{path}: a data set is a folder, a COCO .json, a CVAT .xml, a .yaml, "
            "a Darknet .data, or a .txt list of images"
        )
    folder = folder_of(path)
    if has_boxes(read_text(Path(path), limits.LARGE_TEXT_BYTES)):
        inner = reading.inventory.listing(folder).folders
        below = [os.path.join(name, "classes.txt") for name in inner]
        known = [*lists_in(folder, reading), *filter(os.path.isfile, below)]
        find_class_list([folder], known, True, reading)
        return labels.collection_part(split, path)
    if root := voc_root(path):
        labels.add_files(reading.inventory.contents(root))
    around = reading.top if is_within(folder, reading.top) else folder
    return labels.part(split, path, ListReader(images or root or around, labels).read(path))


def _folder(top: str, reading: ReadContext, images: str | None) -> list[Part]:
    """Each description reads the folder that it speaks for. The rest is read by its names."""
    contents = reading.inventory.audit(top)
    described = _descriptions(top, contents, reading)
    rest = without(contents, described) if described else contents
    has_rest = not described or bool(rest[Kind.IMAGE] or rest[Kind.COLLECTION])
    joins = len(described) + has_rest > 1
    parts = []
    for scope, description in described.items():
        inner = reading.joined(scope) if joins else reading
        _refuse_other_classes(description, scope, inner)
        parts += _described(description, scope, inner)
    labels = Labels(reading.joined(top) if joins else reading, images)
    is_labelled = rest[Kind.LABEL_FILE] or rest[Kind.COLLECTION]
    if has_rest and (is_labelled or not described):
        parts += Folder(top, rest, labels).parts()
    return require_parts(parts, top, labels)


def _descriptions(top: str, contents: Contents, reading: ReadContext) -> dict[str, Description]:
    """The outermost ones, by the folder that each speaks for."""
    inventory = reading.inventory
    paths = contents[Kind.DESCRIPTION]
    scopes = Scopes(contents[Kind.IMAGE] if paths else (), top)
    by_scope = defaultdict(list)
    for path in paths:
        if not is_description(path):
            inventory.ignored[path] = "settings"
        elif (scope := scopes.of(path)) not in reading.described_folders:
            by_scope[scope].append(path)
    chosen: dict[str, Description] = {}
    for scope, rivals in sorted(by_scope.items()):
        is_inner = not chosen.keys().isdisjoint(ancestors(scope, top))
        if not is_inner and (found := _readable(rivals, scope, reading)):
            chosen[scope] = _agreed(found)
            inventory.used.update(str(description.path) for description in found)
    return chosen


def _readable(paths: list[str], scope: str, reading: ReadContext) -> list[Description]:
    """Beside a good one, or in a folder of its own, a broken one may be for other data."""
    found, errors = [], {}
    for path in paths:
        try:
            description = Description(Path(path))
            description.paths("train")
            found.append(description)
        except InputError as error:
            errors[path] = error
    for path, cause in errors.items():
        gives_splits = any(description.split_keys() for description in found)
        if folder_of(path) == scope and not gives_splits:
            raise cause
        reading.inventory.leave([path], str(cause).removeprefix(f"{path}: "))
    return found


def _agreed(descriptions: list[Description]) -> Description:
    """The fullest one, if the others say nothing else."""
    meanings = {description: description.meaning() for description in descriptions}
    fullest = max(meanings, key=lambda description: len(meanings[description]))
    for other, meaning in meanings.items():
        if topics := [key for key, value in meaning.items() if meanings[fullest].get(key) != value]:
            raise InputError(
                f"{fullest.path} and {other.path} disagree about {' and '.join(topics)}; "
                "give the right one as --data"
            )
    return fullest


def _refuse_other_classes(description: Description, scope: str, reading: ReadContext) -> None:
    contents, names = reading.inventory.contents(scope), description.names()
    numbered = any(suffix(path) == ".txt" for path in contents[Kind.LABEL_FILE])
    if not names or not numbered or reading.given_names or description.paths("roots"):
        return
    for path in filter(is_usual, contents[Kind.CLASS_LIST]):
        if not agree(names, read_names(Path(path))):
            raise InputError(
                f"{description.path} and {path} number the classes differently; "
                "give the first as --data, or the second as --classes"
            )


def _adopt_settings(description: Description, reading: ReadContext) -> None:
    reading.task = description.task() or reading.task
    reading.label_format = description.label_format() or reading.label_format
    if renaming := description.renaming():
        reading.renamings = (renaming, *reading.renamings)
        reading.all_renamings.append(renaming)
    if not reading.given_names and (names := description.names()):
        reading.given_names = names
        reading.declare_list(names, description.names_file() or description.path)


def _described(description: Description, scope: str, reading: ReadContext) -> list[Part]:
    path, inventory = description.path, reading.inventory
    reading.top = scope
    reading.described_folders.add(scope)
    inventory.used.add(str(path))
    _adopt_settings(description, reading)
    images = next(map(str, description.paths("images")), None)
    roots = description.paths("roots")
    parts = [part for root in roots for part in _root(root, description, reading, images)]
    for key, split in description.split_keys().items():
        for target in _targets(description, key, reading):
            parts += _as_split(split, str(target), description, reading, images)
    if not parts:
        return _folder(scope, reading, images)
    if roots:
        return parts
    # Older Roboflow exports have a test folder that their data.yaml does not mention.
    unlisted = os.path.join(scope, "test", "images")
    if "test" not in description.values and os.path.isdir(unlisted):
        found = inventory.contents(unlisted)[Kind.IMAGE]
        if found and inventory.used.isdisjoint(found):
            parts += _as_split("test", unlisted, description, reading, images)
    # A YAML of another name often lies among several data sets, or in a home folder.
    if has_usual_name(str(path)) and all(is_within(part.origin, scope) for part in parts):
        inventory.audit(scope)
    inside = (image for image in inventory.audited(Kind.IMAGE) if is_within(image, scope))
    inventory.leave(inside, f"it is in none of the splits that {path.name} names")
    return parts


def _targets(description: Description, key: str, reading: ReadContext) -> list[Path]:
    try:
        return description.paths(key)
    except InputError as error:
        # Roboflow names these folders even where it exports none.
        if key != "test" and description.values[key] != "../valid/images":
            raise
        cause = str(error).removeprefix(f"{description.path}: ")
        reading.note(description.path, f"{cause}, so there is no {key} split")
        return []


def _refuse_description(target: str, description: Description) -> None:
    if suffix(target) in DESCRIPTION_SUFFIXES and os.path.isfile(target):
        cause = f"names another YAML file, {target}; name its folder instead"
        raise InputError(f"{description.path}: {cause}")


def _root(
    root: Path, description: Description, reading: ReadContext, images: str | None
) -> list[Part]:
    """It numbers its classes by its own list, where it has one."""
    _refuse_description(str(root), description)
    inner = reading.joined(str(root if root.is_dir() else root.parent))

    def outer_names() -> Names | None:
        beside = reading.joined(reading.top)
        if not beside.names:
            adopt(lists_in(beside.top, beside), beside)
        return beside.names

    inner.given_names, inner.outer_names = None, outer_names
    return recognise(root, inner, images)


def _as_split(
    split: str, target: str, description: Description, reading: ReadContext, images: str | None
) -> list[Part]:
    _refuse_description(target, description)
    if os.path.isfile(target):
        return [_file(split, target, reading, images)]
    name = os.path.basename(target)
    if split_named(name) or name.lower() in IMAGE_FOLDERS:
        labels = Labels(reading, images)
        reading.inventory.audit(target)
        parts = Folder(target, labels.contents(target), labels, split).parts()
        if split == "test" and not parts:
            reading.note(target, "holds no images, so there is no test split")
            return []
        return require_parts(parts, target, labels)
    parts = _folder(target, reading, images)
    present = dict.fromkeys(part.split for part in parts)
    if len(present) == 1:
        return [part._replace(split=split) for part in parts]
    if split not in present:
        cause = f"{target} has no {split} split, only {' and '.join(present)}"
        raise InputError(f"{description.path}: {cause}")
    for part in (part for part in parts if part.split != split):
        reading.inventory.ignored[part.origin] = f"{description.path.name} takes another split"
    return [part for part in parts if part.split == split]

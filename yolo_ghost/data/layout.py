"""Recognising a data set from its files. Each split is read only when it is asked for."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

from yolo_ghost.data.coco import is_coco, read_coco
from yolo_ghost.data.description import Description
from yolo_ghost.data.lines import has_boxes, read_listing
from yolo_ghost.data.pairing import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    Pairing,
    label_files_near,
)
from yolo_ghost.data.samples import Reading, Sample, split_named
from yolo_ghost.errors import InputError
from yolo_ghost.media.images import find_images
from yolo_ghost.names import read_names
from yolo_ghost.text import read_lines, read_yaml

Loader = Callable[[], list[Sample]]
Layout = dict[str, list[Loader]]


def recognise(path: Path, reading: Reading, images: Path | None = None) -> Layout:
    if path.is_dir():
        return _folder(path, reading, images)
    if not path.is_file():
        raise InputError(f"{path}: no such folder or file")
    if path.suffix.lower() in (".yaml", ".yml"):
        return _described(path, reading)
    split = split_named(path.stem) or split_named(path.parent.name) or "train"
    if path.suffix.lower() == ".json":
        return {split: [partial(read_coco, path, images, reading)]}
    if path.suffix.lower() != ".txt":
        raise InputError(
            f"{path}: a data set is a folder, a COCO .json, a .yaml, or a .txt list of images"
        )
    if path.absolute().parent.parent.name == "ImageSets":
        return {split: [partial(_voc_set, path.absolute().parents[2], path, None, reading)]}
    _find_class_list(path.parent, reading)
    layout: Layout = {split: [partial(_listed, path, reading)]}
    for other in ("val", "test") if split == "train" else ():
        sibling = path.with_name(path.name.replace("train", other))
        if sibling != path and sibling.is_file():
            layout[other] = [partial(_listed, sibling, reading)]
    return layout


def _joined(layouts: list[Layout]) -> Layout:
    joined: Layout = defaultdict(list)
    for layout in layouts:
        for split, loaders in layout.items():
            joined[split] += loaders
    return dict(joined)


def _shallow(folder: Path, *patterns: str) -> list[Path]:
    return [
        path
        for pattern in patterns
        for path in sorted(folder.glob(pattern))
        if not path.name.startswith(".")
    ]


def _find_class_list(folder: Path, reading: Reading) -> None:
    if reading.names is None:
        found = _shallow(
            folder, "classes.txt", "*.names", "*_classes.txt", "*/classes.txt", "*/*/classes.txt"
        )
        reading.names = read_names(found[0]) if found else None


def _folder(folder: Path, reading: Reading, images: Path | None, described: bool = False) -> Layout:
    if not described:
        for path in _shallow(folder, "data.y*ml", "*.yaml", "*.yml"):
            if read_yaml(path).keys() & {"names", "roots", "train"}:
                return _described(path, reading)
    _find_class_list(folder, reading)
    if voc_roots := _shallow(folder, "ImageSets/Main") or _shallow(
        folder, "*/ImageSets/Main", "*/*/ImageSets/Main"
    ):
        layout = _joined([_voc_sets(sets, reading) for sets in voc_roots])
        if layout:
            return layout
    if found := [path for path in _shallow(folder, "*.json", "*/*.json") if is_coco(path)]:
        instances = [path for path in found if path.name.startswith("instances")]
        return _joined([recognise(path, reading, images) for path in instances or found])
    if listings := [
        path for path in _shallow(folder, "*.txt") if split_named(path.stem) and has_boxes(path)
    ]:
        return _joined(
            [{split_named(path.stem) or "": [partial(_listed, path, reading)]} for path in listings]
        )
    inner = _shallow(folder, "*")
    if (
        len(inner) == 1
        and inner[0].is_dir()
        and not inner[0].is_symlink()
        and inner[0].name.lower() not in IMAGE_FOLDERS
        and not split_named(inner[0].name)
    ):
        return _folder(inner[0], reading, images, described)
    return _paired_folder(folder, reading)


def _paired_folder(folder: Path, reading: Reading) -> Layout:
    """Images and label files anywhere below; the folders' names give the splits."""
    folder = folder.resolve() if ".." in folder.parts else folder.absolute()
    images = find_images(folder)
    depth = len(folder.parts)
    images = [
        path for path in images if IMAGE_FOLDERS & {part.lower() for part in path.parts[depth:-1]}
    ] or images
    if not images:
        raise InputError(f"{folder}: holds no images, COCO JSON or data.yaml")
    pairing = Pairing(images, label_files_near([folder]))
    for path in pairing.unused:
        if pairing.suffix == ".xml" or (
            path.parent != folder and LABEL_FOLDERS & {part.lower() for part in path.parts}
        ):
            reading.note(path, "no image has this name, so its labels are not used")
    splits = defaultdict(list)
    for image in images:
        named = filter(None, map(split_named, image.parts[depth:-1]))
        splits[next(named, "train")].append(image)
    return {split: [partial(pairing.read, members, reading)] for split, members in splits.items()}


def _voc_sets(sets: Path, reading: Reading) -> Layout:
    def first(*names: str) -> Path | None:
        return next(
            (
                path
                for name in names
                if (path := sets / f"{name}.txt").is_file() and read_lines(path)
            ),
            None,
        )

    val = first("val", "valid")
    lists = {"train": first("train", "trainval"), "val": val, "test": first("test")}
    return {
        split: [
            partial(
                _voc_set,
                sets.parent.parent,
                path,
                val if path.stem == "trainval" else None,
                reading,
            )
        ]
        for split, path in lists.items()
        if path
    }


def _voc_set(root: Path, listing: Path, without: Path | None, reading: Reading) -> list[Sample]:
    folders = [path for path in root.iterdir() if path.name.lower() in IMAGE_FOLDERS]
    everything = [image for folder in folders for image in find_images(folder)]
    by_name = {name: image for image in everything for name in (image.stem, image.name)}
    left_out = {name for _, name in read_lines(without)} if without else set()
    images: dict[Path, None] = {}
    for number, line in read_lines(listing):
        name = PurePosixPath(line.replace("\\", "/")).name
        if name not in by_name:
            reading.fail(
                listing, f"line {number}: no image {name!r} in {root / 'JPEGImages'}", "skipped"
            )
        elif line not in left_out:
            images[by_name[name]] = None
    return Pairing(list(images), label_files_near(folders)).read(images, reading)


def _listed(listing: Path, reading: Reading) -> list[Sample]:
    samples = read_listing(listing, reading)
    images = [Path(sample.image) for sample in samples]
    if has_boxes(listing):
        reading.formats.add("lines")
        return samples
    return Pairing(images, label_files_near(image.parent for image in images)).read(images, reading)


def _described(path: Path, reading: Reading) -> Layout:
    description = Description(path)
    reading.names = reading.names or description.names()
    reading.keypoints = "kpt_shape" in description.values
    _find_class_list(path.parent, reading)
    images = next(iter(description.paths("images")), None)

    def layout_of(target: Path) -> Layout:
        if target.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path}: names another YAML file, {target}; name its folders instead")
        return (
            _folder(target, reading, images, described=True)
            if target.is_dir()
            else recognise(target, reading, images)
        )

    def as_split(split: str, target: Path) -> Layout:
        inner = layout_of(target)
        return {
            split: inner[split]
            if split in inner and target.is_dir()
            else next(iter(inner.values()))
        }

    layouts = [layout_of(root) for root in description.paths("roots")]
    for key in ("train", "val", "valid", "validation"):
        layouts += [as_split(split_named(key) or key, target) for target in description.paths(key)]
    try:
        tests = description.paths("test")
    except InputError as error:
        reading.note(path, str(error).removeprefix(f"{path}: "))
        tests = []
    if not layouts and not tests:
        return _folder(path.parent, reading, images, described=True)
    # Roboflow exports a test folder that its data.yaml does not mention.
    unlisted = path.parent / "test" / "images"
    if "test" not in description.values and unlisted.is_dir() and find_images(unlisted):
        tests = [unlisted]
    return _joined(layouts + [as_split("test", target) for target in tests])

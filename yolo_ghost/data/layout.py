"""Recognising a data set from its files. Each split is read only when it is asked for."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.names import read_names
from yolo_ghost.core.text import read_lines, read_yaml
from yolo_ghost.data.description import DataYaml
from yolo_ghost.data.formats.coco import is_coco, read_coco
from yolo_ghost.data.formats.lines import has_boxes, is_listing, read_listing
from yolo_ghost.data.pairing import IMAGE_FOLDERS, LabelPairing, label_files_near
from yolo_ghost.data.samples import SPLIT_WORDS, ReadContext, Sample, split_named
from yolo_ghost.media.images import find_images

Loader = Callable[[], list[Sample]]
Layout = dict[str, list[Loader]]
# Where the commands write by default. Drawings in it are not data.
OUTPUT_FOLDER = "runs"


def recognise(path: Path, reading: ReadContext, images: Path | None = None) -> Layout:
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


def _find_class_list(folder: Path, reading: ReadContext) -> None:
    if reading.names is not None:
        return
    found = _shallow(folder, "classes.txt") or _shallow(folder, "*.names", "*_classes.txt")[:1]
    lists = {
        read_names(path): path
        for path in found or _shallow(folder, "*/classes.txt", "*/*/classes.txt")
    }
    # labelImg's lists grow as classes are met, so one may be the start of another.
    longest = reading.names = max(lists, key=len, default=None)
    for names, path in lists.items():
        if longest and names != longest[: len(names)]:
            raise InputError(
                f"{path}: numbers the classes differently from {lists[longest]}; "
                "join the folders with `roots` in a YAML file"
            )


def _folder(folder: Path, reading: ReadContext, images: Path | None) -> Layout:
    for path in _shallow(folder, "data.y*ml", "*.yaml", "*.yml"):
        if path.resolve() not in reading.descriptions and read_yaml(path).keys() & {
            "names",
            "roots",
            "train",
        }:
            return _described(path, reading)
    _find_class_list(folder, reading)
    voc_roots = next(
        filter(None, (_shallow(folder, "*/" * depth + "ImageSets/Main") for depth in range(4))), []
    )
    if layout := _joined([_voc_sets(sets, reading) for sets in voc_roots]):
        return layout
    if found := [path for path in _shallow(folder, "*.json", "*/*.json") if is_coco(path)]:
        instances = [path for path in found if path.name.startswith("instances")]
        return _joined([recognise(path, reading, images) for path in instances or found])
    listings = [
        path for path in _shallow(folder, "*.txt") if split_named(path.stem) and is_listing(path)
    ]
    if listings:
        return _joined(
            [{split_named(path.stem) or "": [partial(_listed, path, reading)]} for path in listings]
        )
    # An archive often unpacks into a folder of its own.
    inner = [path for path in _shallow(folder, "*") if path.name not in (OUTPUT_FOLDER, "__MACOSX")]
    wrapped = len(inner) == 1 and inner[0].is_dir() and not inner[0].is_symlink()
    if wrapped and inner[0].name.lower() not in IMAGE_FOLDERS and not split_named(inner[0].name):
        return _folder(inner[0], reading, images)
    return _paired_folder(folder, reading)


def _paired_folder(folder: Path, reading: ReadContext) -> Layout:
    """Images and label files anywhere below; the folders' names give the splits."""
    folder = folder.resolve() if ".." in folder.parts else folder.absolute()
    depth = len(folder.parts)
    images = [path for path in find_images(folder) if path.parts[depth] != OUTPUT_FOLDER]
    images = [
        path for path in images if IMAGE_FOLDERS & {part.lower() for part in path.parts[depth:-1]}
    ] or images
    if not images:
        raise InputError(f"{folder}: holds no images, COCO JSON or data.yaml")
    pairing = LabelPairing(images, label_files_near([folder]))
    for path in pairing.unused:
        reading.note(path, "belongs to no one image, so its labels are not used")
    splits = defaultdict(list)
    for image in images:
        named = filter(None, map(split_named, image.parts[depth:-1]))
        splits[next(named, "train")].append(image)
    return {split: [partial(pairing.read, members, reading)] for split, members in splits.items()}


def _voc_sets(sets: Path, reading: ReadContext) -> Layout:
    files = [
        path
        for path in _shallow(sets, "*.txt")
        if path.stem.lower() in SPLIT_WORDS and read_lines(path)
    ]
    # `train` comes last, and so wins over `trainval`.
    lists = {
        SPLIT_WORDS[path.stem.lower()]: path
        for path in sorted(files, key=lambda path: -len(path.stem))
    }
    return {
        split: [
            partial(
                _voc_set,
                sets.parent.parent,
                path,
                lists.get("val") if path.stem.lower() == "trainval" else None,
                reading,
            )
        ]
        for split, path in lists.items()
    }


def _voc_set(root: Path, listing: Path, without: Path | None, reading: ReadContext) -> list[Sample]:
    folders = [path for path in root.iterdir() if path.name.lower() in IMAGE_FOLDERS]
    inside = {
        image.relative_to(folder).as_posix(): image
        for folder in folders
        for image in find_images(folder)
    }
    by_name = {name: image for image in inside.values() for name in (image.stem, image.name)}
    by_name |= {name.rpartition(".")[0]: image for name, image in inside.items()} | inside
    left_out = {name for _, name in read_lines(without)} if without else set()
    images: dict[Path, None] = {}
    for number, line in read_lines(listing):
        name = line.replace("\\", "/")
        image = by_name.get(name) or by_name.get(name.rpartition("/")[2])
        if image is None:
            reading.fail(
                listing, f"line {number}: no image {name!r} in {root / 'JPEGImages'}", "skipped"
            )
        elif line not in left_out:
            images[image] = None
    return LabelPairing(list(images), label_files_near(folders)).read(images, reading)


def _listed(listing: Path, reading: ReadContext) -> list[Sample]:
    samples = read_listing(listing, reading)
    images = [Path(sample.image) for sample in samples]
    if has_boxes(listing):
        reading.formats.add("lines")
        return samples
    return LabelPairing(images, label_files_near(image.parent for image in images)).read(
        images, reading
    )


def _described(path: Path, reading: ReadContext) -> Layout:
    description = DataYaml(path)
    reading.descriptions.add(path.resolve())
    reading.names = reading.names or description.names()
    reading.keypoints = "kpt_shape" in description.values
    images = next(iter(description.paths("images")), None)

    def layout_of(target: Path, part: ReadContext) -> Layout:
        if target.suffix.lower() in (".yaml", ".yml"):
            raise InputError(f"{path}: names another YAML file, {target}; name its folder instead")
        return recognise(target, part, images)

    def as_split(split: str, target: Path) -> Layout:
        inner = layout_of(target, reading)
        is_one_split = split_named(target.name) or target.name.lower() in IMAGE_FOLDERS
        if target.is_file():
            return {split: next(iter(inner.values()))}
        if is_one_split or len(inner) == 1:
            return {split: [loader for loaders in inner.values() for loader in loaders]}
        if split not in inner:
            raise InputError(f"{path}: {target} has no {split} split, only {' and '.join(inner)}")
        return {split: inner[split]}

    # Each root numbers its classes by its own list, where it has one.
    roots = {root: replace(reading, names=None) for root in description.paths("roots")}
    layouts = [layout_of(root, part) for root, part in roots.items()]
    if roots and not reading.names:
        reading.names = (
            tuple(dict.fromkeys(name for part in roots.values() for name in part.names or ()))
            or None
        )
    _find_class_list(path.parent, reading)
    for part in roots.values():
        part.names = part.names or reading.names
    for key in ("train", "val", "valid", "validation", "test"):
        try:
            layouts += [as_split(SPLIT_WORDS[key], target) for target in description.paths(key)]
        except InputError as error:
            # Roboflow names these folders even where it exports none.
            if key != "test" and description.values.get(key) != "../valid/images":
                raise
            reading.note(
                path, f"{str(error).removeprefix(f'{path}: ')}, so there is no {key} split"
            )
    if not layouts:
        return _folder(path.parent, reading, images)
    # Older Roboflow exports have a test folder that their data.yaml does not mention.
    unlisted = path.parent / "test" / "images"
    if "test" not in description.values and not roots and find_images(unlisted):
        layouts.append(as_split("test", unlisted))
    return _joined(layouts)

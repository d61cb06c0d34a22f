"""COCO JSON annotation files."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Identifier
from yolo_ghost.core.text import parse_json, read_text
from yolo_ghost.data.paths import locate
from yolo_ghost.data.samples import Box, ReadContext, Sample, split_named


def _without_masks(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a real file, and dropping each as it is parsed saves gigabytes."""
    entry.pop("segmentation", None)
    return entry


def load_json(path: Path) -> Any:
    return parse_json(read_text(path, limits.LARGE_TEXT_BYTES), path, object_hook=_without_masks)


@contextmanager
def well_formed(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path}: not COCO {what}: an entry lacks {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}: not COCO {what}: {error}") from None


def is_coco(path: Path) -> bool:
    """By its keys, without parsing what may be hundreds of megabytes."""
    with path.open("rb") as file:
        ends = file.read(2**16)
        file.seek(max(0, path.stat().st_size - 2**16))
        ends = (ends + file.read(2**16)).replace(b"\0", b"")
    return re.search(rb'"(images|annotations)"\s*:\s*\[|"file_name"', ends) is not None


def id_key(identifier: Any) -> str:
    """Files mix 7, 7.0 and "7" for one id."""
    return str(
        int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier
    )


def _identifier(value: Any) -> Identifier:
    return value if isinstance(value, str) else int(value)


def _image_folders(path: Path) -> list[Path]:
    here = path.absolute().parent
    names = [path.stem.rpartition("_")[2], path.stem, split_named(path.stem) or "", ""]
    roots = [here, here.parent] if "annot" in here.name.lower() or here.name == "labels" else [here]
    folders = [
        root / inner / name
        for name in names
        for root in roots
        for inner in ("", "images", "JPEGImages", "data")
    ]
    return [folder for folder in dict.fromkeys([*folders, here.parent]) if folder.is_dir()]


def _category_names(content: Any, path: Path, reading: ReadContext) -> dict[str, str]:
    used = {id_key(annotation["category_id"]) for annotation in content["annotations"]}
    categories = sorted(
        content["categories"], key=lambda c: (len(id_key(c["id"])), id_key(c["id"]))
    )
    if len({id_key(category["id"]) for category in categories}) < len(categories):
        raise InputError(f"{path}: two categories have the same id")
    names = {
        id_key(category["id"]): str(category["name"]).strip(" \t\r\n\0") for category in categories
    }
    for category in categories:
        if category["name"] is None or not names[id_key(category["id"])]:
            raise InputError(f"{path}: category {category['id']!r} has no name")
    in_use = Counter(name for key, name in names.items() if key in used)
    for category in categories:
        key = id_key(category["id"])
        if key in used and in_use[names[key]] > 1:
            reading.note(
                path, f"several categories are named {names[key]!r}; each gets its id added"
            )
            names[key] += f" ({key})"
        # Roboflow adds an unused parent category, often with the name of a real one.
        if key in used or names[key] not in in_use:
            reading.category_ids.setdefault(names[key], _identifier(category["id"]))
    return names


def read_coco(path: Path, images: Path | None, reading: ReadContext) -> list[Sample]:
    content = load_json(path)
    if not isinstance(content, dict):
        raise InputError(
            f"{path}: not COCO annotations: expected an object with images, annotations and "
            "categories"
        )
    reading.formats.add("coco")
    folders = list(
        map(
            str,
            [
                images,
                *(
                    inner
                    for inner in sorted(images.glob("*/"))
                    if split_named(inner.name) in (None, split_named(path.stem))
                ),
            ]
            if images
            else _image_folders(path),
        )
    )
    file = str(path)
    with well_formed(path, "annotations"):
        content.setdefault("annotations", [])
        names = _category_names(content, path, reading)
        samples: dict[str, Sample] = {}
        for entry in content["images"]:
            image = str(entry.get("file_name") or entry["id"])
            if reading.needs_images and (image := locate(image, folders) or "") == "":
                reading.fail(
                    path, f"no image {entry.get('file_name')!r} in {' or '.join(folders)}", "fatal"
                )
            size = (
                (float(entry["width"]), float(entry["height"]))
                if entry.get("width") and entry.get("height")
                else None
            )
            if id_key(entry["id"]) in samples:
                raise InputError(f"{path}: two images have the id {entry['id']!r}")
            samples[id_key(entry["id"])] = Sample(image, file, [], _identifier(entry["id"]), size)
        for place, entry in enumerate(content["annotations"], 1):
            sample, name = (
                samples.get(id_key(entry["image_id"])),
                names.get(id_key(entry["category_id"])),
            )
            if name is None:
                reading.fail(
                    path,
                    f"annotation {place}: category {entry['category_id']!r} is not among the "
                    "categories",
                    "fatal",
                )
            elif sample is None:
                reading.drop(path, place, f"no image has the id {entry['image_id']!r}")
            else:
                try:
                    x, y, width, height = map(float, entry["bbox"])
                    area = float(entry.get("area") or 0)
                except (KeyError, TypeError, ValueError):
                    reading.drop(path, place, "its bbox is not four numbers")
                    continue
                crowd = entry.get("iscrowd") in (1, "1")
                sample.boxes.append(
                    Box(
                        name,
                        x,
                        y,
                        x + width,
                        y + height,
                        place,
                        False,
                        crowd,
                        area if 0 < area < math.inf else None,
                    )
                )
    return [sample for sample in samples.values() if sample.image]

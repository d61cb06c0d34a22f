"""COCO JSON annotation files."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from yolo_ghost.core import limits
from yolo_ghost.core.boxes import to_xywh
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Identifier, Record
from yolo_ghost.core.text import parse_json, read_text
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.formats.shapes import ROTATED, rotated
from yolo_ghost.data.paths import image_folders, locate_all
from yolo_ghost.data.samples import Box, Sample

IMAGE_FOLDER = "images/train"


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


def id_key(identifier: Any) -> str:
    """Files mix 7, 7.0 and "7" for one id."""
    return str(
        int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier
    )


def _identifier(value: Any) -> Identifier:
    return value if isinstance(value, str) else int(value)


def _category_names(content: Any, path: Path, reading: ReadContext) -> dict[str, str]:
    used = {id_key(annotation["category_id"]) for annotation in content["annotations"]}
    by_key = {id_key(category["id"]): category for category in content["categories"]}
    if len(by_key) < len(content["categories"]):
        raise InputError(f"{path}: two categories have the same id")
    names = {}
    for key in sorted(by_key, key=lambda key: (len(key), key)):
        names[key] = str(by_key[key]["name"]).strip(" \t\r\n\0")
        if by_key[key]["name"] is None or not names[key]:
            raise InputError(f"{path}: category {by_key[key]['id']!r} has no name")
    in_use = Counter(name for key, name in names.items() if key in used)
    for key, name in names.items():
        if key in used and in_use[name] > 1:
            reading.note(path, f"several categories are named {name!r}; each gets its id added")
            names[key] += f" ({key})"
        # Roboflow adds an unused parent category, often with the name of a real one.
        if key in used or name not in in_use:
            reading.declare(names[key], path, _identifier(by_key[key]["id"]))
    return names


def _samples(
    entries: Any, path: Path, images: str | None, reading: ReadContext
) -> dict[str, Sample]:
    """By id. One whose image is needed and missing has an empty path."""
    folders = image_folders(path, images, reading.inventory)
    names = [str(entry.get("file_name") or entry["id"]) for entry in entries]
    located = locate_all(names, folders)
    samples: dict[str, Sample] = {}
    for name, entry in zip(names, entries, strict=True):
        image = located[name] or ("" if reading.needs_images else str(path.parent / name))
        if not image:
            reading.fail(path, f"no image {name!r} in {' or '.join(folders)}", "fatal")
        if id_key(entry["id"]) in samples:
            raise InputError(f"{path}: two images have the id {entry['id']!r}")
        sample = Sample(image, str(path), "coco", [], _identifier(entry["id"]))
        if entry.get("width") and entry.get("height"):
            sample.declared_size = float(entry["width"]), float(entry["height"])
        samples[id_key(entry["id"])] = sample
    return samples


def _add_box(entry: Any, name: str, place: int, sample: Sample, reading: ReadContext) -> None:
    # CVAT keeps a box's turn among its attributes.
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else entry
    try:
        x, y, width, height = map(float, entry["bbox"])
        area = float(entry.get("area") or 0)
        degrees = float(attributes.get("rotation") or 0)
    except KeyError, TypeError, ValueError:
        reading.drop(sample.label_file, place, "its bbox is not four numbers")
        return
    corners = x, y, x + width, y + height
    if degrees % 180:
        reading.note_at(sample.label_file, place, ROTATED)
        corners = rotated(corners, degrees)
    crowd = entry.get("iscrowd") in (1, "1")
    known_area = area if 0 < area < math.inf else None
    sample.boxes.append(Box(name, *corners, place, False, crowd, known_area))


def read_coco(path: Path, images: str | None, reading: ReadContext) -> list[Sample]:
    content = load_json(path)
    if not isinstance(content, dict):
        expected = "an object with images, annotations and categories"
        raise InputError(f"{path}: not COCO annotations: expected {expected}")
    with well_formed(path, "annotations"):
        content.setdefault("annotations", [])
        names = _category_names(content, path, reading)
        samples = _samples(content["images"], path, images, reading)
        for place, entry in enumerate(content["annotations"], 1):
            sample = samples.get(id_key(entry["image_id"]))
            name = names.get(id_key(entry["category_id"]))
            if name is None:
                cause = f"category {entry['category_id']!r} is not among the categories"
                reading.fail(path, f"annotation {place}: {cause}", "fatal")
            elif sample is None:
                reading.drop(path, place, f"no image has the id {entry['image_id']!r}")
            else:
                _add_box(entry, name, place, sample, reading)
    return [sample for sample in samples.values() if sample.image]


def coco_files(records: Sequence[Record], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Ids count from 1, since tools take 0 for none."""
    images, annotations = [], list[dict[str, Any]]()
    for record in records:
        size = {"width": record.width, "height": record.height}
        images.append({"id": record.id, "file_name": record.path, **size})
        boxes = to_xywh(record.annotations.xyxy.astype(float)).round(2).tolist()
        for label, box in zip(record.annotations.labels.tolist(), boxes, strict=True):
            ids = {"id": len(annotations) + 1, "image_id": record.id, "category_id": label + 1}
            shape = {"bbox": box, "area": round(box[2] * box[3], 2), "segmentation": []}
            annotations.append(ids | shape | {"iscrowd": 0})
    categories = [{"id": id, "name": name, "supercategory": ""} for id, name in enumerate(names, 1)]
    content = {
        "info": {"description": "Model-labelled by yolo-ghost"},
        "licenses": [],
        "categories": categories,
        "images": images,
        "annotations": annotations,
    }
    yield "annotations/instances_train.json", json.dumps(content)

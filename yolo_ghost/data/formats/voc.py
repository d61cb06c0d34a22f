"""PASCAL VOC XML files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lxml import etree
from lxml.builder import E

from yolo_ghost.core.structures import Record
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import stem
from yolo_ghost.data.formats.safe_xml import read_xml
from yolo_ghost.data.formats.shapes import ROTATED, Corners, centred, rotated
from yolo_ghost.data.samples import Box, Sample

IMAGE_FOLDER = "JPEGImages"
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _number(element: Any, path: str, default: str = "") -> float:
    """Some tools write a decimal comma, and no coordinate has a thousands separator."""
    return float((element.findtext(path) or default).replace(",", "."))


def _corners(item: Any) -> tuple[Corners, bool]:
    """The 1-based corners, and whether they enclose a rotated box."""
    if item.find("robndbox/cx") is not None:
        # roLabelImg gives the centre, the size and radians.
        box = centred(*(_number(item, f"robndbox/{tag}") for tag in ("cx", "cy", "w", "h")))
        degrees = math.degrees(_number(item, "robndbox/angle"))
    else:
        x1, y1, x2, y2 = (_number(item, f"bndbox/{corner}") for corner in CORNERS)
        places = "attributes/attribute[name='rotation']/value", "rotation", "bndbox/rotation"
        degrees = sum(_number(item, place, "0") for place in places)
        if not degrees % 180:
            return (x1, y1, x2, y2), False
        box = x1 - 1, y1 - 1, x2, y2
    x1, y1, x2, y2 = rotated(box, degrees)
    return (x1 + 1, y1 + 1, x2, y2), bool(degrees % 180)


def load_voc(labels: Path) -> Any:
    return read_xml(labels, "annotation", "a VOC annotation")


def voc_sample(image: str, labels: Path, root: Any, reading: ReadContext) -> Sample:
    sample = Sample(image, str(labels), "voc", [], units="one-based")
    with suppress(ValueError):
        sample.declared_size = _number(root, "size/width"), _number(root, "size/height")
    # Whatever holds a box is an object, however it is wrapped, unless it is a part of one.
    holders = (box.getparent() for box in root.iter("bndbox") if box.getparent().tag != "part")
    for item in dict.fromkeys([*root.iter("object"), *holders]):
        line = item.sourceline
        try:
            corners, is_rotated = _corners(item)
        except ValueError:
            reading.drop(labels, line, f"<bndbox> needs a number in each of {', '.join(CORNERS)}")
            continue
        if not (name := item.findtext("name", "").strip()):
            reading.drop(labels, line, "the object has no <name>")
            continue
        if is_rotated:
            reading.note_at(labels, line, ROTATED)
        for further in item.findall("bndbox")[1:]:
            reading.drop(labels, further.sourceline, "its object has a <bndbox> already")
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "1.0", "true")
        sample.boxes.append(Box(name, *corners, line, difficult))
    return sample


def _pixel_span(start: float, end: float) -> tuple[int, int]:
    """The first and last pixel, from 1. They differ, or readers take the box for empty."""
    last = max(round(end), 2)
    return min(math.floor(start) + 1, last - 1), last


def _annotation(record: Record, names: Sequence[str]) -> str:
    size = E.size(E.width(str(record.width)), E.height(str(record.height)), E.depth("3"))
    source = E.source(E.annotation("Model-labelled by yolo-ghost"))
    root = E.annotation(E.folder(IMAGE_FOLDER), E.filename(record.path), source, size)
    boxes = record.annotations
    for label, (x1, y1, x2, y2) in zip(boxes.labels, boxes.xyxy.tolist(), strict=True):
        (left, right), (top, bottom) = _pixel_span(x1, x2), _pixel_span(y1, y2)
        box = E.bndbox(*map(E, CORNERS, map(str, (left, top, right, bottom)), strict=True))
        root.append(E.object(E.name(names[label]), E.truncated("0"), E.difficult("0"), box))
    return etree.tostring(root, encoding="unicode", pretty_print=True)


def fits_label_map(name: str) -> bool:
    """CVAT's `labelmap.txt` has fields between colons, and comments."""
    return name.isprintable() and ":" not in name and not name.startswith("#")


def voc_files(records: Sequence[Record], names: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield "classes.txt", "".join(f"{name}\n" for name in names)
    yield "labelmap.txt", "".join(f"{name}:::\n" for name in names)
    yield "ImageSets/Main/train.txt", "".join(f"{stem(record.path)}\n" for record in records)
    for record in records:
        yield f"Annotations/{stem(record.path)}.xml", _annotation(record, names)

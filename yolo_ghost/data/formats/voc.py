"""PASCAL VOC XML files."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo_ghost.core.errors import InputError
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.formats.safe_xml import read_xml
from yolo_ghost.data.formats.shapes import ROTATED, Corners, centred, rotated
from yolo_ghost.data.samples import Box, Sample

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


def read_voc(image: str, labels: Path, reading: ReadContext) -> Sample | None:
    try:
        root = read_xml(labels, "annotation", "a VOC annotation")
    except InputError as error:
        reading.fail(labels, error, "skipped")
        return None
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

"""LabelMe's JSON files, one for each image."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import parse_json, read_text
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.formats.shapes import Corners, centred, enclosing
from yolo_ghost.data.samples import Box, Sample

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def _corners(shape: dict[str, Any], kind: str) -> Corners:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if kind == "circle":
        centre, on_edge = points
        diameter = 2 * math.dist(centre, on_edge)
        return centred(*centre, diameter, diameter)
    return enclosing([coordinate for point in points for coordinate in point])


def load_labelme(labels: Path) -> dict[str, Any]:
    # The file may hold a copy of its image.
    content = parse_json(read_text(labels, limits.LARGE_TEXT_BYTES), labels)
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        raise InputError(f"{labels}: not LabelMe JSON: it has no list of shapes")
    return content


def labelme_sample(image: str, labels: Path, content: Any, reading: ReadContext) -> Sample:
    sample = Sample(image, str(labels), "labelme", [])
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        sample.declared_size = float(content["imageWidth"]), float(content["imageHeight"])
    # Polygons with one label and group are the pieces of one object.
    groups: dict[tuple[str, str], int] = {}
    for place, shape in enumerate(content["shapes"], 1):
        try:
            kind, name = shape.get("shape_type") or "polygon", shape["label"].strip()
            corners = _corners(shape, kind)
        except AttributeError, KeyError, TypeError, ValueError, OverflowError:
            reading.drop(labels, place, "a shape needs a label and pairs of numbers")
            continue
        if kind in _WITHOUT_AREA or name in ("", "__ignore__", "_background_"):
            reading.note_at(labels, place, f"the {kind} {name!r} is no object, and is not used")
            continue
        if kind != "rectangle":
            reading.note_at(labels, place, f"a {kind} is read as its enclosing box")
        row = len(sample.boxes)
        if kind != "rectangle" and shape.get("group_id") is not None:
            row = groups.setdefault((name, str(shape["group_id"])), row)
        if row < len(sample.boxes):
            sample.boxes[row] = Box(name, *enclosing([*sample.boxes[row][1:5], *corners]), place)
        else:
            sample.boxes.append(Box(name, *corners, place))
    return sample

"""PASCAL VOC XML files."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from lxml import etree

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_bytes
from yolo_ghost.data.samples import Box, ReadContext, Sample

CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _number(element: Any, path: str) -> float:
    """Some tools write a decimal comma, and no coordinate has a thousands separator."""
    return float(element.findtext(path, "").replace(",", "."))


def read_voc(image: Path, labels: Path, reading: ReadContext) -> Sample | None:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
    try:
        content = read_bytes(labels).lstrip()
        root = etree.fromstring(content or b"<annotation/>", parser)
        if next(root.iter(etree.Entity), None) is not None:
            raise InputError("uses XML entities, which are not expanded")
        if root.tag != "annotation":
            raise InputError(f"not a VOC annotation: its root is <{root.tag}>, not <annotation>")
    except (InputError, etree.XMLSyntaxError) as error:
        reading.fail(
            labels,
            error if isinstance(error, InputError) else f"not valid XML: {error.msg}",
            "skipped",
        )
        return None
    sample = Sample(str(image), str(labels), [], units="one-based")
    with suppress(ValueError):
        sample.declared_size = _number(root, "size/width"), _number(root, "size/height")
    for item in root.iterfind("object"):
        line: Any = item.sourceline
        try:
            x1, y1, x2, y2 = (_number(item, f"bndbox/{corner}") for corner in CORNERS)
        except ValueError:
            reading.drop(labels, line, f"<bndbox> needs a number in each of {', '.join(CORNERS)}")
            continue
        if not (name := item.findtext("name", "").strip()):
            reading.drop(labels, line, "the object has no <name>")
            continue
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "1.0", "true")
        sample.boxes.append(Box(name, x1, y1, x2, y2, line, difficult))
    return sample

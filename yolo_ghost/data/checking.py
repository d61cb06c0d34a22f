"""The one place where labels of any format are checked, repaired and made into records."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_ghost.core.concurrency import forked_map
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.progress import counted
from yolo_ghost.core.structures import Annotations, Record
from yolo_ghost.data.context import ReadContext
from yolo_ghost.data.file_kinds import stem
from yolo_ghost.data.formats.shapes import Corners
from yolo_ghost.data.formats.yolo import LARGEST_FRACTION
from yolo_ghost.data.samples import Box, Sample
from yolo_ghost.media.images import read_header

Header = tuple[int, int, int]
# Rounding puts many boxes this far outside their image, which is not worth a report.
SLACK = 1.0


def _header(image: str | None) -> Header | InputError | None:
    try:
        return read_header(image) if image else None
    except InputError as error:
        return error


def make_records(
    samples: Sequence[Sample], labels: dict[str, int], reading: ReadContext
) -> list[Record]:
    """Where images are not needed, a COCO file's own sizes serve."""
    images = [s.image if reading.needs_images or s.id is None else None for s in samples]
    headers = counted(forked_map(_header, images), "checking", len(images))
    records = []
    for sample, header in zip(samples, headers, strict=True):
        if isinstance(header, InputError):
            reading.fail(sample.image, header, "skipped")
            continue
        size = _size(sample, header, reading)
        _refuse_fractions(sample, size, reading)
        identifier = stem(sample.image) if sample.id is None else sample.id
        truth = _annotations(sample, size, labels, reading)
        records.append(Record(sample.image, identifier, *size[:2], truth))
    return with_unique_ids(records)


def _refuse_fractions(sample: Sample, size: Header, reading: ReadContext) -> None:
    if sample.units == "fractions" or min(size[:2]) <= LARGEST_FRACTION:
        return
    numbers = [number for box in sample.boxes for number in box[1:5]]
    if all(abs(n) <= LARGEST_FRACTION for n in numbers) and any(n % 1 for n in numbers):
        image = os.path.basename(sample.image)
        cause = f"the boxes of {image} are fractions from 0 to 1, and this format takes pixels"
        reading.fail(sample.label_file, cause, "fatal")


def _annotations(
    sample: Sample, size: Header, labels: dict[str, int], reading: ReadContext
) -> Annotations:
    """The repaired boxes, and with them the boxes as labelled if those differ."""
    repaired, labelled = [], []
    for box in sample.boxes:
        corners = _checked(box, sample, size, reading)
        clipped = corners and _clipped(corners, box, sample, size, reading)
        if box.name not in labels:
            continue
        if clipped:
            repaired.append(_row(box, clipped, labels[box.name]))
        # pycocotools counts every box of a COCO file, even one that nothing can match.
        if sample.format == "coco" and math.isfinite(sum(box[1:5])):
            labelled.append(_row(box, in_pixels(box[1:5], sample, size), labels[box.name]))
        elif corners and clipped:
            labelled.append(_row(box, corners, labels[box.name]))
    return _table(repaired, None if labelled == repaired else _table(labelled, None))


def _row(box: Box, corners: Corners, label: int) -> tuple[float, ...]:
    x1, y1, x2, y2 = corners
    return x1, y1, x2, y2, box.area or abs((x2 - x1) * (y2 - y1)), label, box.difficult, box.crowd


def _table(rows: list[tuple[float, ...]], unrepaired: Annotations | None) -> Annotations:
    table = np.array(rows, float).reshape(-1, 8)
    labels, difficult, crowd = table[:, 5].astype(int), table[:, 6] > 0, table[:, 7] > 0
    return Annotations(table[:, :4], labels, difficult, crowd, table[:, 4], unrepaired)


def with_unique_ids(records: list[Record]) -> list[Record]:
    """Images of different folders, roots or splits may share an id; their paths then serve."""
    if len({record.id for record in records}) == len(records):
        return records
    root = os.path.commonpath([os.path.dirname(os.path.abspath(record.path)) for record in records])
    return [replace(record, id=os.path.relpath(record.path, root)) for record in records]


def labelled_size(sample: Sample) -> Header:
    """For an image that is not opened. A side that the labels do not give has no bound."""
    declared = sample.declared_size or (0, 0)
    width, height = (math.ceil(side) if 0 < side < 2**31 else 2**31 for side in declared)
    return width, height, 1


def _size(sample: Sample, header: Header | None, reading: ReadContext) -> Header:
    """The upright size, and the EXIF turn that the labels still need."""
    declared = sample.declared_size
    if header is None:
        return labelled_size(sample)
    width, height, turn = header
    if not declared or declared == (width, height):
        return width, height, 1
    reaches = ((max(box.x1, box.x2), max(box.y1, box.y2)) for box in sample.boxes)
    inside = all(x <= height + SLACK and y <= width + SLACK for x, y in reaches)
    if turn >= 5 and declared == (height, width) and inside:
        change = "the boxes were drawn before the photo's EXIF rotation, and are turned with it"
        reading.note(sample.label_file, change)
        return width, height, turn
    given = f"gives the size {declared[0]:g} x {declared[1]:g}"
    real = f"{os.path.basename(sample.image)} is {width} x {height}"
    reading.note(sample.label_file, f"{given}, but {real}, which is used")
    return width, height, 1


def in_pixels(corners: Corners, sample: Sample, size: Header) -> Corners:
    """0-based, in the upright image."""
    (x1, y1, x2, y2), (width, height, turn) = corners, size
    if sample.units == "one-based":
        x1, y1 = x1 - 1, y1 - 1
    elif sample.units == "fractions":
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    if turn == 1:
        return x1, y1, x2, y2
    left, right = (width - y2, width - y1) if turn in (6, 7) else (y1, y2)
    top, bottom = (height - x2, height - x1) if turn >= 7 else (x1, x2)
    return left, top, right, bottom


def _checked(box: Box, sample: Sample, size: Header, reading: ReadContext) -> Corners | None:
    x1, y1, x2, y2 = box[1:5]
    if not math.isfinite(x1 + y1 + x2 + y2):
        reading.drop(sample.label_file, box.place, "a number is not finite")
        return None
    if x1 == x2 or y1 == y2:
        reading.drop(sample.label_file, box.place, "it has no area")
        return None
    if x1 > x2 or y1 > y2:
        reading.repair(sample.label_file, box.place, "its corners were swapped")
        x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
    return in_pixels((x1, y1, x2, y2), sample, size)


def _clipped(
    corners: Corners, box: Box, sample: Sample, size: Header, reading: ReadContext
) -> Corners | None:
    (x1, y1, x2, y2), (width, height, _) = corners, size
    if x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height:
        return corners
    outside = f"outside the {width} x {height} image"
    if x1 >= width or y1 >= height or x2 <= 0 or y2 <= 0:
        reading.drop(sample.label_file, box.place, f"it lies {outside}")
        return None
    if max(-x1, -y1, x2 - width, y2 - height) > SLACK:
        reading.repair(sample.label_file, box.place, f"it was partly {outside}")
    return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)

"""The one place where labels of any format are checked, repaired and made into records."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_ghost.core.concurrency import forked_map
from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.names import checked_names, spelling_key
from yolo_ghost.core.progress import counted
from yolo_ghost.core.structures import Annotations, Record
from yolo_ghost.data.samples import Box, ReadContext, Sample
from yolo_ghost.media.images import read_header

Corners = tuple[float, float, float, float]
Header = tuple[int, int, int]
# Rounding puts many boxes this far outside their image, which is not worth a report.
SLACK = 1.0


def settle_classes(
    samples: Sequence[Sample], reading: ReadContext, source: object
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The class list, and the index of each spelling in the labels."""
    used = Counter(box.name for sample in samples for box in sample.boxes)
    names = reading.names or tuple(reading.category_ids)
    if not reading.names and reading.formats != {"coco"}:
        commonest = {spelling_key(name): name for name, _ in reversed(used.most_common())}
        listed = set(map(spelling_key, names))
        names += tuple(sorted(name for key, name in commonest.items() if key not in listed))
    if not names:
        return (), {}
    labels = {name: label for label, name in enumerate(checked_names(names, source))}
    by_key = {spelling_key(name): label for name, label in labels.items()}
    strange = used.keys() - labels.keys()
    for sample in samples if strange else ():
        for name in sorted(strange.intersection(box.name for box in sample.boxes)):
            strange.remove(name)
            if spelling_key(name) in by_key:
                labels[name] = by_key[spelling_key(name)]
                reading.note(
                    sample.label_file,
                    f"the label {name!r} ({used[name]} boxes in all) is read as "
                    f"{names[labels[name]]!r}",
                )
            else:
                reading.fail(
                    sample.label_file,
                    f"the label {name!r} is not in the class list; {suggest(name, names)}",
                    "fatal",
                )
    return names, labels


def _header(image: str | None) -> Header | InputError | None:
    try:
        return read_header(image) if image else None
    except InputError as error:
        return error


def make_records(
    samples: Sequence[Sample], labels: dict[str, int], reading: ReadContext
) -> list[Record]:
    """Where images are not needed, a COCO file's own sizes serve."""
    images = [
        sample.image if reading.needs_images or sample.id is None else None for sample in samples
    ]
    records = []
    for sample, header in zip(
        samples, counted(forked_map(_header, images), "checking", len(images)), strict=True
    ):
        if isinstance(header, InputError):
            reading.fail(sample.image, header, "skipped")
            continue
        width, height, turn = _size(sample, header, reading)
        rows = []
        for box in sample.boxes:
            corners = _repaired(box, sample, width, height, turn, reading)
            if corners and box.name in labels:
                area = box.area or (corners[2] - corners[0]) * (corners[3] - corners[1])
                rows.append((*corners, area, labels[box.name], box.difficult, box.crowd))
        table = np.array(rows, float).reshape(-1, 8)
        truth = Annotations(
            table[:, :4], table[:, 5].astype(int), table[:, 6] > 0, table[:, 7] > 0, table[:, 4]
        )
        identifier = (
            os.path.splitext(os.path.basename(sample.image))[0] if sample.id is None else sample.id
        )
        records.append(Record(sample.image, identifier, width, height, truth))
    return with_unique_ids(records)


def with_unique_ids(records: list[Record]) -> list[Record]:
    """Images of different folders, roots or splits may share an id; their paths then serve."""
    if len({record.id for record in records}) == len(records):
        return records
    root = os.path.commonpath([os.path.dirname(os.path.abspath(record.path)) for record in records])
    return [replace(record, id=os.path.relpath(record.path, root)) for record in records]


def _size(sample: Sample, header: Header | None, reading: ReadContext) -> Header:
    """The upright size, and the EXIF turn that the labels still need."""
    declared = sample.declared_size
    if header is None:
        width, height = (
            math.ceil(side) if 0 < side < 2**31 else 2**31 for side in declared or (0, 0)
        )
        return width, height, 1
    width, height, turn = header
    if declared and declared != (width, height):
        inside = all(
            max(box.x1, box.x2) <= height + SLACK and max(box.y1, box.y2) <= width + SLACK
            for box in sample.boxes
        )
        if turn >= 5 and declared == (height, width) and inside:
            reading.note(
                sample.label_file,
                "the boxes were drawn before the photo's EXIF rotation, and are turned with it",
            )
            return width, height, turn
        reading.note(
            sample.label_file,
            f"gives the size {declared[0]:g} x {declared[1]:g}, but "
            f"{os.path.basename(sample.image)} is {width} x {height}, which is used",
        )
    return width, height, 1


def _repaired(
    box: Box, sample: Sample, width: int, height: int, turn: int, reading: ReadContext
) -> Corners | None:
    _, x1, y1, x2, y2 = box[:5]
    if not math.isfinite(x1 + y1 + x2 + y2) or x1 == x2 or y1 == y2:
        reading.drop(
            sample.label_file,
            box.place,
            "it has no area" if math.isfinite(x1 + y1 + x2 + y2) else "a number is not finite",
        )
        return None
    if x1 > x2 or y1 > y2:
        reading.repair(sample.label_file, box.place, "its corners were swapped")
        x1, y1, x2, y2 = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
    if sample.units == "one-based":
        x1, y1 = x1 - 1, y1 - 1
    elif sample.units == "fractions":
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    if turn > 1:
        x1, x2, y1, y2 = (
            *((width - y2, width - y1) if turn in (6, 7) else (y1, y2)),
            *((height - x2, height - x1) if turn >= 7 else (x1, x2)),
        )
    if x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height:
        return x1, y1, x2, y2
    if x1 >= width or y1 >= height or x2 <= 0 or y2 <= 0:
        reading.drop(sample.label_file, box.place, f"it lies outside the {width} x {height} image")
        return None
    if max(-x1, -y1, x2 - width, y2 - height) > SLACK:
        reading.repair(
            sample.label_file, box.place, f"it was partly outside the {width} x {height} image"
        )
    return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)

"""COCO results files, read and written."""

import io
import json
import logging
import math
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_ghost.core.boxes import Floats, Integers, pairwise_iou, to_xywh
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Detections, Identifier, Record
from yolo_ghost.data.formats.coco import id_key, load_json, well_formed

log = logging.getLogger(__name__)

# The columns of the table of results.
BOX, SCORE, CATEGORY, IMAGE = slice(4), 4, 5, 6
SAMPLED_IMAGES = 500


def read_results(
    path: Path,
    records: Sequence[Record],
    names: tuple[str, ...],
    category_ids: Sequence[Identifier],
) -> list[Detections]:
    """The detections for each record."""
    table, used_ids = _read_table(path, records)
    table = table[np.lexsort((-table[:, SCORE], table[:, IMAGE]))]
    images = np.split(table, np.searchsorted(table[:, IMAGE], np.arange(1, len(records))))
    sample = _surest(records, images)
    _explain_strange_boxes(path, sample)
    labels = _labels(path, used_ids, category_ids, _matches(sample))
    if swapped := int((table[:, 2:4] < 0).any(1).sum()):
        log.warning(
            "%s: %d boxes have a negative width or height; their corners are swapped", path, swapped
        )
    return [
        Detections(_corners(rows), rows[:, SCORE], labels[rows[:, CATEGORY].astype(int)], names)
        for rows in images
    ]


def _read_table(path: Path, records: Sequence[Record]) -> tuple[Floats, list[str]]:
    """A row for each result, and the category ids that the rows' categories are places in."""
    content = load_json(path)
    if not isinstance(content, list):
        raise InputError(f"{path}: not COCO results: expected a list of detections")
    # Other tools write the image 000005 as the number 5.
    places = {id_key(record.id).lstrip("0") or "0": place for place, record in enumerate(records)}
    places |= {id_key(record.id): place for place, record in enumerate(records)}
    numbers = array("d")
    used_ids: dict[str, int] = {}
    with well_formed(path, "results"):
        for entry in content:
            if (place := places.get(id_key(entry["image_id"]))) is None:
                raise InputError(
                    f"{path}: image_id {entry['image_id']!r} is not in this split of the data set"
                )
            x, y, width, height = map(float, entry["bbox"])
            category = used_ids.setdefault(id_key(entry["category_id"]), len(used_ids))
            row = x, y, width, height, float(entry["score"]), category, place
            if not math.isfinite(sum(row)):
                raise ValueError(f"a number in {entry!r:.200} is not finite")
            numbers.extend(row)
    return np.frombuffer(numbers).reshape(-1, 7), list(used_ids)


def _corners(rows: Floats) -> Floats:
    start, end = rows[:, :2], rows[:, :2] + rows[:, 2:4]
    return np.hstack([np.minimum(start, end), np.maximum(start, end)])


Sample = list[tuple[Record, Floats]]


def _surest(records: Sequence[Record], images: Sequence[Floats]) -> Sample:
    """For some of the images, as many of the best results as there are objects."""
    pairs = zip(records, images, strict=True)
    best = [(record, rows[: len(record.annotations)]) for record, rows in pairs]
    return [(record, rows) for record, rows in best if len(rows)][:SAMPLED_IMAGES]


def _matches(sample: Sample) -> list[tuple[int, int]]:
    """For each result that lies on an object of any class, its category and the object's label."""
    matches: list[tuple[int, int]] = []
    for record, rows in sample:
        overlap = pairwise_iou(_corners(rows), record.annotations.xyxy)
        hit = overlap.max(1) > 0.5
        labels = record.annotations.labels[overlap.argmax(1)[hit]]
        matches += zip(rows[hit, CATEGORY].astype(int).tolist(), labels.tolist(), strict=True)
    return matches


def _explain_strange_boxes(path: Path, sample: Sample) -> None:
    """Say so if far more boxes would lie on objects in another convention."""
    conventions = {
        "x1, y1, x2, y2": lambda box, _: to_xywh(box),
        "centre and size": lambda box, _: np.hstack([box[:, :2] - box[:, 2:] / 2, box[:, 2:]]),
        "fractions of the image": lambda box, record: box * ([record.width, record.height] * 2),
    }
    as_given = len(_matches(sample))
    for name, convert in conventions.items():
        converted = [
            (record, np.hstack([convert(rows[:, BOX], record), rows[:, SCORE:]]))
            for record, rows in sample
        ]
        if len(_matches(converted)) > max(2 * as_given, sum(len(rows) for _, rows in sample) / 4):
            log.warning(
                "%s: its boxes seem to be %s, so the scores are too low; COCO's bbox is left, "
                "top, width and height in pixels",
                path,
                name,
            )


def _labels(
    path: Path,
    used_ids: Sequence[str],
    category_ids: Sequence[Identifier],
    matches: Sequence[tuple[int, int]],
) -> Integers:
    """The label of each used id. The objects under the boxes show how classes were numbered."""

    def numbered(ids: Sequence[Identifier]) -> list[int]:
        labels = {id_key(identifier): label for label, identifier in enumerate(ids)}
        return [labels.get(identifier, -1) for identifier in used_ids]

    def agreement(labels: list[int]) -> float:
        return sum(labels[category] == label for category, label in matches) / max(1, len(matches))

    classes, labels, hint = len(category_ids), numbered(category_ids), ""
    for first in (0, 1):
        other = numbered(range(first, first + classes))
        outvoted = -1 in labels or agreement(labels) < agreement(other) / 4
        if -1 not in other and agreement(other) > 0.5 and outvoted:
            cause = f"its category ids count the classes from {first}"
            if list(category_ids) == list(range(classes)):
                log.warning("%s: %s, and are read so", path, cause)
                return np.array(other, int)
            ids = ", ".join(map(str, category_ids[:3]))
            hint = f"it seems that {cause}, where the data set's ids begin {ids}"
    if -1 in labels:
        unknown = f"category_id {used_ids[labels.index(-1)]} is not in this split of the data set"
        raise InputError("; ".join(filter(None, [f"{path}: {unknown}", hint])))
    if hint:
        log.warning("%s: the scores are too low, as %s", path, hint)
    return np.array(labels, int)


def results_json(
    image_ids: Sequence[Identifier], found: Sequence[Detections], category_ids: Sequence[Identifier]
) -> bytes:
    """Encoded an image at a time, as a result takes several times the memory of its text."""
    text = io.BytesIO()
    text.write(b"[")
    for image_id, image in zip(image_ids, found, strict=True):
        # Further digits are only the noise of float32, and a third of the file.
        boxes = to_xywh(image.xyxy.astype(float)).round(4)
        columns = image.labels, boxes, image.scores.astype(float).round(10)
        results = [
            {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}
            for label, box, score in zip(*(column.tolist() for column in columns), strict=True)
        ]
        if results:
            text.write(b", " * (text.tell() > 1) + json.dumps(results)[1:-1].encode())
    text.write(b"]")
    return text.getvalue()

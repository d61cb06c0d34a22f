"""COCO results files, read and written."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolo_ghost.core.boxes import to_xywh
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Detections, Identifier, Record
from yolo_ghost.data.formats.coco import id_key, load_json, well_formed


def read_results(
    path: Path,
    records: Sequence[Record],
    names: tuple[str, ...],
    category_ids: Sequence[Identifier],
) -> list[Detections]:
    """The detections for each record."""
    content = load_json(path)
    if not isinstance(content, list):
        raise InputError(f"{path}: not COCO results: expected a list of detections")
    labels = {id_key(identifier): label for label, identifier in enumerate(category_ids)}
    # Other tools write the image 000005 as the number 5.
    places = {id_key(record.id).lstrip("0") or "0": place for place, record in enumerate(records)}
    places |= {id_key(record.id): place for place, record in enumerate(records)}
    rows = defaultdict(list)
    with well_formed(path, "results"):
        for entry in content:
            for field, known in (("image_id", places), ("category_id", labels)):
                if id_key(entry[field]) not in known:
                    raise InputError(
                        f"{path}: {field} {entry[field]!r} is not in this split of the data set"
                    )
            x, y, width, height = map(float, entry["bbox"])
            row = (
                x,
                y,
                x + width,
                y + height,
                float(entry["score"]),
                labels[id_key(entry["category_id"])],
            )
            if not math.isfinite(sum(row)):
                raise ValueError(f"a number in {entry!r:.200} is not finite")
            rows[places[id_key(entry["image_id"])]].append(row)
    tables = (
        np.array(sorted(rows[place], key=lambda row: -row[4])).reshape(-1, 6)
        for place in range(len(records))
    )
    return [
        Detections(table[:, :4], table[:, 4], table[:, 5].astype(int), names) for table in tables
    ]


def to_results(
    image_ids: Sequence[Identifier], found: Sequence[Detections], category_ids: Sequence[Identifier]
) -> list[dict[str, Any]]:
    return [
        {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "score": score}
        for image_id, detections in zip(image_ids, found, strict=True)
        for label, box, score in zip(
            detections.labels.tolist(),
            to_xywh(detections.xyxy.astype(float)).tolist(),
            detections.scores.tolist(),
            strict=True,
        )
    ]

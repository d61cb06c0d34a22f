"""COCO's twelve numbers, from faster-coco-eval. A test holds them equal to pycocotools'."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from yolo_ghost.core.boxes import Floats, Integers, areas, to_xywh
from yolo_ghost.core.structures import Detections, Record
from yolo_ghost.evaluation.metrics.caps import STANDARD, caps_for
from yolo_ghost.evaluation.metrics.voc import by_label

SIZES = "small", "medium", "large"
# The places of IoU 0.5 and 0.75 among the ten thresholds.
AT_50, AT_75 = 0, 5


class CocoScores(NamedTuple):
    stats: list[float]
    # AP and AP50 by label, for the classes that have objects.
    per_class: dict[int, tuple[float, float]]


def _max_dets(cap: int) -> list[int]:
    return [1, min(10, cap), cap]


def stat_names(cap: int = STANDARD.per_class) -> list[str]:
    precisions = ["AP", "AP50", "AP75", *(f"AP {size}" for size in SIZES)]
    return [*precisions, *(f"AR {limit}" for limit in (*_max_dets(cap), *SIZES))]


def _indexed(images: list[int], columns: Mapping[str, Floats | Integers]) -> Any:
    rows = enumerate(zip(*(column.tolist() for column in columns.values()), strict=True), 1)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 0}],
        "annotations": [
            dict(zip(columns, row, strict=True), id=number, category_id=0) for number, row in rows
        ],
    }
    coco.createIndex()
    return coco


def _class_tables(
    objects: Mapping[str, Any], results: Mapping[str, Any], cap: int
) -> tuple[Floats, Floats]:
    """One class's AP by IoU and size, and its recall by IoU, size and maxDets. -1 is undefined."""
    images = np.union1d(objects["image_id"], results["image_id"]).tolist()
    pair = _indexed(images, objects), _indexed(images, results)
    evaluator = COCOeval_faster(*pair, "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = _max_dets(cap)
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][:, :, 0, :, -1].mean(1), evaluator.eval["recall"][
        :, 0
    ].copy()


def _mean(values: Floats) -> float:
    return float(values[values > -1].mean()) if (values > -1).any() else -1.0


def _twelve_numbers(ap: Floats, recall: Floats) -> list[float]:
    parts = [ap[..., 0], ap[:, AT_50, 0], ap[:, AT_75, 0], *ap.T[1:]]
    parts += [*recall[:, :, 0].T, *recall[..., -1].T[1:]]
    return [_mean(part) for part in parts]


def _owners(images: Sequence[Any]) -> Integers:
    return np.repeat(np.arange(len(images), dtype=np.int32), [len(image) for image in images])


def coco_scores(
    records: Sequence[Record], found: Sequence[Detections], classes: int, cap: int | None = None
) -> CocoScores:
    """`cap` is COCO's maxDets, which by default follows the data.

    The library keeps a table of images by classes, so it is given one class at a time.
    """
    cap = caps_for(records, cap).per_class
    # pycocotools breaks ties between equal scores by the order of the image ids.
    keys = [(isinstance(record.id, str), record.id) for record in records]
    order = sorted(range(len(records)), key=keys.__getitem__)
    truths = [records[row].annotations.as_labelled for row in order]
    found = [found[row] for row in order]
    objects = {
        "image_id": _owners(truths),
        "bbox": to_xywh(np.concatenate([truth.xyxy for truth in truths])),
        # An area of -1 is outside every range, so a difficult object is ignored, yet is no crowd.
        "area": np.concatenate([np.where(truth.difficult, -1, truth.area) for truth in truths]),
        "iscrowd": np.concatenate([truth.crowd for truth in truths]).astype(int),
    }
    owners, xyxy = _owners(found), np.concatenate([image.xyxy for image in found])
    scores = np.concatenate([image.scores for image in found])
    object_rows = by_label(np.concatenate([truth.labels for truth in truths]), classes)
    result_rows = by_label(np.concatenate([image.labels for image in found]), classes)
    ap, recall = np.full((classes, 10, 4), -1.0), np.full((classes, 10, 4, 3), -1.0)
    for label, (rows, chosen) in enumerate(zip(object_rows, result_rows, strict=True)):
        if not len(rows):
            continue
        ranks = np.arange(len(chosen)) - np.searchsorted(owners[chosen], owners[chosen])
        kept = chosen[ranks < cap]
        boxes = xyxy[kept].astype(float)
        results = {"image_id": owners[kept], "score": scores[kept]}
        results |= {"bbox": to_xywh(boxes), "area": areas(boxes)}
        own = {key: column[rows] for key, column in objects.items()}
        ap[label], recall[label] = _class_tables(own, results, cap)
    per_class = {
        label: (float(table[:, 0].mean()), float(table[AT_50, 0]))
        for label, table in enumerate(ap)
        if table[AT_50, 0] >= 0
    }
    return CocoScores(_twelve_numbers(ap, recall), per_class)

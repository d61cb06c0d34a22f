"""COCO's twelve numbers, from faster-coco-eval. A test holds them equal to pycocotools'."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from yolo_ghost.core.boxes import to_xywh
from yolo_ghost.core.structures import Detections, Record
from yolo_ghost.data.formats.coco_results import to_results

STAT_NAMES = (
    "AP",
    "AP50",
    "AP75",
    "AP small",
    "AP medium",
    "AP large",
    "AR 1",
    "AR 10",
    "AR 100",
    "AR small",
    "AR medium",
    "AR large",
)


class CocoScores(NamedTuple):
    stats: list[float]
    # AP and AP50 by label, for the classes that have objects.
    per_class: dict[int, tuple[float, float]]


def _indexed(images: int, classes: int, annotations: list[dict[str, Any]]) -> Any:
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(images)],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def coco_scores(records: Sequence[Record], found: Sequence[Detections], classes: int) -> CocoScores:
    # pycocotools breaks ties between equal scores by the order of the image ids.
    keys = [(isinstance(record.id, str), record.id) for record in records]
    order = sorted(range(len(records)), key=keys.__getitem__)
    objects = []
    for image, truth in enumerate(records[index].annotations for index in order):
        # An area of -1 is outside every range, so a difficult object is ignored, yet is no crowd.
        areas = np.where(truth.difficult, -1, truth.area)
        columns = truth.labels, to_xywh(truth.xyxy), areas, truth.crowd.astype(int)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        objects += [
            {"image_id": image, "category_id": label, "bbox": box, "area": area, "iscrowd": crowd}
            for label, box, area, crowd in rows
        ]
    results = to_results(range(len(order)), [found[index] for index in order], range(classes))
    for result in results:
        result["area"] = result["bbox"][2] * result["bbox"][3]
    ground_truth = _indexed(len(records), classes, objects)
    detections = _indexed(len(records), classes, results)
    evaluator = COCOeval_faster(ground_truth, detections, "bbox", print_function=lambda *_: None)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    precision = evaluator.eval["precision"][..., 0, -1]
    per_class = {
        label: (float(precision[..., label].mean()), float(precision[0, :, label].mean()))
        for label in range(classes)
        if precision[0, 0, label] >= 0
    }
    return CocoScores([float(value) for value in evaluator.stats[:12]], per_class)

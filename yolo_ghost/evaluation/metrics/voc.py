"""The PASCAL VOC protocol: precision and recall at IoU above 0.5, and both of its APs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolo_ghost.core.boxes import Floats, Integers, areas, pairwise_intersection, pairwise_iou
from yolo_ghost.core.structures import Annotations, Detections

IOU = 0.5
WRONG, RIGHT, IGNORED = 0, 1, -1


def same_class_iou(truth: Annotations, found: Detections) -> Floats:
    """Detections by objects. It is 0 for another class, and for a crowd."""
    same_class = found.labels[:, None] == truth.labels
    return pairwise_iou(found.xyxy, truth.xyxy) * (same_class & ~truth.crowd)


def judge(truth: Annotations, found: Detections) -> Integers:
    """RIGHT, WRONG or IGNORED for each detection. A second detection of one object is wrong."""
    outcomes = np.full(len(found), WRONG)
    if not len(truth) or not len(found):
        return outcomes
    overlap = same_class_iou(truth, found)
    best, hit = overlap.argmax(1), overlap.max(1) > IOU
    outcomes[hit & truth.difficult[best]] = IGNORED
    claims = np.flatnonzero(hit & ~truth.difficult[best])
    outcomes[claims[np.unique(best[claims], return_index=True)[1]]] = RIGHT
    if truth.crowd.any():
        # VOC has no crowds; as in COCO, one absorbs the detections that lie mostly within it.
        within = pairwise_intersection(found.xyxy, truth.xyxy) > IOU * areas(found.xyxy)[:, None]
        same_class = found.labels[:, None] == truth.labels
        outcomes[~hit & (within & same_class & truth.crowd).any(1)] = IGNORED
    return outcomes


@dataclass(frozen=True)
class Curve:
    """One class's precision-recall curve: a point for each detection, by falling score."""

    objects: int
    scores: Floats
    precision: Floats
    recall: Floats

    @classmethod
    def of(cls, scores: Floats, outcomes: Integers, objects: int) -> Curve:
        order = np.argsort(-scores, kind="stable")
        order = order[outcomes[order] != IGNORED]
        right = np.cumsum(outcomes[order])
        return cls(objects, scores[order], right / np.arange(1, len(right) + 1), right / objects)

    @property
    def envelope(self) -> Floats:
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def all_point(self) -> float:
        return float((self.envelope * np.diff(self.recall, prepend=0)).sum())

    @property
    def eleven_point(self) -> float:
        return float(self.interpolated(np.arange(11) / 10).mean())

    def interpolated(self, recalls: Floats) -> Floats:
        """The best precision at each of these recalls or beyond."""
        return np.append(self.envelope, 0)[np.searchsorted(self.recall, recalls)]

    def at(self, conf: Floats | float) -> tuple[Floats, Floats]:
        """Precision and recall of the detections that score at least `conf`."""
        count = np.searchsorted(-self.scores, -np.asarray(conf), "right")
        return np.append(0, self.precision)[count], np.append(0, self.recall)[count]


def by_label(labels: Integers, classes: int) -> Sequence[Integers]:
    """For each label below `classes`, the places that have it, in their order."""
    ends = np.cumsum(np.bincount(labels, minlength=classes))
    return np.split(np.argsort(labels, kind="stable"), ends)[:classes]


def curves(truths: Sequence[Annotations], found: Sequence[Detections]) -> dict[int, Curve]:
    """By label, for the classes that have objects."""
    outcomes = np.concatenate([judge(*pair) for pair in zip(truths, found, strict=True)])
    scores = np.concatenate([detections.scores for detections in found])
    labels = np.concatenate([detections.labels for detections in found])
    objects = np.bincount(np.concatenate([truth.labels[truth.counted] for truth in truths]))
    return {
        label: Curve.of(scores[places], outcomes[places], int(objects[label]))
        for label, places in enumerate(by_label(labels, len(objects)))
        if objects[label]
    }


def best_f1(by_class: Sequence[Curve]) -> tuple[float, float]:
    """The confidence threshold at which the mean F1 over classes is highest, and that F1."""
    thresholds = np.arange(1, 100) / 100
    pairs = (curve.at(thresholds) for curve in by_class)
    f1 = np.mean([2 * p * r / np.maximum(p + r, 1e-12) for p, r in pairs], 0)
    best = np.flatnonzero(f1 == f1.max())
    return float(thresholds[best[len(best) // 2]]), float(f1.max())

"""Which classes are taken for which."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from yolo_ghost.core.boxes import pairwise_iou
from yolo_ghost.core.structures import Annotations, Detections
from yolo_ghost.evaluation.metrics.voc import IGNORED, IOU, judge

BACKGROUND = -1


def confusions(
    truths: Sequence[Annotations], found: Sequence[Detections]
) -> Counter[tuple[int, int]]:
    """Counts by true and predicted label. In score order, a detection takes the nearest object."""
    counts: Counter[tuple[int, int]] = Counter()
    for truth, everything in zip(truths, found, strict=True):
        detections = everything[judge(truth, everything) != IGNORED]
        labels = truth.labels[truth.counted]
        free = np.ones(len(labels), bool)
        overlaps = pairwise_iou(detections.xyxy, truth.xyxy[truth.counted])
        for label, overlap in zip(detections.labels.tolist(), overlaps, strict=True):
            if (overlap * free > IOU).any():
                nearest = (overlap * free).argmax()
                free[nearest] = False
                counts[int(labels[nearest]), label] += 1
            else:
                counts[BACKGROUND, label] += 1
        counts.update((label, BACKGROUND) for label in labels[free].tolist())
    return counts

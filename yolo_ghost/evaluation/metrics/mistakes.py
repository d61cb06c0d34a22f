"""Which boxes of each image are missed or false, and how sure the model is of each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yolo_ghost.core.boxes import Flags, Floats
from yolo_ghost.core.structures import Annotations, Detections
from yolo_ghost.evaluation.metrics.voc import IOU, RIGHT, WRONG, Curve, judge, same_class_iou


class Mistakes(NamedTuple):
    # The detections from the confidence threshold up, which `false` describes.
    confident: Detections
    missed: Flags
    false: Flags
    # Of its surest mistake, from 0 to 1.
    confidence: float


def _missed(truth: Annotations, right: Detections) -> Flags:
    missed = truth.counted
    if len(right):
        missed[same_class_iou(truth, right).argmax(1)] = False
    return missed


def _support(truth: Annotations, found: Detections) -> Floats:
    """For each object, the highest score of a detection that fits it."""
    fits = same_class_iou(truth, found) > IOU
    return (fits * found.scores[:, None]).max(0, initial=0)


def find_mistakes(
    truths: Sequence[Annotations],
    found: Sequence[Detections],
    curves: Mapping[int, Curve],
    conf: float,
) -> list[Mistakes]:
    """A false detection is as sure as its score, and a miss as its shortfall from the class's
    usual score. Both are weighted by the class's precision and recall: where model and labels
    often disagree, one more disagreement says little.
    """
    weights = {label: float(np.prod(curve.at(conf))) for label, curve in curves.items()}
    usual = {label: _usual_score(curve, conf) for label, curve in curves.items()}
    # A class without objects has no record of its own.
    mean_weight = float(np.mean(list(weights.values())))

    def of_image(truth: Annotations, detections: Detections) -> Mistakes:
        confident = detections[detections.scores >= conf]
        outcomes = judge(truth, confident)
        missed, false = _missed(truth, confident[outcomes == RIGHT]), outcomes == WRONG
        misses = zip(truth.labels[missed], _support(truth, detections)[missed], strict=True)
        alarms = zip(confident.labels[false], confident.scores[false], strict=True)
        sure = [weights[label] * (usual[label] - support) for label, support in misses]
        sure += [weights.get(label, mean_weight) * score for label, score in alarms]
        return Mistakes(confident, missed, false, float(max([0, *sure])))

    return list(map(of_image, truths, found, strict=True))


def _usual_score(curve: Curve, conf: float) -> float:
    scores = curve.scores[curve.scores >= conf]
    return float(np.median(scores)) if len(scores) else 0

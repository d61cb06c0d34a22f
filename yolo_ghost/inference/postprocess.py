"""From a network's candidates to the detections that are kept."""

from typing import Literal

import numpy as np
from pydantic import Field

from yolo_ghost.core import limits
from yolo_ghost.core.boxes import Flags, Floats, Integers, pairwise_distance, pairwise_iou, sizes
from yolo_ghost.core.spec import Settings
from yolo_ghost.core.structures import Candidates, Detections
from yolo_ghost.media.preprocess import Placement

# Darknet's exponent on the distance term.
DIOU_BETA = 0.6
BLOCK = 128
MAX_DETECTIONS = 300


class NmsOptions(Settings):
    conf: float = Field(default=0.25, ge=0, le=1)
    iou: float = Field(default=0.5, ge=0, le=1)
    nms: Literal["iou", "diou"] = "iou"
    max_detections: int = Field(default=MAX_DETECTIONS, ge=1, le=limits.DETECTIONS)
    multi_label: bool = False
    only: tuple[int, ...] | None = None

    @property
    def max_candidates(self) -> int:
        """Several anchors answer to one object, so more detections take more candidates."""
        wanted = min(max(self.max_detections, MAX_DETECTIONS), limits.CANDIDATES)
        return limits.CANDIDATES * wanted // MAX_DETECTIONS


def suppress(xyxy: Floats, labels: Integers, selection: NmsOptions) -> Integers:
    """Greedy class-aware NMS on boxes sorted by score, a block at a time. Returns those kept."""

    def conflicts(first: Integers, second: Integers) -> Flags:
        overlap = pairwise_iou(xyxy[first], xyxy[second])
        if selection.nms == "diou":
            overlap -= pairwise_distance(xyxy[first], xyxy[second]) ** DIOU_BETA
        return (overlap > selection.iou) & (labels[first, None] == labels[second])

    kept = np.empty(0, np.intp)
    for begin in range(0, len(xyxy), BLOCK):
        block = np.arange(begin, min(begin + BLOCK, len(xyxy)))
        if len(kept):
            block = block[~conflicts(kept, block).any(0)]
        beats = conflicts(block, block) & (block[:, None] < block)
        # Each round settles at least one more box, and the fixed point is the greedy answer.
        alive = ~beats.any(0)
        while not np.array_equal(alive, alive := ~beats[alive].any(0)):
            pass
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= selection.max_detections:
            break
    return kept[: selection.max_detections]


def _highest(scores: Floats, selection: NmsOptions) -> Integers:
    """Where the scores reach `conf`, in no order, up to the cap on candidates."""
    chosen, most = np.flatnonzero(scores >= selection.conf), selection.max_candidates
    if len(chosen) > most:
        chosen = chosen[np.argpartition(scores[chosen], -most)[-most:]]
    return chosen


def select(
    candidates: Candidates, placement: Placement, names: tuple[str, ...], selection: NmsOptions
) -> Detections:
    """Objectness bounds the score, so classes are looked at only where it passes."""
    rows = _highest(candidates.objectness, selection)
    table = candidates.classes[rows] * candidates.objectness[rows, None]
    if not selection.multi_label:
        table[np.arange(len(names)) != table.argmax(1)[:, None]] = -1
    if selection.only is not None:
        table[:, ~np.isin(np.arange(len(names)), selection.only)] = -1
    chosen = _highest(table.ravel(), selection)
    chosen = chosen[np.argsort(-table.ravel()[chosen], kind="stable")]
    xyxy = placement.to_original(candidates.xyxy[rows[chosen // len(names)]])
    found = Detections(xyxy, table.ravel()[chosen], chosen % len(names), names)
    found = found[sizes(xyxy).min(1) > 0]
    return found[suppress(found.xyxy, found.labels, selection)]

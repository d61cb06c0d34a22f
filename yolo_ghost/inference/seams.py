"""Joining what overlapping tiles found into one box for each object."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from yolo_ghost.core.boxes import (
    Flags,
    Floats,
    Integers,
    pairwise_intersection,
    pairwise_iou,
    sizes,
)
from yolo_ghost.core.structures import Detections

# A box's side is cut if it lies within this share of the tile from a seam.
SEAM_REACH = 0.02
# A cut box's score counts for this much, since the part may not be what it seems.
CUT_TRUST = 0.5
# In a coarse tile, a box below this share of the tile is trusted less: finer tiles see it better.
SMALL_SHARE = 0.2
# Boxes of one object have this IoU, within what both of their tiles show.
SAME_OBJECT = 0.5
# To shape the joined box, a box needs this share of the best one's score.
VOTING_SCORE = 0.5


def join_tiles(found: Sequence[Detections], windows: Floats) -> Detections:
    """`found[i]` is from `windows[i]`, in the image's pixels. The last window is the whole."""
    owners = np.repeat(np.arange(len(found)), list(map(len, found)))
    xyxy = np.concatenate([tile.xyxy for tile in found])
    scores = np.concatenate([tile.scores for tile in found])
    labels = np.concatenate([tile.labels for tile in found])
    sides = sizes(windows).max(1)
    is_seam = (windows != windows[-1])[owners]
    cut = is_seam & (np.abs(xyxy - windows[owners]) < SEAM_REACH * sides[owners, None])
    clarity = np.minimum(np.sqrt(sizes(xyxy).prod(1)) / (SMALL_SHARE * sides[owners]), 1)
    is_part, is_coarse = cut.any(1), sides[owners] > sides.min()
    trusted = scores * np.where(is_part, CUT_TRUST, 1) * np.where(is_coarse, clarity, 1)

    twins = _twins(xyxy, labels, owners, is_part, windows)
    kept = np.ones(len(xyxy), bool)
    for leader in np.argsort(-trusted, kind="stable").tolist():
        if leader not in twins:
            continue
        voters, waiting = [leader], twins.pop(leader)
        for twin in waiting:
            # A box leaves `twins` when it leads a group or joins one.
            if (further := twins.pop(twin, None)) is None:
                continue
            kept[twin] = False
            if scores[twin] >= VOTING_SCORE * scores[leader]:
                voters.append(twin)
                # The parts of a long object are twins only of their neighbours.
                waiting += [part for part in further if is_part[part]]
        xyxy[leader] = _joined(xyxy[voters], trusted[voters], cut[voters])
        if is_part[leader] and not cut[voters].all(0).any():
            trusted[leader] /= CUT_TRUST
    order = np.flatnonzero(kept)[np.argsort(-trusted[kept], kind="stable")]
    return Detections(xyxy, trusted.astype(scores.dtype), labels, found[0].names)[order]


def _twins(
    xyxy: Floats, labels: Integers, owners: Integers, is_part: Flags, windows: Floats
) -> dict[int, list[int]]:
    """For each box, those of other tiles that show the same object."""
    rows = np.split(np.arange(len(xyxy)), np.searchsorted(owners, np.arange(1, len(windows))))
    occupied = np.unique(owners)
    overlaps = np.triu(pairwise_intersection(windows[occupied], windows[occupied]) > 0, 1)
    twins = defaultdict(list)
    for a, b in occupied[np.argwhere(overlaps)]:
        shared = _within(windows[a], windows[b])
        first, second = (r[sizes(_within(xyxy[r], shared)).all(1)] for r in (rows[a], rows[b]))
        if not (len(first) and len(second)):
            continue
        as_parts = pairwise_iou(_within(xyxy[first], shared), _within(xyxy[second], shared))
        as_wholes = pairwise_iou(xyxy[first], xyxy[second])
        overlap = np.where(is_part[first, None] | is_part[second], as_parts, as_wholes)
        i, j = np.nonzero((overlap > SAME_OBJECT) & (labels[first, None] == labels[second]))
        for one, other in zip(first[i].tolist(), second[j].tolist(), strict=True):
            twins[one].append(other)
            twins[other].append(one)
    return twins


def _within(xyxy: Floats, window: Floats) -> Floats:
    return np.minimum(np.maximum(xyxy, window[[0, 1, 0, 1]]), window[[2, 3, 2, 3]])


def _joined(xyxy: Floats, weights: Floats, cut: Flags) -> Floats:
    """Each side is the mean of the boxes that saw it, or else the farthest that any reaches."""
    votes = weights[:, None] * ~cut
    farthest = np.concatenate([xyxy[:, :2].min(0), xyxy[:, 2:].max(0)])
    total = votes.sum(0)
    return np.divide((votes * xyxy).sum(0), total, out=farthest, where=total > 0)

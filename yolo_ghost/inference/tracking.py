"""Following boxes from frame to frame: a Kalman filter in real time, and one assignment a frame."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from yolo_ghost.core import limits
from yolo_ghost.core.boxes import Flags, Floats, Integers, pairwise_iou
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import UNCONFIRMED, Detections

# Boxes down to this share of `conf` are worth giving to a tracker.
FAINT_SHARE = 0.4
# Frames that carry no time are taken to be this many seconds apart.
UNTIMED_INTERVAL = 0.1

# Standard deviations of a box's centre x, centre y, width and height, in seconds and in units of
# the root of its area. A size has no velocity: occlusion changes it more than distance does.
JITTER = np.array([0.1, 0.1, 0.15, 0.15])
DRIFT = np.array([0.15, 0.15, 0.25, 0.25])
FIRST_SPEED = np.array([8.0, 8.0, 0, 0])
ACCELERATION = np.array([0.5, 0.5, 0, 0])
# What moves fast also changes its velocity fast, by turning or stopping: a share of its speed.
TURNING = np.array([0.6, 0.6, 0, 0])

# A track's affinity to a box is their IoU plus a closeness from 0 to 1, which is a half at this
# squared Mahalanobis distance. Closeness finds what has moved too far to overlap.
HALF_CLOSE = 4.0
# Factors on the affinity.
OTHER_CLASS, FAINT = 0.6, 0.6
# It is also halved for a track that was last seen this many seconds before the previous frame.
HALF_FRESH = 1.0
LEAST_AFFINITY = 0.25
# An unconfirmed track's weight in the assignment, or it would take a confirmed one's box.
NEW_PRIORITY = 0.3

# A track ends when it has been missed for this many seconds.
PATIENCE, NEW_PATIENCE = 3.0, 0.2
CONFIRMING_SIGHTINGS = 2
# A box whose IoUs with tracked ones add up to more is one of them under another class, or a group.
SAME_OBJECT = 0.6

_TO_CENTRE = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
_TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])


class Tracker:
    """Follows the objects of one video. Call it with each frame's detections, in order.

    Boxes that score `conf` start tracks. Fainter ones only continue them, as in ByteTrack.
    """

    def __init__(self, conf: float = 0.25) -> None:
        if not 0 <= conf <= 1:
            raise InputError(f"conf must be from 0 to 1, not {conf}")
        self.conf = conf
        self._time = 0.0
        self._issued = 0
        # Each of a box's four numbers has a filter of its own, so no matrix is ever inverted.
        # Box, velocity, the box's variance, their covariance, the velocity's variance; by track.
        self._filters = np.empty((5, 0, 4))
        # Id, class and confident sightings; by track.
        self._facts = np.empty((3, 0), np.int64)
        self._missed_for = np.empty(0)

    def __call__[D: Detections](self, found: D, time: float | None = None) -> D:
        """`found` with its `tracks`, and without the faint boxes that continue no track.

        `time` is in seconds, and by default the result's own.
        """
        time = getattr(found, "time", None) if time is None else time
        time = self._time + UNTIMED_INTERVAL if time is None else float(time)
        if not math.isfinite(time):
            raise InputError(f"time must be a number of seconds, not {time}")
        seconds, self._time = max(time - self._time, 0), time
        tracks, best = np.full(len(found), UNCONFIRMED), slice(limits.TRACKED_BOXES)
        tracks[best] = self._step(found.xyxy[best], found.scores[best], found.labels[best], seconds)
        rows = ((tracks != UNCONFIRMED) | (found.scores >= self.conf)).nonzero()[0]
        xyxy, scores, labels = found.xyxy.take(rows, 0), found.scores[rows], found.labels[rows]
        return replace(found, xyxy=xyxy, scores=scores, labels=labels, tracks=tracks[rows])

    def _step(self, xyxy: Floats, scores: Floats, labels: Integers, seconds: float) -> Integers:
        xyxy, confident = xyxy.astype(float), scores >= self.conf
        boxes = xyxy @ _TO_CENTRE
        areas = np.maximum(self._filters[0, :, 2:3] * self._filters[0, :, 3:], 1)
        self._predict(seconds, areas)
        tracks, matched = self._match(xyxy, boxes, labels, confident, areas, seconds)
        self._correct(tracks, boxes.take(matched, 0))
        self._missed_for += seconds
        self._missed_for[tracks] = 0
        ids, classes, sightings = self._facts
        classes[tracks] = labels[matched]
        sightings[tracks] += confident[matched]
        for track in ((ids == UNCONFIRMED) & (sightings >= CONFIRMING_SIGHTINGS)).nonzero()[0]:
            ids[track] = self._issued = self._issued + 1
        given = np.full(len(xyxy), UNCONFIRMED)
        given[matched] = ids[tracks]
        self._forget()
        confident[matched] = False
        new: Integers = confident.nonzero()[0]
        if len(new) and len(new := _distinct(xyxy, new, matched)):
            self._start(boxes[new], labels[new])
        return given

    def _predict(self, seconds: float, areas: Floats) -> None:
        motion, steady_noise, turning_noise = _motion(round(seconds, 4))
        speed_squared = (self._filters[1] ** 2).sum(1, keepdims=True) / areas
        moved = (motion @ self._filters.reshape(5, -1)).reshape(5, -1, 4)
        self._filters = moved + steady_noise + turning_noise * speed_squared

    def _match(
        self,
        xyxy: Floats,
        boxes: Floats,
        labels: Integers,
        confident: Flags,
        areas: Floats,
        seconds: float,
    ) -> tuple[Integers, Integers]:
        """Rows of tracks, and of the boxes that continue them."""
        import lap  # Only now, so that a photo does not wait for it.

        expected, variance = self._filters[0], self._filters[2]
        if not (len(expected) and len(boxes)):
            return np.empty(0, int), np.empty(0, int)
        ids, classes, _ = self._facts
        weights = 1 / ((variance + JITTER**2) * areas)
        # The squared differences are multiplied out, so that no array has three axes.
        weighted = weights * expected
        distance = weights @ (boxes**2).T - 2 * weighted @ boxes.T
        distance += np.vecdot(weighted, expected)[:, None]
        # After a long gap between frames a track is so unsure that every box would be close.
        is_recent = self._missed_for[:, None] + seconds <= PATIENCE
        closeness = is_recent * HALF_CLOSE / (HALF_CLOSE + distance)
        affinity = pairwise_iou(expected @ _TO_CORNERS, xyxy) + closeness
        affinity *= np.where(confident, 1, FAINT) / (1 + self._missed_for[:, None] / HALF_FRESH)
        affinity *= np.where(classes[:, None] == labels, 1, OTHER_CLASS)
        priority = np.where(ids == UNCONFIRMED, NEW_PRIORITY, 1)
        cost = np.minimum(LEAST_AFFINITY - affinity, 0) * priority[:, None]
        columns, _ = lap.lapjv(cost, extend_cost=True, return_cost=False)
        tracks = ((columns >= 0) & (cost[np.arange(len(cost)), columns] < 0)).nonzero()[0]
        return tracks, columns[tracks]

    def _correct(self, tracks: Integers, boxes: Floats) -> None:
        filters = self._filters.take(tracks, 1)
        gains = filters[2:4] / (filters[2] + JITTER**2)
        filters[:2] += gains * (boxes - filters[0])
        filters[4] -= gains[1] * filters[3]
        filters[2:4] *= 1 - gains[0]
        self._filters[:, tracks] = filters

    def _forget(self) -> None:
        if self._missed_for.max(initial=0) <= NEW_PATIENCE:
            return
        patience = np.where(self._facts[0] == UNCONFIRMED, NEW_PATIENCE, PATIENCE)
        kept = self._missed_for <= patience
        if not kept.all():
            self._filters, self._facts = self._filters[:, kept], self._facts[:, kept]
            self._missed_for = self._missed_for[kept]

    def _start(self, boxes: Floats, labels: Integers) -> None:
        filters = np.zeros((5, *boxes.shape))
        filters[0], filters[2], filters[4] = boxes, JITTER**2, FIRST_SPEED**2
        facts = np.empty((3, len(boxes)), np.int64)
        facts[0], facts[1], facts[2] = UNCONFIRMED, labels, 1
        self._filters = np.concatenate([self._filters, filters], 1)
        self._facts = np.concatenate([self._facts, facts], 1)
        self._missed_for = np.concatenate([self._missed_for, np.zeros(len(boxes))])


@lru_cache(64)
def _motion(seconds: float) -> tuple[Floats, Floats, Floats]:
    """What time does to a filter's five rows: a linear map, noise, and noise by squared speed."""
    motion = np.eye(5)
    motion[[0, 2, 2, 3], [1, 3, 4, 4]] = seconds, 2 * seconds, seconds**2, seconds
    accelerating = np.reshape([0, 0, seconds**3 / 3, seconds**2 / 2, seconds], (5, 1, 1))
    steady_noise = accelerating * ACCELERATION**2
    steady_noise[2] += seconds * DRIFT**2
    return motion, steady_noise, accelerating * TURNING**2


def _distinct(xyxy: Floats, new: Integers, tracked: Integers) -> Integers:
    """Those of the `new` boxes that repeat neither tracked boxes nor a better new one."""
    overlaps = pairwise_iou(xyxy[new], xyxy)
    of_better = (overlaps[:, new] * (new < new[:, None])).max(1)
    return new[np.maximum(overlaps[:, tracked].sum(1), of_better) <= SAME_OBJECT]

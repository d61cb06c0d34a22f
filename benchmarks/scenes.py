"""Generated scenes for trackers: boxes that cross and hide each other, as a detector sees them."""

from typing import NamedTuple

import numpy as np

from yolo_ghost.core.boxes import areas, clip, pairwise_intersection, pairwise_iou, sizes
from yolo_ghost.core.structures import Detections
from yolo_ghost.inference.tracking import Tracker

WIDTH, HEIGHT = 1280, 720
# ByteTrack's defaults suit higher scores than ours, so it is also run with our threshold.
SUITED = {"track_activation_threshold": 0.25, "high_conf_det_threshold": 0.25}


class Scene(NamedTuple):
    objects: int = 12
    seconds: float = 6
    rate: float = 25
    # The share of the frames that a live source drops, in bursts.
    skipped: float = 0
    # Box sides a second, and radians a second.
    speed: float = 1.5
    turning: float = 0.3
    # The camera's shake, in pixels.
    shake: float = 0
    # An unhidden object's usual score.
    score: float = 0.75
    pillars: int = 0


SCENES = {
    "crossings": Scene(),
    "pillars": Scene(pillars=2),
    "crowd": Scene(objects=40, speed=1),
    "skipped frames": Scene(skipped=0.6, pillars=1),
    "5 frames a second": Scene(rate=5, seconds=12),
    "fast and turning": Scene(speed=6, turning=1.5),
    "shaking camera": Scene(shake=8),
    "low scores": Scene(score=0.4, pillars=1),
}


class Sighting(NamedTuple):
    """One frame: the objects that can be seen, and the detections, sorted by score."""

    time: float
    objects: np.ndarray
    truth: np.ndarray
    xyxy: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


def _paths(scene: Scene, random: np.random.Generator) -> np.ndarray:
    """Boxes by frame and object. Each is somewhere in the picture at some time."""
    frames, count = round(scene.seconds * scene.rate), scene.objects
    sides = random.uniform(35, 90, (count, 1)) * random.choice([[1, 2.4], [1.6, 1]], count)
    turns = random.normal(0, scene.turning / scene.rate**0.5, (frames, count)).cumsum(0)
    heading = turns + random.choice([0, np.pi], count) + random.normal(0, 0.3, count)
    step = scene.speed * random.uniform(0.2, 1.8, (count, 1)) * sides[:, :1] / scene.rate
    centres = (np.stack([np.cos(heading), np.sin(heading)], -1) * step).cumsum(0)
    centres -= centres[random.integers(frames, size=count), np.arange(count)]
    centres += random.uniform((0.2, 0.3), (0.8, 0.7), (count, 2)) * (WIDTH, HEIGHT)
    centres += random.normal(0, scene.shake, (frames, 1, 2))
    growth = np.exp(np.linspace(-0.3, 0.3, frames)[:, None] * random.uniform(-1, 1, count))
    half = sides * growth[..., None] / 2
    return np.concatenate([centres - half, centres + half], -1)


def film(scene: Scene, seed: int) -> list[Sighting]:
    random = np.random.default_rng(seed)
    lefts = random.uniform(0.2, 0.7, scene.pillars) * WIDTH
    pillars = np.array([[left, 0, left + 110, HEIGHT] for left in lefts]).reshape(-1, 4)
    classes, usual = random.integers(2, size=scene.objects), random.normal(0, 0.08, scene.objects)
    sightings, dropping = [], False
    for frame, whole in enumerate(_paths(scene, random)):
        dropping = random.random() < scene.skipped * (1.3 if dropping else 0.6)
        if dropping:
            continue
        boxes = clip(whole, WIDTH, HEIGHT)
        # An object is hidden by the pillars, and by those that come before it.
        covered = np.tril(pairwise_intersection(boxes, boxes), -1).max(1)
        covered += pairwise_intersection(boxes, pillars).sum(1)
        visible = (areas(boxes) - covered) / areas(whole)
        objects = np.flatnonzero(visible > 0.25)
        truth, visible = boxes[objects], visible[objects]
        scores = (scene.score + usual[objects]) * visible + random.normal(0, 0.07, len(objects))
        error = random.normal(0, 0.04, truth.shape) / visible[:, None] ** 0.5
        xyxy = truth + error * np.tile(sizes(truth), 2)
        labels = np.where(random.random(len(objects)) < 0.03, 2, classes[objects])
        scores[random.random(len(objects)) < 0.05] = 0
        corners = random.uniform(0, 1, (random.poisson(1.5), 2)) * (WIDTH - 120, HEIGHT - 120)
        false = np.hstack([corners, corners + random.uniform(30, 120, corners.shape)])
        xyxy = clip(np.vstack([xyxy, false]), WIDTH, HEIGHT)
        scores = np.append(scores, 0.1 + random.exponential(0.08, len(false))).clip(0, 1)
        labels = np.append(labels, random.integers(3, size=len(false)))
        order = np.argsort(-scores)[: (scores >= 0.1).sum()]
        found = xyxy[order], scores[order], labels[order]
        sightings.append(Sighting(frame / scene.rate, objects, truth, *found))
    return sightings


def our_ids(sightings: list[Sighting]) -> list[np.ndarray]:
    tracker, ids = Tracker(), []
    for seen in sightings:
        tracked = tracker(Detections(seen.xyxy, seen.scores, seen.labels, ()), seen.time)
        ids.append(np.full(len(seen.scores), -1))
        ids[-1][np.isin(seen.scores, tracked.scores)] = tracked.tracks
    return ids


def bytetrack_ids(sightings: list[Sighting], rate: float, **settings: float) -> list[np.ndarray]:
    """From the `trackers` package, which is given the frames' times too."""
    import supervision
    from trackers import ByteTrackTracker

    tracker, ids = ByteTrackTracker(frame_rate=rate, **settings), []
    for seen in sightings:
        rows = np.arange(len(seen.xyxy))
        found = supervision.Detections(seen.xyxy, confidence=seen.scores, class_id=rows)
        tracked = tracker.update(found, timestamp=seen.time)
        ids.append(tracked.tracker_id[np.argsort(tracked.class_id)])
    return ids


def idf1(sightings: list[Sighting], ids: list[np.ndarray]) -> float:
    from trackers.eval import compute_identity_metrics

    pairs = list(zip(sightings, ids, strict=True))
    overlaps = [pairwise_iou(seen.truth, seen.xyxy[given >= 0]) for seen, given in pairs]
    objects, tracks = [seen.objects for seen in sightings], [given[given >= 0] for given in ids]
    return compute_identity_metrics(objects, tracks, overlaps)["IDF1"]

"""How fast a detector is on this machine."""

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolo_ghost.inference.detector import Detector
from yolo_ghost.media.frames import StillImage

ROUNDS, FRAMES = 4, 12


class Speed(NamedTuple):
    milliseconds: float
    frames_a_second: float


def measure_speeds(detectors: Sequence[Detector]) -> list[Speed]:
    """Medians from frame in to boxes out. The detectors take turns, so noise hits them alike."""
    latencies: list[list[float]] = [[] for _ in detectors]
    rates: list[list[float]] = [[] for _ in detectors]
    for _ in range(1 + ROUNDS):
        for detector, latency, rate in zip(detectors, latencies, rates, strict=True):
            width, height = detector.spec.size
            frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
            times = []
            for _ in range(FRAMES):
                started = time.perf_counter()
                detector(frame)
                times.append(time.perf_counter() - started)
            latency.append(1000 * statistics.median(times))
            in_flight = detector.runtime.streams * detector.runtime.batch
            frames = [StillImage(frame)] * max(FRAMES, 4 * in_flight)
            started = time.perf_counter()
            count = sum(detector.detect_frames(frames, detector.selection(), lambda *_: 1))
            rate.append(count / (time.perf_counter() - started))
    # The first round only warms up.
    return [
        Speed(statistics.median(latency[1:]), statistics.median(rate[1:]))
        for latency, rate in zip(latencies, rates, strict=True)
    ]

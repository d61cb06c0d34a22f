"""Tracking: IDF1 beside ByteTrack's on generated scenes, and the time that it adds to a frame.

python -m benchmarks.tracking
"""

import time
from argparse import ArgumentParser
from functools import partial

import numpy as np
from PIL import Image

from benchmarks.harness import WORK, print_machine, print_table
from benchmarks.scenes import SCENES, SUITED, Scene, bytetrack_ids, film, idf1, our_ids
from tests.support import PORTRAIT, write_video
from yolo_ghost import Detections, Detector, Tracker


def compare(seeds: int) -> None:
    rows, wins = [], []
    for name, scene in SCENES.items():
        theirs = partial(bytetrack_ids, rate=scene.rate)
        trackers = our_ids, theirs, partial(theirs, **SUITED)
        films = (film(scene, seed) for seed in range(seeds))
        scores = np.array([[idf1(seen, ids(seen)) for ids in trackers] for seen in films])
        rows.append([name, *(100 * scores.mean(0)).tolist()])
        wins += list(scores.argmax(1) == 0)
    print_table(["IDF1, %", "ours", "ByteTrack", "ByteTrack from 0.25"], rows)
    print(f"\nOurs is at least as good as both in {sum(wins)} of {len(wins)} films.")


def _seconds(detector: Detector) -> float:
    """On one thread, CPU time is the same as the clock's on a quiet machine, and steadier."""
    return time.process_time() if detector.threads == 1 else time.perf_counter()


def time_a_frame(threads: int | None) -> None:
    """A 720p frame of 30 people. Tracking also pays for NMS on the faint boxes."""
    portrait = Image.open(PORTRAIT).resize((150, 176))
    frame = Image.new("RGB", (1280, 720), "grey")
    for place in range(30):
        frame.paste(portrait, (160 * (place % 8), 180 * (place // 8)))
    pixels, detector, tracker = np.asarray(frame), Detector(threads=threads), Tracker()
    calls = [lambda: detector(pixels), lambda: tracker(detector(pixels, conf=0.1))]
    times = np.zeros((300, 2))
    for turn, column in np.ndindex(times.shape):
        started = _seconds(detector)
        found = calls[column]()
        times[turn, column] = 1000 * (_seconds(detector) - started)
    plain, tracked = np.quantile(times, 0.1, axis=0).tolist()
    row = [(found.tracks > 0).sum(), plain, tracked, 100 * (tracked / plain - 1)]
    rows = [["an array in memory", *row], ["a video's frame", *_time_a_video(detector, pixels)]]
    print_table(["720p", "tracks", "ms", "with tracking", "added, %"], rows)


def _time_a_video(detector: Detector, pixels: np.ndarray, frames: int = 100) -> list[float]:
    WORK.mkdir(parents=True, exist_ok=True)
    moving = [np.roll(pixels, step // 10, 0) for step in range(frames)]
    path = write_video(WORK / "people.mp4", moving, pixel_format="yuv420p")
    times = np.zeros((7, 2))
    for turn, track in np.ndindex(times.shape):
        started = _seconds(detector)
        *_, found = detector.stream(path, track=bool(track))
        times[turn, track] = 1000 * (_seconds(detector) - started) / frames
    plain, tracked = times.min(0).tolist()
    return [(found.tracks > 0).sum(), plain, tracked, 100 * (tracked / plain - 1)]


def time_the_tracker() -> None:
    rows = []
    for objects in (5, 35, 700):
        sightings, tracker, times = film(Scene(objects, 2, speed=0.3), 0), Tracker(), []
        for seen in sightings:
            started = time.thread_time()
            tracker(Detections(seen.xyxy, seen.scores, seen.labels, ()), seen.time)
            times.append(1000 * (time.thread_time() - started))
        rows.append([round(np.mean([len(seen.xyxy) for seen in sightings])), np.median(times)])
    print_table(["Boxes a frame", "ms, tracker alone"], rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    print_machine()
    if options.seeds:
        compare(options.seeds)
    time_a_frame(options.threads)
    time_the_tracker()

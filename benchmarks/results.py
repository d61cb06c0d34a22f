"""What a result's image, drawing and crops cost, and how faithful a drawn video is."""

import argparse
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import cv2

from benchmarks.harness import print_table
from yolo_ghost import Detector
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.media.sources import expand
from yolo_ghost.media.video import read_frames

ROUNDS = 5


def photo_row(detector: Detector, photo: Path) -> list[object]:
    rounds = []
    for _ in range(ROUNDS):
        times = [time.process_time()]
        found = detector(photo)
        times.append(time.process_time())
        for step in (lambda found=found: found.image, found.draw, found.crops):
            step()
            times.append(time.process_time())
        rounds.append([1000 * (end - start) for start, end in pairwise(times)])
    return [f"{found.width} x {found.height}", *map(min, zip(*rounds, strict=True))]


def video_row(detector: Detector, video: Path) -> list[object]:
    """With no boxes, so that the source itself is the reference."""
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        run = PredictionRun(detector, detector.selection(conf=1), Path(out))
        run.run(expand(video))
        milliseconds = 1000 * (time.process_time() - started) / run.frames
        (drawn,) = Path(out).iterdir()
        pairs = zip(read_frames(str(video)), read_frames(str(drawn)), strict=True)
        psnr = [
            cv2.PSNR(first.picture().pixels, second.picture().pixels) for first, second in pairs
        ]
        kilobytes = drawn.stat().st_size / 1000 / run.frames
    return [video.name, milliseconds, statistics.mean(psnr), min(psnr), kilobytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, nargs="*", default=[])
    parser.add_argument("--videos", type=Path, nargs="*", default=[])
    parser.add_argument("--model")
    options = parser.parse_args()
    detector = Detector(options.model, threads=1)
    print_table(
        ["CPU ms", "detecting", "`image`", "`draw()`", "`crops()`"],
        [photo_row(detector, photo) for photo in options.photos],
    )
    print_table(
        ["Drawn video", "CPU ms a frame", "mean PSNR, dB", "least", "kB a frame"],
        [video_row(detector, video) for video in options.videos],
    )


if __name__ == "__main__":
    main()

"""A small labelled data set of coloured shapes, for the demo and the tests."""

import shutil
import sys
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from yolo_ghost.media.images import encode_image
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.preprocess import resize

NAMES = ("disc", "square", "triangle")
Shape = tuple[int, int, int, int, int]


def draw_shapes(random: np.random.Generator, width: int, height: int) -> tuple[Pixels, list[Shape]]:
    """An image, and a label, x1, y1, x2 and y2 for each shape. Each has a quarter to itself."""
    pixels = resize(random.integers(0, 90, (5, 5, 3), np.uint8), width, height)
    shapes = []
    room = min(width, height) // 2
    for quarter in random.permutation(4)[: random.integers(1, 4)].tolist():
        label, side = int(random.integers(len(NAMES))), int(random.integers(room // 2, room))
        left = quarter % 2 * (width // 2) + int(random.integers(width // 2 - side + 1))
        top = quarter // 2 * (height // 2) + int(random.integers(height // 2 - side + 1))
        right, bottom, colour = (
            left + side - 1,
            top + side - 1,
            random.integers(130, 256, 3).tolist(),
        )
        if NAMES[label] == "disc":
            cv2.ellipse(
                pixels,
                (((left + right) / 2, (top + bottom) / 2), (side - 1, side - 1), 0),
                colour,
                -1,
            )
        else:
            peak = (
                [(left, top), (right, top)]
                if NAMES[label] == "square"
                else [((left + right) // 2, top)]
            )
            cv2.fillPoly(pixels, [np.array([*peak, (right, bottom), (left, bottom)])], colour)
        shapes.append((label, left, top, left + side, top + side))
    return pixels, shapes


def write_shapes(folder: Path, train: int, val: int, width: int = 160, height: int = 128) -> Path:
    """In YOLO's layout."""
    random = np.random.default_rng(0)
    for split, count in {"train": train, "val": val}.items():
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels, shapes = draw_shapes(random, width, height)
            rows = (
                f"{label} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
                f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
                for label, x1, y1, x2, y2 in shapes
            )
            (folder / "images" / split / f"{split}{index}.jpg").write_bytes(
                encode_image(pixels, ".jpg")
            )
            (folder / "labels" / split / f"{split}{index}.txt").write_text("".join(rows))
    (folder / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: [{', '.join(NAMES)}]\n"
    )
    return folder


def write_clip(path: Path, frames: int = 50, width: int = 320, height: int = 256) -> Path:
    """Shapes that slide across the picture, at 25 frames a second."""
    from yolo_ghost.media.writer import VideoWriter

    random, duration = np.random.default_rng(1), Fraction(1, 25)
    scene = np.hstack([draw_shapes(random, width, height)[0] for _ in range(2)])
    with VideoWriter(path) as writer:
        for index in range(frames):
            left = index * width // frames
            writer.write(scene[:, left : left + width].copy(), index * duration, duration)
    return path


if __name__ == "__main__":
    from matplotlib import cbook

    demo = Path(sys.argv[1])
    write_shapes(demo / "shapes", train=128, val=32)
    write_clip(demo / "clip.mp4")
    shutil.copyfile(
        str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)), demo / "photo.jpg"
    )

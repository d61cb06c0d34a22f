"""Pictures that differ from each other as photos do, in YOLO folders."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from tests.support import write

BOX = "0 0.3 0.5 0.4 0.5\n"


def photo(seed, width=96):
    coarse = np.random.default_rng(seed).integers(0, 256, (12, width // 8, 3), np.uint8)
    return cv2.resize(coarse, (width, 96), interpolation=cv2.INTER_CUBIC)


def panning(seed, frames):
    scene = photo(seed, 96 + 8 * frames)
    return [scene[:, 5 * index : 5 * index + 96] for index in range(frames)]


def add(name, pixels, labels=BOX, root="set", names="cat\n", **options):
    path = write(Path(root, name), b"")
    Image.fromarray(pixels).save(path, **options)
    write(path.with_suffix(".txt"), labels)
    write(Path(root, "classes.txt"), names)
    return path

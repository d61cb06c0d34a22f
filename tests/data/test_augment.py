import numpy as np
import pytest

from yolo_ghost.config import Augmentation
from yolo_ghost.data.augment import Augmenter, Example, Framing
from yolo_ghost.data.colour import jitter_colour

GEOMETRY_ONLY = {"hue": 0, "saturation": 0, "value": 0}


def one_patch(index):
    """A black image whose one object is bright in the colour channel of its label."""
    random = np.random.default_rng(index)
    height, width = random.integers(60, 140, 2)
    left, top = random.integers(0, 30, 2)
    right, bottom = left + random.integers(15, 30), top + random.integers(15, 30)
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[top:bottom, left:right, index % 3] = 255
    return Example(pixels, np.array([[left, top, right, bottom]], float), np.array([index % 3]))


@pytest.mark.parametrize("calm", [False, True])
@pytest.mark.parametrize("stretch", [False, True])
@pytest.mark.parametrize("mixup", [0, 1])
def test_boxes_follow_their_pixels(calm, stretch, mixup, random, monkeypatch):
    monkeypatch.setattr("yolo_ghost.data.augment.LEAST_VISIBLE", 1e-9)
    monkeypatch.setattr("yolo_ghost.data.augment.LEAST_SIDE", 1e-9)
    framing = Framing(np.array([160, 128 if calm else 96]), np.array([160, 96]), stretch)
    augment = Augmenter(one_patch, 30, Augmentation(mixup=mixup, **GEOMETRY_ONLY), framing, random)
    rows, columns = np.mgrid[:96, :160] + 0.5
    seen = 0
    for index in range(30):
        pixels, xyxy, labels = augment(index, not calm, calm)
        seen += len(labels)
        brightness = pixels.astype(int) - pixels.min(2, keepdims=True)
        for label in range(3):
            inner, outer = np.zeros((2, 96, 160), bool)
            for x1, y1, x2, y2 in xyxy[labels == label]:
                depth = np.minimum(
                    np.minimum(columns - x1, x2 - columns), np.minimum(rows - y1, y2 - rows)
                )
                inner |= depth > 0.4
                outer |= depth > -2.1
            assert (pixels[..., label][inner] > (40 if mixup and not calm else 127)).all()
            assert (brightness[..., label][~outer] < 10).all()
    assert seen >= 20


def test_colour_jitter_changes_colours_and_keeps_grey_grey(random):
    pixels = np.array([[[100, 100, 100], [200, 60, 30]]], np.uint8)
    assert (jitter_colour(pixels, random, 0, 0, 0) == pixels).all()
    grey, colour = jitter_colour(pixels, random, 0.2, 0.5, 0)[0]
    assert grey.tolist() == [100] * 3 and np.abs(colour.astype(int) - pixels[0, 1]).max() > 10

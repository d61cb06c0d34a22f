import numpy as np
import pytest

from yolo_ghost.core.boxes import areas, clip
from yolo_ghost.training.augment import Augmenter, Example, Framing
from yolo_ghost.training.colour import jitter_colour
from yolo_ghost.training.recipe import Augmentation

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
@pytest.mark.parametrize("warps", [{}, {"aspect": 0.5, "turn": 0.5}])
def test_boxes_follow_their_pixels(calm, stretch, mixup, warps, random, monkeypatch):
    monkeypatch.setattr("yolo_ghost.training.augment.LEAST_VISIBLE", 1e-9)
    monkeypatch.setattr("yolo_ghost.training.augment.LEAST_SIDE", 1e-9)
    framing = Framing(np.array([160, 128 if calm else 96]), np.array([160, 96]), stretch)
    settings = Augmentation(mixup=mixup, **warps, **GEOMETRY_ONLY)
    augment = Augmenter(one_patch, 30, settings, framing, random)
    rows, columns = np.mgrid[:96, :160] + 0.5
    # An object just outside the canvas has no box, but its blurred rim can reach in.
    outside = []

    def noting_clip(whole, *size):
        visible = clip(whole, *size)
        outside.extend(whole[areas(visible) == 0])
        return visible

    def depth_in(x1, y1, x2, y2):
        return np.minimum.reduce([columns - x1, x2 - columns, rows - y1, y2 - rows])

    monkeypatch.setattr("yolo_ghost.training.augment.clip", noting_clip)
    seen = 0
    for index in range(30):
        outside.clear()
        pixels, xyxy, labels = augment(index, not calm, calm)
        seen += len(labels)
        brightness = pixels.astype(int) - pixels.min(2, keepdims=True)
        for label in range(3):
            inner, outer = np.zeros((2, 96, 160), bool)
            for box in xyxy[labels == label]:
                inner |= depth_in(*box) > 0.4
            for box in [*xyxy[labels == label], *outside]:
                outer |= depth_in(*box) > -2.1
            assert (pixels[..., label][inner] > (40 if mixup and not calm else 127)).all()
            assert (brightness[..., label][~outer] < 10).all()
    assert seen >= 20


def still(random, **settings):
    """Augments one 24 x 48 image, whose object is bright and has a brighter first pixel."""
    pixels = np.zeros((24, 48, 3), np.uint8)
    pixels[4:10, 6:26], pixels[4, 6] = 200, 255
    example = Example(pixels, np.array([[6.0, 4, 26, 10]]), np.array([0]))
    quiet = Augmentation(scale=0, shift=0, flip=0, **GEOMETRY_ONLY, **settings)
    framing = Framing(np.array([48, 48]), np.array([96, 96]), False)
    return pixels, Augmenter(lambda _: example, 1, quiet, framing, random)


def test_turns_are_the_three_rotations_and_never_mirror(random):
    source, augment = still(random, turn=1)
    seen = set()
    for _ in range(20):
        pixels, (box,), _ = augment(0, False, False)
        rows, columns = np.nonzero(pixels[..., 0] >= 200)
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        rows, columns = np.nonzero(pixels[..., 0] == 0)
        drawn = pixels[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        (quarters,) = (k for k in range(4) if np.array_equal(drawn, np.rot90(source, k)))
        seen.add(quarters)
    assert seen == {1, 2, 3}


@pytest.mark.parametrize(("calm", "most"), [(False, 2), (True, 2**0.5)])
def test_aspect_changes_the_shape_both_ways_and_keeps_the_area(calm, most, random):
    _, augment = still(random, aspect=1)
    boxes = np.concatenate([augment(0, False, calm).xyxy for _ in range(300)])
    width, height = ((boxes[:, 2:] - boxes[:, :2]) / (20, 6)).T
    assert width * height == pytest.approx(1, abs=0.05)
    change = np.log(width / height) / np.log(most)
    assert -1.05 < change.min() < -0.7 and 0.7 < change.max() < 1.05


def test_colour_jitter_changes_colours_and_keeps_grey_grey(random):
    pixels = np.array([[[100, 100, 100], [200, 60, 30]]], np.uint8)
    assert (jitter_colour(pixels, random, 0, 0, 0) == pixels).all()
    grey, colour = jitter_colour(pixels, random, 0.2, 0.5, 0)[0]
    assert grey.tolist() == [100] * 3 and np.abs(colour.astype(int) - pixels[0, 1]).max() > 10


def test_some_images_stay_as_sharp_as_their_source_and_some_are_smoothed(random):
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[:, ::2] = 200
    example = Example(stripes, np.empty((0, 4)), np.empty(0, int))
    framing = Framing(np.array([74, 74]), np.array([32, 32]), False)
    settings = Augmentation(scale=0, **GEOMETRY_ONLY)
    augment = Augmenter(lambda _: example, 1, settings, framing, random)
    contrasts = np.array([augment(0, False, False).pixels.std() for _ in range(60)])
    # Bilinear sampling at every phase leaves a square wave 1 / sqrt(3) of its deviation.
    sharp, smooth = abs(contrasts - 100) < 2, abs(contrasts - 100 / 3**0.5) < 6
    assert (sharp | smooth).all() and min(sharp.sum(), smooth.sum()) > 15

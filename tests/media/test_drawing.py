from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.media.clips import read_all
from tests.support import PORTRAIT, detections, random_boxes, write_turned, write_video
from yolo_ghost.media.drawing import Style, class_colour, detection_marks, draw_detections
from yolo_ghost.media.images import encode_image, read_image
from yolo_ghost.media.photos import PhotoPainter
from yolo_ghost.media.planes import Planes
from yolo_ghost.media.writer import VideoWriter

PHOTO = np.asarray(Image.open(PORTRAIT))[100:228, 160:352].copy()
FOUND = detections([[31, 41, 120, 99], [0, 0, 192, 128], [150, 70, 171, 90]], [0.9] * 3, [0, 1, 2])


def changed(found, size=(480, 640), **style):
    return draw_detections(np.zeros((*size, 3), np.uint8), found, style=Style(**style)).any(2)


@pytest.mark.parametrize("width", [1, 2, 5])
def test_a_line_has_the_width_that_is_asked_for(width):
    drawn = changed(detections([[100, 100, 200, 300]], [0.9]), line_width=width, labels="none")
    assert drawn[200].sum() == drawn[:, 150].sum() == 2 * width
    assert drawn[100, 100] and drawn[300, 200]
    assert drawn.sum() == (100 + width) * (200 + width) - (100 - width) * (200 - width)


def test_labels_say_less_when_asked():
    found = detections([[100, 100, 200, 300]], [0.9])
    none, name, full, auto = (
        changed(found, labels=kind).sum() for kind in ("none", "name", "full", "auto")
    )
    assert none < name < full == auto


@pytest.mark.parametrize("seed", range(5))
def test_labels_do_not_bury_a_crowd_of_small_objects(seed):
    corners = np.random.default_rng(seed).integers(0, 400, (150, 2))
    found = detections(np.hstack([corners, corners + np.array([12, 20])]), [0.9] * 150)

    def hidden(labels):
        covered = np.zeros((480, 640), bool)
        for mark in detection_marks((640, 480), found, style=Style(labels=labels)):
            left, top, right, bottom = mark.corners
            covered[top:bottom, left:right] |= not isinstance(mark.fill, tuple)
        return max(covered[y : y + 20, x : x + 12].mean() for x, y in corners), covered.sum()

    assert hidden("full")[0] > 0.7
    most, area = hidden("auto")
    assert most <= 0.25 and area > 10_000


def test_an_object_inside_a_larger_one_keeps_its_label():
    found = detections([[0, 0, 640, 480], [300, 200, 320, 230]], [0.9, 0.8])
    assert sum(not isinstance(mark.fill, tuple) for mark in detection_marks((640, 480), found)) == 2


@pytest.mark.parametrize("size", [(2, 2), (6, 200), (128, 192)])
def test_planes_are_painted_as_their_rgb_would_be_converted(random, size):
    boxes = random_boxes(random, 12).clip(0, size[::-1] * 2)
    found = detections(boxes, [0.5] * 12, random.integers(0, 3, 12))
    grey, style = np.full((*size, 3), 90, np.uint8), Style(line_width=3, labels="full")
    marks = detection_marks(size[::-1], found, style=style)
    painted = Planes.from_rgb(grey, 6).paint(marks).frame.to_ndarray().ravel().astype(int)
    # Pillow's YCbCr is BT.601 in full range.
    drawn = Image.fromarray(draw_detections(grey, found, style=style))
    y, *chroma = drawn.convert("YCbCr").split()
    assert np.abs(painted[: grey.size // 3] - 16 - np.ravel(y) * (219 / 255)).max() < 2
    halved = np.ravel([plane.reduce(2) for plane in chroma]) - 128.0
    # A sample that two marks each cover in part cannot tell which part.
    assert np.abs(painted[grey.size // 3 :] - 128 - halved * (224 / 255)).mean() < 2 + 40 / size[0]


@pytest.mark.parametrize(
    ("pixel_format", "matrix", "full_range"),
    [
        ("yuv420p", 1, False),
        ("yuv420p", 2, False),
        ("yuv420p", 1, True),
        ("yuvj420p", 5, True),
        ("yuv422p10le", 1, False),
        ("yuv420p", 9, False),
        ("gray", 2, True),
    ],
)
def test_a_drawn_video_has_its_sources_colours_and_the_boxes_theirs(
    pixel_format, matrix, full_range
):
    with av.open("a.mp4", "w") as container:
        video = container.add_stream("libx264", 25, {"qp": "0"})
        codec = video.codec_context
        codec.width, codec.height, codec.pix_fmt = 192, 128, pixel_format
        codec.colorspace, codec.color_range = matrix, 1 + full_range
        frame = av.VideoFrame.from_ndarray(PHOTO, "rgb24").reformat(format=pixel_format)
        container.mux(video.encode(frame) + video.encode(None))
    (source,), _ = read_all("a.mp4")
    before = source.picture().pixels
    box = detections([[40, 40, 400, 400]], [0.9], [1])
    marks = detection_marks((192, 128), box, style=Style(line_width=24, labels="none"))
    with VideoWriter(Path("b.mp4")) as writer:
        writer.write(Planes.of(source).paint(marks), Fraction(0), Fraction(1, 25))
    after = read_all("b.mp4")[0][0].picture().pixels
    assert cv2.PSNR(after[60:, 60:], before[60:, 60:]) > 35
    assert after[80:, 36:44].mean((0, 1)) == pytest.approx(class_colour(1), abs=4)
    assert np.array_equal(source.picture().pixels, before)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_planes_are_upright_and_lose_nothing(rotation):
    write_video("a.mp4", [PHOTO], rotation=rotation, pixel_format="yuv420p")
    (frame,), _ = read_all("a.mp4")
    assert np.array_equal(Planes.of(frame).to_rgb(), frame.picture().pixels)


def test_a_photos_file_is_its_drawing_encoded():
    Image.fromarray(PHOTO).convert("L").save("grey.jpg")
    Image.fromarray(PHOTO).convert("CMYK").save("cmyk.jpg")
    Image.fromarray(PHOTO).save("a.png")
    turned = [write_turned(f"{turn}.jpg", PHOTO, turn) for turn in range(1, 9)]
    painter = PhotoPainter()
    for path in map(str, [*turned, PORTRAIT, "grey.jpg", "cmyk.jpg", "a.png"]):
        pixels, suffix = read_image(path).pixels, Path(path).suffix
        marks = detection_marks(pixels.shape[1::-1], FOUND)
        expected = encode_image(draw_detections(pixels, FOUND), suffix)
        assert painter.drawing(path, marks, suffix) == expected

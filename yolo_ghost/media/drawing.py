"""Boxes and their labels on a picture."""

import colorsys
import math
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field

from yolo_ghost.core.boxes import Floats, areas, pairwise_intersection
from yolo_ghost.core.spec import Settings
from yolo_ghost.core.structures import Annotations, Detections
from yolo_ghost.media.fonts import font_file
from yolo_ghost.media.pixels import Pixels

Colour = tuple[int, int, int]
Labels = Literal["auto", "full", "name", "none"]
LONGEST_LABEL = 40
LEAST_TEXT = 11
MOST_COVERED, MOST_LABEL_OVERLAP = 0.25, 0.1
WHITE = 255, 255, 255
_FREETYPE = threading.Lock()


class Style(Settings):
    """By default, lines and labels follow the size of the picture and of each object."""

    line_width: int | None = Field(default=None, ge=1, le=1000)
    labels: Labels = "auto"


DEFAULT_STYLE = Style()


class Mark(NamedTuple):
    """A rectangle that is filled with a colour or with a label's pixels."""

    left: int
    top: int
    width: int
    height: int
    fill: Colour | Pixels

    @property
    def corners(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.width, self.top + self.height


def class_colour(label: int) -> Colour:
    """Hues a golden angle apart, so that neighbouring classes differ most."""
    hue, brightness = (0.08 + label * 0.618034) % 1, (1.0, 0.85)[label % 2]
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.85, brightness)
    return round(255 * red), round(255 * green), round(255 * blue)


@lru_cache(maxsize=64)
def _font(path: str | None, height: int) -> Any:
    return ImageFont.truetype(path, height) if path else ImageFont.load_default(height)


@lru_cache(maxsize=2048)
def tag(text: str, height: int, colour: Colour) -> Pixels:
    """Text on a coloured ground, in black or white, whichever reads better."""
    text = " ".join(text.split())[:LONGEST_LABEL]
    with _FREETYPE:
        font = _font(None if text.isascii() else font_file(text), height)
        margin = height // 5
        size = round(font.getlength(text)) + 2 * margin, height + 2 * margin
        image = Image.new("RGB", size, colour)
        ink = "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 130 else "white"
        ImageDraw.Draw(image).text((margin, image.height // 2), text, ink, font, anchor="lm")
    return np.asarray(image)


def paste(canvas: Pixels, patch: Pixels, left: int, top: int) -> None:
    """In place, moved inside the canvas where it would stick out."""
    patch = patch[: canvas.shape[0], : canvas.shape[1]]
    left = max(0, min(left, canvas.shape[1] - patch.shape[1]))
    top = max(0, min(top, canvas.shape[0] - patch.shape[0]))
    canvas[top : top + patch.shape[0], left : left + patch.shape[1]] = patch


def _outline(corners: list[int], thickness: int, colour: Colour) -> list[Mark]:
    """Four bars, centred on the box's edges."""
    left, top, right, bottom = (corner - thickness // 2 for corner in corners)
    across, down = (right - left + thickness, thickness), (thickness, bottom - top + thickness)
    bars = (left, top, *across), (left, bottom, *across), (left, top, *down), (right, top, *down)
    return [Mark(*bar, colour) for bar in bars]


@lru_cache(maxsize=256)
def _tags(words: tuple[str, ...], height: int, colour: Colour) -> Pixels:
    return np.hstack([tag(word, height, colour) for word in words])


def _label(patch: Pixels, left: int, top: int, size: tuple[int, int]) -> Mark:
    """Moved inside the picture where it would stick out."""
    height, width = patch.shape[:2]
    left, top = max(0, min(left, size[0] - width)), max(0, min(top, size[1] - height))
    return Mark(left, top, width, height, patch)


class _Room:
    """Where labels may go: over no other label, and over at most a share of any object."""

    def __init__(self, xyxy: Floats) -> None:
        # A row for each object, and one for the label that it may get.
        self._boxes = np.vstack([xyxy, np.zeros_like(xyxy)]).astype(np.float32)
        self._spare = MOST_COVERED * areas(self._boxes)
        self._count = len(xyxy)

    def take(self, label: Mark) -> bool:
        box = np.array([label.corners], np.float32)
        spare = self._spare - pairwise_intersection(box, self._boxes)[0]
        if spare.min() < 0:
            return False
        self._spare, self._boxes[self._count] = spare, box
        self._spare[self._count] = MOST_LABEL_OVERLAP * label.width * label.height
        self._count += 1
        return True


def _marks(
    size: tuple[int, int],
    xyxy: Floats,
    colours: Iterable[Colour],
    texts: Sequence[tuple[str, ...]],
    style: Style,
) -> list[Mark]:
    """In the order of painting: labels go over all the boxes, and the first over the others."""
    extent = math.sqrt(size[0] * size[1])
    usual_line, usual_text = max(2, round(extent / 400)), max(LEAST_TEXT, round(extent / 50))
    room = _Room(xyxy)
    outlines: list[Mark] = []
    labels: list[Mark] = []
    for corners, colour, words in zip(
        xyxy.round().astype(int).tolist(), colours, texts, strict=True
    ):
        left, top, right, bottom = corners
        side = math.sqrt(max(0, (right - left) * (bottom - top)))
        thickness = style.line_width or max(1, min(usual_line, round(side / 16)))
        outlines += _outline(corners, thickness, colour)
        left -= thickness // 2
        if not words or style.labels == "none":
            continue
        if style.labels != "auto":
            patch = _tags(words, usual_text, colour)
            labels.append(_label(patch, left, top - len(patch), size))
            continue
        # Few sizes, so that a label keeps its own from frame to frame.
        shrink = next((factor for factor in (1, 2 / 3) if 2 * usual_text * factor <= side), 2 / 5)
        height = max(LEAST_TEXT, round(usual_text * shrink))
        patches = (_tags(text, height, colour) for text in dict.fromkeys([words, words[:1]]))
        choices = (
            _label(patch, left, row, size)
            for patch in patches
            for row in (top - len(patch), bottom)
        )
        labels += islice(filter(room.take, choices), 1)
    return outlines + labels[::-1]


def paint(canvas: Pixels, marks: Iterable[Mark]) -> Pixels:
    """In place."""
    for mark in marks:
        left, top, right, bottom = mark.corners
        if isinstance(mark.fill, tuple):
            cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), mark.fill, cv2.FILLED)
        else:
            paste(canvas, mark.fill, left, top)
    return canvas


def detection_marks(
    size: tuple[int, int], found: Detections, scale: float = 1, style: Style = DEFAULT_STYLE
) -> list[Mark]:
    """A track has a colour of its own, and its id leads its label."""
    colours, texts = [], []
    for label, score, track in zip(
        found.labels.tolist(), found.scores.tolist(), found.track_ids(), strict=True
    ):
        words = (found.names[label], f"{score:.2f}")[: 1 if style.labels == "name" else 2]
        texts.append(words if track is None else (f"#{track}", *words))
        colours.append(class_colour(label if track is None else track))
    return _marks(size, found.xyxy * scale, colours, texts, style)


def draw_detections(
    pixels: Pixels, found: Detections, scale: float = 1, style: Style = DEFAULT_STYLE
) -> Pixels:
    """A copy with the detections on it. `scale` is the pixels' size over the original's."""
    size = pixels.shape[1], pixels.shape[0]
    return paint(pixels.copy(), detection_marks(size, found, scale, style))


def _draw(
    pixels: Pixels, xyxy: Floats, colours: Iterable[Colour], texts: Sequence[Sequence[str]]
) -> Pixels:
    """Pictures for checking labels and mistakes leave no text out."""
    size, words = (pixels.shape[1], pixels.shape[0]), [tuple(text) for text in texts]
    return paint(pixels.copy(), _marks(size, xyxy, colours, words, Style(labels="full")))


def draw_annotations(
    pixels: Pixels, truth: Annotations, names: Sequence[str], scale: float = 1
) -> Pixels:
    pairs = zip(truth.labels, truth.counted, strict=True)
    texts = [
        (names[label],) if counted else (names[label], "(ignored)") for label, counted in pairs
    ]
    return _draw(pixels, truth.xyxy * scale, map(class_colour, truth.labels.tolist()), texts)


def draw_marked(
    pixels: Pixels, xyxy: Floats, texts: Sequence[Sequence[str]], colour: Colour
) -> Pixels:
    """A copy with the boxes that have a text in this colour, over the others in white."""
    marked = np.array([bool(text) for text in texts], bool)
    rest = xyxy[~marked]
    canvas = _draw(pixels, rest, [WHITE] * len(rest), [()] * len(rest))
    words = [text for text in texts if text]
    return _draw(canvas, xyxy[marked], [colour] * len(words), words)

"""Boxes and their labels on a picture."""

import colorsys
import threading
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.structures import Annotations, Detections
from yolo_ghost.media.fonts import font_file
from yolo_ghost.media.pixels import Pixels

Colour = tuple[int, int, int]
LONGEST_LABEL = 40
WHITE = 255, 255, 255
_FREETYPE = threading.Lock()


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


def _draw(
    pixels: Pixels, xyxy: Floats, colours: Iterable[Colour], texts: Sequence[Sequence[str]]
) -> Pixels:
    canvas = pixels.copy()
    extent = np.sqrt(canvas.shape[0] * canvas.shape[1])
    thickness, height = max(2, round(extent / 400)), max(11, round(extent / 50))
    corners = xyxy.round().astype(int).tolist()
    rows = list(zip(corners, colours, texts, strict=True))
    for (left, top, right, bottom), colour, _ in rows:
        cv2.rectangle(canvas, (left, top), (right, bottom), colour, thickness)
    # Labels go over all the boxes, and the surest over the others.
    for (left, top, _, _), colour, words in reversed(rows):
        if words:
            patch = np.hstack([tag(word, height, colour) for word in words])
            paste(canvas, patch, left - thickness // 2, top - len(patch))
    return canvas


def draw_detections(pixels: Pixels, found: Detections, scale: float = 1) -> Pixels:
    """A copy with the detections on it. `scale` is the pixels' size over the original's."""
    pairs = zip(found.labels, found.scores, strict=True)
    texts = [(found.names[label], f"{score:.2f}") for label, score in pairs]
    return _draw(pixels, found.xyxy * scale, map(class_colour, found.labels.tolist()), texts)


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

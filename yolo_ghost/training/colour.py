"""Random changes of colour."""

from typing import Any

import cv2
import numpy as np

from yolo_ghost.media.pixels import Pixels


def jitter_colour(
    pixels: Pixels, random: np.random.Generator, hue: float, saturation: float, value: float
) -> Pixels:
    """Turn the hue and scale saturation and value, as one matrix product in RGB.

    `hue` is the largest turn as a share of the circle, and the others are the largest change
    as a share of the original. A trip through HSV costs five times as much.
    """
    most = 2 * np.pi * hue, saturation, value
    turn, colourfulness, brightness = random.uniform(-1, 1, 3) * most
    grey = np.full((3, 3), 1 / 3)
    around_grey = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)
    chroma = np.cos(turn) * (np.eye(3) - grey) + np.sin(turn) * around_grey
    changed: Any = cv2.transform(pixels, (1 + brightness) * (grey + (1 + colourfulness) * chroma))
    return changed

"""The upright box around a shape."""

import math
from collections.abc import Sequence

Corners = tuple[float, float, float, float]
ROTATED = "a rotated box is read as its enclosing box"


def enclosing(coordinates: Sequence[float]) -> Corners:
    """For x, y, x, y and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    if math.isnan(sum(coordinates)):
        return math.nan, math.nan, math.nan, math.nan
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotated(corners: Corners, degrees: float, is_ellipse: bool = False) -> Corners:
    """For a box, or the ellipse in it, that is turned about its centre."""
    x1, y1, x2, y2 = corners
    angle = math.radians(degrees % 180)
    cos, sin = round(abs(math.cos(angle)), 12), round(abs(math.sin(angle)), 12)
    across, down = ((x2 - x1) * cos, (y2 - y1) * sin), ((x2 - x1) * sin, (y2 - y1) * cos)
    width, height = (math.hypot(*pair) if is_ellipse else sum(pair) for pair in (across, down))
    return centred((x1 + x2) / 2, (y1 + y2) / 2, width, height)

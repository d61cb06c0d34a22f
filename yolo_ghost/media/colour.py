"""A decoded video frame's colours as sRGB, also from HDR and YCgCo."""

import threading
from functools import cache
from typing import Any

import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from yolo_ghost.core.errors import InputError
from yolo_ghost.media.pixels import Pixels

# The numbers of ITU-T H.273, by which a video tags its matrix, transfer and primaries.
BT709, UNSPECIFIED, RESERVED, YCGCO, BT2020, BT2020_CONSTANT, PQ, HLG = 1, 2, 3, 8, 9, 10, 16, 18
_NEAREST_MATRIX = {RESERVED: UNSPECIFIED, BT2020_CONSTANT: BT2020, YCGCO: UNSPECIFIED}
# From Y, Cg and Co, with the offset that centres the last two.
_YCGCO_TO_RGB = np.array([[1, -1, 1, 0], [1, 1, 0, -128], [1, -1, -1, 256]], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
# The signal that HDR gives to white paper (ITU-R BT.2408), and where highlights start to flatten.
_WHITE = {PQ: 0.58, HLG: 0.75}
_KNEE = 0.75
_per_thread = threading.local()


def take_tags(frame: Any, source: str) -> tuple[int, int]:
    """The frame's matrix and transfer. It is left with tags that FFmpeg's scaler accepts."""
    matrix, transfer = frame.colorspace, frame.color_trc
    if matrix > BT2020_CONSTANT:
        raise InputError(f"{source}: its colours cannot be read: the matrix is H.273's {matrix}")
    frame.colorspace, frame.color_trc = _NEAREST_MATRIX.get(matrix, matrix), UNSPECIFIED
    return matrix, transfer


def is_hdr(transfer: int) -> bool:
    return transfer in _WHITE


def to_rgb(frame: Any, matrix: int, transfer: int, width: int, height: int) -> Pixels:
    """Scaling while converting the colours saves a full-size RGB frame."""
    if not hasattr(_per_thread, "reformatters"):
        _per_thread.reformatters = VideoReformatter(), VideoReformatter()
    # Each keeps its set-up while its size stays the same.
    reformat = _per_thread.reformatters[width == frame.width].reformat
    options: dict[str, Any] = {"interpolation": "AREA", "threads": 1}
    if matrix == YCGCO:
        options |= {"src_color_range": frame.color_range, "dst_color_range": ColorRange.JPEG}
        planes = reformat(frame, width, height, "yuv444p", **options).to_ndarray()
        pixels: Any = cv2.transform(cv2.merge(list(planes)), _YCGCO_TO_RGB)
    else:
        pixels = reformat(frame, width, height, "rgb24", **options).to_ndarray()
    if not is_hdr(transfer):
        return pixels
    light: Any = cv2.LUT(pixels, _tone_curve(transfer))
    if frame.color_primaries == BT2020:
        light = cv2.transform(light, _BT2020_TO_BT709)
    return _srgb_curve()[light]


def _light(signal: Any, transfer: int) -> Any:
    """The displayed light of ITU-R BT.2100, in any unit."""
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        return (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2


@cache
def _tone_curve(transfer: int) -> NDArray[np.uint16]:
    light = _light(np.linspace(0, 1, 256), transfer) / _light(_WHITE[transfer], transfer)
    flattened = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    return (np.where(light < _KNEE, light, flattened) * 65535).round().astype(np.uint16)


@cache
def _srgb_curve() -> Pixels:
    light = np.linspace(0, 1, 65536)
    signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (signal * 255).round().astype(np.uint8)

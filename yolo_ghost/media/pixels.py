"""The one rule that turns any picture in memory into upright RGB uint8."""

import struct
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError

Pixels = NDArray[np.uint8]
ORIENTATION_TAG = 0x0112
# What Pillow raises on a damaged file. RuntimeError comes from its AVIF decoder.
DAMAGE_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, RuntimeError, struct.error)
# Cubic and Lanczos resampling take floats of 0 to 1 beyond that range, but never by this much.
OVERSHOOT = 0.5
PIXELS_PER_OUTLIER = 10_000


def refuse_huge(width: int, height: int, source: object) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise InputError(
            f"{source}: {width} x {height} is above the limit of {limits.IMAGE_PIXELS:,} pixels"
        )


def from_array(array: NDArray[Any]) -> Pixels:
    """Grey is repeated, alpha is laid on white, and deep values are stretched over 0 to 255."""
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] > 4 or array.size == 0 or array.dtype.kind not in "buif":
        raise InputError(
            f"an image array is height x width x 1 to 4 numbers, not {array.shape} of {array.dtype}"
        )
    refuse_huge(array.shape[1], array.shape[0], "the image array")
    colours = 3 if array.shape[2] >= 3 else 1
    pixels: Any = _eight_bit(array[..., :colours])
    # An alpha of zero throughout is a channel that nobody filled in.
    if array.shape[2] > colours and (alpha := array[..., colours:]).any():
        fractional = array.dtype.kind in "bf" and alpha.max() <= 1 + OVERSHOOT
        opaque = 65535 if array.dtype == np.uint16 else 1 if fractional else 255
        cover = np.clip(alpha.astype(np.float32) / opaque, 0, 1)
        pixels = (pixels * cover + 255 * (1 - cover) + 0.5).astype(np.uint8)
    return np.ascontiguousarray(pixels if colours == 3 else pixels.repeat(3, 2))


def _value_range(values: NDArray[np.float32]) -> tuple[float, float]:
    """The least and greatest value, but for a few hot or dead pixels far from all the others."""
    whole = low, high = float(values.min()), float(values.max())
    few = values.shape[2] * (1 + values[..., 0].size // PIXELS_PER_OUTLIER)
    while low < high:
        upper = values > (low + high) / 2
        count = np.count_nonzero(upper)
        if 0 < count <= few:
            high = float(values.max(where=~upper, initial=low))
        elif values.size - count <= few:
            low = float(values.min(where=upper, initial=high))
        else:
            return low, high
    return whole


def _eight_bit(values: NDArray[Any]) -> Pixels:
    if values.dtype == np.uint8:
        return values
    sixteen_bit = values.dtype.itemsize == 2 and values.dtype.kind in "ui"
    fractional = values.dtype.kind in "bf"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    low, high = _value_range(values)
    if fractional and high <= 1 + OVERSHOOT and low >= -OVERSHOOT * high:
        values *= 255
    elif sixteen_bit or low < 0 or round(high) > 255:
        values = (values - low) * (255 / (high - low)) if high > low else values / 257
    return (values.clip(0, 255) + 0.5).astype(np.uint8)


def from_pillow(image: Image.Image) -> Pixels:
    refuse_huge(*image.size, "the image")
    turn = orientation(image)
    wanted = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != wanted and not image.mode.startswith(("I", "F")):
        image = image.convert(wanted)
    return upright(from_array(np.asarray(image)), turn)


def orientation(image: Image.Image) -> int:
    """From the header alone. Pillow itself turns a TIFF, whose tags are not in `info`."""
    if not image.info.keys() & {"exif", "xmp"} or image.format == "TIFF":
        return 1
    # PNG's own method would decode the pixels, to look for EXIF after them.
    try:
        value = Image.Image.getexif(image).get(ORIENTATION_TAG)
    except DAMAGE_ERRORS:
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def upright(pixels: Any, exif_orientation: int) -> Pixels:
    if exif_orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = (None, 1, -1, 0)[(exif_orientation - 1) % 4]
    return pixels if flip is None else cv2.flip(pixels, flip)

"""Reading and writing image files. The bytes decide the format, never the name."""

import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from yolo_ghost.core import limits
from yolo_ghost.core.boxes import fit_scale
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import PathLike
from yolo_ghost.media.pixels import (
    DAMAGE_ERRORS,
    Pixels,
    from_array,
    from_pillow,
    orientation,
    refuse_huge,
    upright,
)

# These cannot be read. They count as images so that each is named, and none is passed over.
_UNREAD_SUFFIXES = frozenset({".heic", ".heif", ".hif", ".jxl"})
IMAGE_SUFFIXES = _UNREAD_SUFFIXES.union(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".pgm"}
)
_FORMATS = ("PNG", "WEBP", "BMP", "TIFF", "AVIF", "PPM", "GIF")
_UNREAD_START = re.compile(rb"(?P<HEIC>....ftyphe[iv])|(?P<JXL>\xff\n|....JXL )", re.DOTALL)
_JPEG_START = b"\xff\xd8\xff"
_WHOLE_FILE_ENDS = (b"\xff\xd9", b"IEND\xaeB`\x82")
_REDUCED = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: 0,
}


class DecodedImage(NamedTuple):
    """Upright pixels, which may be fewer than the original's width and height."""

    pixels: Pixels
    width: int
    height: int
    # The width over the height of one of the original's pixels.
    pixel_aspect: float = 1

    @classmethod
    def of(cls, pixels: Pixels) -> DecodedImage:
        return cls(pixels, pixels.shape[1], pixels.shape[0])


def is_image_name(name: str) -> bool:
    """Hidden files are not images: macOS leaves a `._name.jpg` beside each photo."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """Every image at any depth, in a stable order."""
    return [path for path in walk(folder) if is_image_name(path.name)]


def walk(folder: Path) -> Iterator[Path]:
    """Files that are not hidden. Links to folders are followed, unless they lead in a circle."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        visible = (name for name in folders if not name.startswith((".", "__MACOSX")))
        above = {path.resolve() for path in (here, *here.parents)} if folders else ()
        folders[:] = sorted(name for name in visible if (here / name).resolve() not in above)
        yield from (here / name for name in sorted(files) if not name.startswith("."))


class _Jpeg(JpegImagePlugin.JpegImageFile):
    def getexif(self) -> Image.Exif:
        """Pillow looks for a resolution here on opening, and refuses the photo over a bad one."""
        return Image.Exif()


class _PillowLimit:
    """Sets Pillow's global pixel limit to ours while any thread reads, then restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, limits.IMAGE_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._theirs


_our_limit = _PillowLimit()


@contextmanager
def opened_image(source: PathLike | bytes) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    path = "the image's bytes" if isinstance(source, bytes) else source
    try:
        with (
            _our_limit,
            io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file,
        ):
            first = file.read(12)
            if not first:
                raise InputError(f"{path}: the file is empty")
            if unread := _UNREAD_START.match(first):
                raise InputError(f"{path}: {unread.lastgroup} cannot be read; convert it to JPEG")
            file.seek(0)
            is_jpeg = first.startswith(_JPEG_START)
            image = _Jpeg(file) if is_jpeg else Image.open(file, formats=_FORMATS)
            refuse_huge(*image.size, path)
            yield image, file
    except UnidentifiedImageError:
        raise InputError(f"{path}: not an image in a format that can be read") from None
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise InputError(f"{path}: is above the limit of {limits.IMAGE_PIXELS:,} pixels") from None
    except (*DAMAGE_ERRORS, cv2.error) as error:
        cause = getattr(error, "strerror", None) or f"cannot be read as an image: {error}"
        raise InputError(f"{path}: {cause}") from None


def is_image_file(path: PathLike) -> bool:
    try:
        with opened_image(path):
            return True
    except InputError:
        return False


def is_plain_jpeg(image: Image.Image) -> bool:
    """OpenCV decodes these. Pillow decodes the rest, such as CMYK."""
    return image.format == "JPEG" and image.mode in ("RGB", "L")


def _upright_size(image: Image.Image, turn: int) -> tuple[int, int]:
    return (image.height, image.width) if turn >= 5 else image.size


def read_header(path: PathLike) -> tuple[int, int, int]:
    """The upright width and height, and the EXIF orientation.

    Only a file that does not end as it should is decoded, to tell whether it is whole.
    """
    with opened_image(path) as (image, file):
        turn = orientation(image)
        image.verify()
        file.seek(-8, io.SEEK_END)
        if file.read().endswith(_WHOLE_FILE_ENDS):
            return *_upright_size(image, turn), turn
    return *read_image(path, (1, 1))[1:3], turn


def read_image(
    path: PathLike | bytes, needed: tuple[int, int] | None = None, fill: bool = False
) -> DecodedImage:
    """With `needed`, a JPEG is decoded no larger than it takes to fit in (or `fill`) that size."""
    with opened_image(path) as (image, file):
        turn = orientation(image)
        if is_plain_jpeg(image):
            width, height = _upright_size(image, turn)
            scale = fit_scale((width, height), needed, fill) if needed else 1
            reduction = next(factor for factor in _REDUCED if factor * min(scale, 1) <= 1)
            flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[reduction]
            return DecodedImage(upright(_decode(file, flags), turn), width, height)
        is_colour = image.mode in ("RGB", "RGBA")
        if is_colour and _has_16_bits(image) and image.format != "BMP":
            # Pillow would keep only the high byte of 16-bit colour.
            deep = _decode(file, cv2.IMREAD_UNCHANGED)
            # The mode tells alpha from a further band, such as infrared.
            pixels = from_array(deep[..., [2, 1, 0, 3][: min(len(image.mode), deep.shape[2])]])
            return DecodedImage.of(upright(pixels, turn if image.format == "PNG" else 1))
        return DecodedImage.of(from_pillow(image))


def _has_16_bits(image: Image.Image) -> bool:
    return ";16" in str(getattr(image, "tile", "")[:1])


def _decode(file: IO[bytes], flags: int) -> Any:
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None:
        raise ValueError("it is truncated or damaged")
    return pixels


def portable_image(path: PathLike) -> tuple[bytes, str]:
    """The content and suffix of a file that every tool shows as we read it.

    That is the file itself, if it is an ordinary JPEG or PNG that needs no turning.
    """
    with opened_image(path) as (image, file):
        suffix = ".jpg" if image.format in ("JPEG", "WEBP", "AVIF") else ".png"
        is_ordinary = image.mode in ("RGB", "L") and not _has_16_bits(image)
        if image.format in ("JPEG", "PNG") and is_ordinary and orientation(image) == 1:
            file.seek(0)
            return file.read(), suffix
    return encode_image(read_image(path).pixels, suffix), suffix


def encode_image(pixels: Pixels, suffix: str) -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()

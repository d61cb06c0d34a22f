"""One image or video frame. Its pixels are decoded on demand, at the size that is needed."""

import io
import os
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
from PIL import Image

from yolo_ghost.core.errors import InputError
from yolo_ghost.media.images import DecodedImage, read_image
from yolo_ghost.media.pixels import DAMAGE_ERRORS, from_array, from_pillow


class Frame(Protocol):
    @property
    def source(self) -> str | None:
        """The file, URL or camera, without credentials. None for an image in memory."""

    @property
    def index(self) -> int | None:
        """The place in its video, from 0."""

    @property
    def time(self) -> Fraction | None:
        """In seconds, from the start of its video."""

    @property
    def held_bytes(self) -> int:
        """Roughly the memory that the frame and its drawing take while they are queued."""

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> DecodedImage:
        """At full size, or at any size that still fits in (or `fill`s) the one needed."""


@dataclass(frozen=True)
class StillImage:
    """A path, a file's bytes, a PIL image or an array."""

    image: Any
    index = None
    time = None

    @classmethod
    def of(cls, image: Any) -> StillImage:
        """Also takes what may be closed or moved later: an open file, a buffer or a tensor."""
        if hasattr(image, "detach") and hasattr(image, "numpy"):
            return cls(_from_tensor(image))
        if isinstance(image, io.TextIOBase):
            raise InputError('the file is open as text; open it with "rb"')
        content = image.read() if hasattr(image, "read") else image
        return cls(bytes(content) if isinstance(content, bytearray | memoryview) else content)

    @property
    def source(self) -> str | None:
        return os.fspath(self.image) if isinstance(self.image, str | os.PathLike) else None

    @property
    def held_bytes(self) -> int:
        """For a file, only the encoded drawing is queued, which is about the size of the file."""
        if self.source:
            return os.path.getsize(self.source) if os.path.isfile(self.source) else 0
        return getattr(self.image, "nbytes", 0)

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> DecodedImage:
        if isinstance(self.image, np.ndarray):
            return DecodedImage.of(from_array(self.image))
        if isinstance(self.image, Image.Image):
            try:
                return DecodedImage.of(from_pillow(self.image))
            except DAMAGE_ERRORS as error:
                raise InputError(f"the PIL image cannot be read: {error}") from None
        if not isinstance(self.image, str | os.PathLike | bytes):
            raise InputError(
                "expected a path, an image file's bytes, a PIL image, an RGB array or a tensor, "
                f"not {type(self.image).__name__}"
            )
        return read_image(self.image, needed, fill)


def _from_tensor(tensor: Any) -> Any:
    """Channels come first in torch, unless the shape leaves no doubt that they come last."""
    # NumPy has no bfloat16.
    values = tensor.float() if tensor.is_floating_point() else tensor
    array = values.numpy(force=True)
    return np.moveaxis(array, 0, 2) if array.ndim == 3 and len(array) <= 4 else array

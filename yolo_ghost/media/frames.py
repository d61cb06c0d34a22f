"""One image or video frame. Its pixels are decoded on demand, at the size that is needed."""

import os
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from PIL import Image

from yolo_ghost.core.errors import InputError
from yolo_ghost.media.images import DecodedImage, read_image
from yolo_ghost.media.pixels import DAMAGE_ERRORS, from_array, from_pillow


class Frame(Protocol):
    @property
    def held_bytes(self) -> int:
        """Roughly the memory that the frame and its drawing take while they are queued."""

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> DecodedImage:
        """At full size, or at any size that still fits in (or `fill`s) the one needed."""


@dataclass(frozen=True)
class StillImage:
    """A path, a PIL image or an array."""

    image: Any

    @property
    def held_bytes(self) -> int:
        """For a file, only the encoded drawing is queued, which is about the size of the file."""
        if isinstance(self.image, str | os.PathLike):
            return os.path.getsize(self.image) if os.path.isfile(self.image) else 0
        return getattr(self.image, "nbytes", 0)

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> DecodedImage:
        if isinstance(self.image, np.ndarray):
            return DecodedImage.of(from_array(self.image))
        if isinstance(self.image, Image.Image):
            try:
                return DecodedImage.of(from_pillow(self.image))
            except DAMAGE_ERRORS as error:
                raise InputError(f"the PIL image cannot be read: {error}") from None
        if not isinstance(self.image, str | os.PathLike):
            raise InputError(
                f"expected a path, a PIL image or an RGB array, not {type(self.image).__name__}"
            )
        return read_image(self.image, needed, fill)

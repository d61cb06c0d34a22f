"""Video frames as the encoder takes them: Y, U and V planes, with colour at half size."""

import threading
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from yolo_ghost.media.colour import BT709, UNSPECIFIED, is_hdr, to_rgb
from yolo_ghost.media.drawing import Mark
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.video import VideoFrame

# For each matrix that every player knows, by its number in H.273: red's and blue's share of Y.
_BT601 = 0.299, 0.114
_LUMA_SHARES = {BT709: (0.2126, 0.0722), UNSPECIFIED: _BT601, 5: _BT601, 6: _BT601}
_ROTATIONS = None, cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE
_per_thread = threading.local()


class Planes(NamedTuple):
    """A frame of its own in limited-range yuv420p, which may be painted on."""

    frame: Any
    matrix: int

    @classmethod
    def from_rgb(cls, pixels: Pixels, matrix: int = BT709) -> Planes:
        """An odd side gains a pixel."""
        odd_height, odd_width = pixels.shape[0] % 2, pixels.shape[1] % 2
        if odd_height or odd_width:
            pixels = np.pad(pixels, [(0, odd_height), (0, odd_width), (0, 0)], "edge")
        rgb = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
        # The scaler's own numbers for BT.709 and BT.601.
        frame = _reformatter().reformat(
            rgb,
            format="yuv420p",
            dst_colorspace=1 if matrix == BT709 else 5,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        return cls(frame, matrix)

    @classmethod
    def of(cls, source: VideoFrame) -> Planes:
        """An upright copy. It goes through RGB only where players need other colours or sides."""
        decoded, turns = source.decoded, source.quarter_turns
        odd = decoded.width % 2 or decoded.height % 2
        is_yuv = decoded.format.name.startswith(("yuv", "nv"))
        if odd or not is_yuv or source.matrix not in _LUMA_SHARES or is_hdr(source.transfer):
            return cls.from_rgb(source.picture().pixels)
        if decoded.format.name != "yuv420p" or decoded.color_range == ColorRange.JPEG:
            ranges = {"src_color_range": decoded.color_range, "dst_color_range": ColorRange.MPEG}
            decoded = _reformatter().reformat(decoded, format="yuv420p", threads=1, **ranges)
        # The decoder predicts later frames from this one's memory.
        size = (decoded.width, decoded.height)[:: -1 if turns % 2 else 1]
        frame = av.VideoFrame(size[0], size[1], "yuv420p")
        for plane, copy in zip(_arrays(decoded), _arrays(frame), strict=True):
            rotation = _ROTATIONS[turns]
            copy[:] = plane if rotation is None else cv2.rotate(plane, rotation)
        return cls(frame, source.matrix)

    @property
    def size(self) -> tuple[int, int]:
        return self.frame.width, self.frame.height

    def to_rgb(self) -> Pixels:
        self.frame.colorspace = self.matrix
        return to_rgb(self.frame, self.matrix, UNSPECIFIED, *self.size)

    def paint(self, marks: Iterable[Mark]) -> Planes:
        """In place. A colour sample that a mark covers in part gets that share of its colour."""
        luma, *chroma = _arrays(self.frame)
        to_yuv = _rgb_to_yuv(self.matrix)
        for mark in marks:
            left, top = max(0, mark.left), max(0, mark.top)
            right, bottom = map(min, mark.corners[2:], self.size, strict=True)
            if left >= right or top >= bottom:
                continue
            rgb = np.array([[mark.fill]], np.uint8) if isinstance(mark.fill, tuple) else mark.fill
            fill = cv2.transform(rgb[: bottom - top, : right - left], to_yuv)
            luma[top:bottom, left:right] = fill[..., 0]
            for channel, plane in enumerate(chroma, 1):
                touched = plane[top // 2 : (bottom + 1) // 2, left // 2 : (right + 1) // 2]
                fine = cv2.resize(touched, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
                fine[top % 2 :, left % 2 :][: bottom - top, : right - left] = fill[..., channel]
                touched[:] = cv2.resize(fine, touched.shape[::-1], interpolation=cv2.INTER_AREA)
        return self


def _reformatter() -> Any:
    """It keeps its set-up from frame to frame."""
    if not hasattr(_per_thread, "reformatter"):
        _per_thread.reformatter = VideoReformatter()
    return _per_thread.reformatter


def _arrays(frame: Any) -> list[Pixels]:
    return [
        np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]


@cache
def _rgb_to_yuv(matrix: int) -> Any:
    red, blue = _LUMA_SHARES[matrix]
    luma = np.array([red, 1 - red - blue, blue])
    u, v = ([0, 0, 1] - luma) / (1 - blue), ([1, 0, 0] - luma) / (1 - red)
    return np.column_stack([np.array([219 * luma, 112 * u, 112 * v]) / 255, [16, 128, 128]])

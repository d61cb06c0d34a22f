"""Writing H.264 in MP4 with the source's timing and sound, as browsers play it."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image, ImageOps

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.signals import deferred_stop
from yolo_ghost.core.storage import writing
from yolo_ghost.media.decoding import fraction, open_video
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.sound import sound_packets
from yolo_ghost.media.video import SQUARE

log = logging.getLogger(__name__)

TIME_BASE = Fraction(1, 90_000)
BT709 = 1


def _fitted(pixels: Pixels, widening: Fraction, width: int, height: int) -> Pixels:
    """As large as fits in that size, on black."""
    shown = float(pixels.shape[1] * widening), pixels.shape[0]
    inner = scaled(shown, fit_scale(shown, (width, height)))
    resized = Image.fromarray(pixels).resize(inner, Image.Resampling.BILINEAR)
    return np.array(ImageOps.pad(resized, (width, height)))


class VideoWriter:
    """The first frame sets the size. Closing it, even on an interrupt, leaves a playable file."""

    def __init__(self, path: Path, sound_from: str | None = None) -> None:
        self.path = path
        self._sound_from = sound_from
        self._stack = ExitStack()
        self._video: Any = None
        self._sound: Iterator[Any] = iter(())
        self._next_sound: Any = None
        self._durations: dict[int, int] = {}
        self._last_pts = -1
        self._reformatter = VideoReformatter()

    def _open(self, width: int, height: int, duration: Fraction, pixel_aspect: Fraction) -> None:
        self._shape = width, height, pixel_aspect
        output = av.open(f"file:{self.path}", "w", "mp4", {"movflags": "+faststart"})
        self._output = self._stack.enter_context(output)
        rate = (1 / duration).limit_denominator(1001)
        video = output.add_stream("libx264", rate, {"preset": "superfast", "crf": "21", "bf": "0"})
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        video.time_base = encoder.time_base = TIME_BASE
        encoder.colorspace, encoder.sample_aspect_ratio = BT709, pixel_aspect
        encoder.thread_type = "FRAME"
        self._video = video
        if self._sound_from:
            self._sound = self._read_sound(self._sound_from)
            self._stack.callback(self._sound.close)
            self._next_sound = next(self._sound, None)

    def _read_sound(self, location: str) -> Generator[Any, None, None]:
        try:
            with open_video(location) as source:
                yield from sound_packets(source, self._output)
        except InputError as error:
            log.warning("%s: the sound stops early: %s", self.path, error)

    def _mux_sound(self, until: Fraction | None) -> None:
        while (packet := self._next_sound) is not None and (
            until is None or packet.dts * fraction(packet.time_base) < until
        ):
            self._next_sound = None
            try:
                self._output.mux(packet)
                self._next_sound = next(self._sound, None)
            except av.FFmpegError as error:
                if isinstance(error, OSError):
                    raise
                log.warning("%s: the sound stops early: %s", self.path, error.strerror)

    def _encode(self, frame: Any) -> None:
        for packet in self._video.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)

    def write(
        self, pixels: Pixels, time: Fraction, duration: Fraction, pixel_aspect: Fraction = SQUARE
    ) -> None:
        # 4:2:0 colour needs even sides.
        odd_height, odd_width = pixels.shape[0] % 2, pixels.shape[1] % 2
        if odd_height or odd_width:
            pixels = np.pad(pixels, [(0, odd_height), (0, odd_width), (0, 0)], "edge")
        with writing(self.path):
            if self._video is None:
                self._open(pixels.shape[1], pixels.shape[0], duration, pixel_aspect)
            if (pixels.shape[1], pixels.shape[0], pixel_aspect) != self._shape:
                pixels = _fitted(pixels, pixel_aspect / self._shape[2], *self._shape[:2])
            rgb = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
            frame = self._reformatter.reformat(
                rgb, format="yuv420p", dst_colorspace=BT709, dst_color_range=ColorRange.MPEG
            )
            frame.pts = self._last_pts = max(round(time / TIME_BASE), self._last_pts + 1)
            frame.time_base = TIME_BASE
            self._durations[frame.pts] = round(duration / TIME_BASE)
            self._encode(frame)
            self._mux_sound(time + duration)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with deferred_stop(), writing(self.path), self._stack:
            if self._video is not None:
                self._encode(None)
                if failure is None:
                    self._mux_sound(None)

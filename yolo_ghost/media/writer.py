"""Writing H.264 in MP4 with the source's timing and sound, as browsers play it."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.signals import deferred_stop
from yolo_ghost.core.storage import writing
from yolo_ghost.media.decoding import fraction, open_video
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.planes import Planes
from yolo_ghost.media.sound import sound_packets
from yolo_ghost.media.video import SQUARE

log = logging.getLogger(__name__)

TIME_BASE = Fraction(1, 90_000)
# Without sub-pixel motion, a pan would take three times the bytes.
X264 = {"preset": "ultrafast", "x264-params": "subme=1:deblock=0,0"}
# Above this size the quantiser is fixed, since choosing one takes a third of the encoder's time.
ADAPTIVE_PIXELS = 1280 * 720


class _Form(NamedTuple):
    size: tuple[int, int]
    pixel_aspect: Fraction
    matrix: int


def _fitted(pixels: Pixels, widening: Fraction, width: int, height: int) -> Pixels:
    """As large as fits in that size, on black."""
    shown = float(pixels.shape[1] * widening), pixels.shape[0]
    inner = scaled(shown, fit_scale(shown, (width, height)))
    resized = Image.fromarray(pixels).resize(inner, Image.Resampling.BILINEAR)
    return np.array(ImageOps.pad(resized, (width, height)))


class VideoWriter:
    """The first frame sets the size. Closing it, even on an interrupt, leaves a playable file."""

    def __init__(
        self, path: Path, sound_from: str | None = None, threads: int | None = None
    ) -> None:
        self.path = path
        self._sound_from, self._threads = sound_from, threads
        self._stack = ExitStack()
        self._video: Any = None
        self._sound: Iterator[Any] = iter(())
        self._next_sound: Any = None
        self._durations: dict[int, int] = {}
        self._last_pts = -1

    def _open(self, form: _Form, duration: Fraction) -> None:
        self._form = form
        output = av.open(f"file:{self.path}", "w", "mp4", {"movflags": "+faststart"})
        self._output = self._stack.enter_context(output)
        rate = (1 / duration).limit_denominator(1001)
        is_small = form.size[0] * form.size[1] <= ADAPTIVE_PIXELS
        quality = {"crf": "20"} if is_small else {"qp": "22"}
        video = output.add_stream("libx264", rate, X264 | quality)
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *form.size, "yuv420p"
        video.time_base = encoder.time_base = TIME_BASE
        encoder.colorspace, encoder.sample_aspect_ratio = form.matrix, form.pixel_aspect
        encoder.thread_type, encoder.thread_count = "FRAME", self._threads or 0
        self._video = video
        if self._sound_from:
            self._sound = self._read_sound(self._sound_from)
            self._stack.callback(self._sound.close)
            self._next_sound = next(self._sound, None)

    def _read_sound(self, location: str) -> Generator[Any]:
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
        self,
        picture: Planes | Pixels,
        time: Fraction,
        duration: Fraction,
        pixel_aspect: Fraction = SQUARE,
    ) -> None:
        planes = picture if isinstance(picture, Planes) else Planes.from_rgb(picture)
        form = _Form(planes.size, pixel_aspect, planes.matrix)
        with writing(self.path):
            if self._video is None:
                self._open(form, duration)
            if form != self._form:
                widening = pixel_aspect / self._form.pixel_aspect
                pixels = _fitted(planes.to_rgb(), widening, *self._form.size)
                planes = Planes.from_rgb(pixels, self._form.matrix)
            frame = planes.frame
            frame.pts = self._last_pts = max(round(time / TIME_BASE), self._last_pts + 1)
            frame.time_base = TIME_BASE
            self._durations[frame.pts] = round(duration / TIME_BASE)
            self._encode(frame)
            self._mux_sound(time + duration)

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with deferred_stop(), writing(self.path), self._stack:
            if self._video is not None:
                self._encode(None)
                if failure is None:
                    self._mux_sound(None)

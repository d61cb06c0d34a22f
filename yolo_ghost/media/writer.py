"""Writing H.264 in MP4 with the source's timing and sound, as browsers play it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from yolo_ghost.media.pixels import Pixels
from yolo_ghost.media.video import VideoFrame, fraction, open_video
from yolo_ghost.storage import writing

log = logging.getLogger(__name__)

TIME_BASE = Fraction(1, 90_000)
BT709 = 1
BROWSER_SOUND = ("aac", "mp3", "mp3float")


def _decoded(packet: Any) -> list[Any]:
    """A cut recording starts or ends within a packet of sound, which is then silence."""
    try:
        return packet.decode()
    except av.InvalidDataError:
        return []


class VideoWriter:
    """Closing it, also after an interrupt, leaves a playable file of the frames so far."""

    def __init__(self, path: Path, sound_from: str | None) -> None:
        self.path = path
        self._sound_from = sound_from
        self._stack = ExitStack()
        self._video: Any = None
        self._sound: Iterator[Any] = iter(())
        self._next_sound: Any = None
        self._durations: dict[int, int] = {}
        self._last_pts = -1
        self._reformatter = VideoReformatter()

    def _open(self, width: int, height: int, first: VideoFrame) -> None:
        self._output = self._stack.enter_context(
            av.open(f"file:{self.path}", "w", "mp4", {"movflags": "+faststart"})
        )
        rate = (1 / first.duration).limit_denominator(1001)
        video = self._video = self._output.add_stream(
            "libx264", rate, {"preset": "superfast", "crf": "21", "bf": "0"}
        )
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        video.time_base = encoder.time_base = TIME_BASE
        encoder.colorspace = BT709
        encoder.thread_type = "FRAME"
        if self._sound_from:
            source = self._stack.enter_context(open_video(self._sound_from))
            if shape := fraction(source.streams.video[0].sample_aspect_ratio):
                encoder.sample_aspect_ratio = 1 / shape if first.decoded.rotation % 180 else shape
            if source.streams.audio and source.streams.audio[0].codec_context:
                self._sound = self._sound_packets(source)
                self._next_sound = next(self._sound, None)

    def _sound_packets(self, source: Any) -> Iterator[Any]:
        original = source.streams.audio[0]
        if original.codec_context.name in BROWSER_SOUND and "mp4" in source.format.name:
            stream, packets = (
                self._output.add_stream_from_template(original),
                source.demux(original),
            )
        else:
            stream = self._output.add_stream(
                "aac", 48_000, layout="mono" if original.codec_context.channels == 1 else "stereo"
            )
            frames = chain.from_iterable(map(_decoded, source.demux(original)))
            packets = (packet for frame in chain(frames, [None]) for packet in stream.encode(frame))
        origin = Fraction(source.start_time or 0, av.time_base)
        for packet in packets:
            if packet.dts is not None:
                shift = round(origin / fraction(packet.time_base))
                packet.pts, packet.dts, packet.stream = (
                    packet.pts - shift,
                    packet.dts - shift,
                    stream,
                )
                yield packet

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

    def write(self, pixels: Pixels, source: VideoFrame) -> None:
        # 4:2:0 colour needs even sides.
        if pixels.shape[0] % 2 or pixels.shape[1] % 2:
            pixels = np.pad(
                pixels, [(0, pixels.shape[0] % 2), (0, pixels.shape[1] % 2), (0, 0)], "edge"
            )
        with writing(self.path):
            if self._video is None:
                self._open(pixels.shape[1], pixels.shape[0], source)
            rgb = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
            frame = self._reformatter.reformat(
                rgb,
                self._video.codec_context.width,
                self._video.codec_context.height,
                "yuv420p",
                dst_colorspace=BT709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts = self._last_pts = max(round(source.time / TIME_BASE), self._last_pts + 1)
            frame.time_base = TIME_BASE
            self._durations[frame.pts] = round(source.duration / TIME_BASE)
            self._encode(frame)
            self._mux_sound(source.time + source.duration)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with writing(self.path), self._stack:
            if self._video is not None:
                self._encode(None)
                if failure is None:
                    self._mux_sound(None)

"""Reading the frames of a video file or a stream."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from yolo_ghost.errors import InputError
from yolo_ghost.media.images import Picture
from yolo_ghost.media.pixels import refuse_huge
from yolo_ghost.media.sources import public_name

STREAM_TIMEOUT = 15.0
FALLBACK_RATE = Fraction(25)
_per_thread = threading.local()
# Before 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if hasattr(av.container.Container, "metadata_errors") else {}
)


def fraction(ratio: Any) -> Fraction:
    """PyAV gives a Fraction or None, and from 19 a type of its own. What is unknown is 0."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


@dataclass(frozen=True)
class VideoFrame:
    decoded: Any
    index: int
    # In seconds, from the start of the file.
    time: Fraction
    duration: Fraction

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> Picture:
        frame = self.decoded
        turns = round(frame.rotation / 90) % 4
        size = width, height = (
            (frame.height, frame.width) if turns % 2 else (frame.width, frame.height)
        )
        if (
            needed
            and (scale := (max if fill else min)(needed[0] / width, needed[1] / height)) <= 0.5
        ):
            size = max(1, round(width * scale)), max(1, round(height * scale))
        if not hasattr(_per_thread, "reformatters"):
            _per_thread.reformatters = VideoReformatter(), VideoReformatter()
        # Scaling while converting the colours saves a full-size RGB frame.
        reformatter = _per_thread.reformatters[needed is None]
        converted = reformatter.reformat(
            frame, *(size[::-1] if turns % 2 else size), "rgb24", interpolation="AREA", threads=1
        )
        return Picture(np.ascontiguousarray(np.rot90(converted.to_ndarray(), turns)), width, height)


@contextmanager
def open_video(source: str, live: bool = False) -> Iterator[Any]:
    """A file is only ever a file: its name is no protocol, and it cannot point at the network."""
    try:
        target, options = (
            (source, {}) if live else (f"file:{source}", {"protocol_whitelist": "file"})
        )
        with av.open(
            target,
            options=options,
            timeout=STREAM_TIMEOUT if live else None,
            **_ANY_TAGS,
        ) as container:
            if not container.streams.video:
                raise InputError(f"{public_name(source)}: has no video")
            yield container
    except av.FFmpegError as error:
        raise InputError(
            f"{public_name(source)}: cannot be read as video: {error.strerror}"
        ) from None


def read_frames(source: str, live: bool = False) -> Generator[VideoFrame, None, None]:
    with open_video(source, live) as container:
        stream = container.streams.video[0]
        decoder, tick = stream.codec_context, fraction(stream.time_base)
        refuse_huge(decoder.width, decoder.height, source)
        # Decoding several frames at once would hold a live stream back by as many.
        decoder.thread_type = "SLICE" if live else "AUTO"
        usual = 1 / fraction(stream.average_rate or stream.guessed_rate or FALLBACK_RATE)
        origin = Fraction(container.start_time or 0, av.time_base)
        previous = None
        for index, frame in enumerate(container.decode(stream)):
            time = None if frame.pts is None else frame.pts * tick - origin
            if time is None or (previous and time <= previous.time):
                time = previous.time + previous.duration if previous else Fraction(0)
            previous = VideoFrame(
                frame, index, time, frame.duration * tick if frame.duration else usual
            )
            yield previous
        if previous is None:
            raise InputError(f"{public_name(source)}: has no frames")
        promised = stream.duration and stream.duration * tick
        if (
            not live
            and promised
            and previous.time + previous.duration < promised - max(1, 2 * usual)
        ):
            raise InputError(
                f"{source}: is truncated: it ends after {float(previous.time):.1f} of "
                f"{float(promised):.1f} seconds"
            )

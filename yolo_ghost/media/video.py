"""The frames of a video file or a URL, with their times and shapes."""

from collections.abc import Generator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np

from yolo_ghost.core.boxes import fit_scale, scaled
from yolo_ghost.media.colour import UNSPECIFIED, take_tags, to_rgb
from yolo_ghost.media.decoding import decoded_frames, fraction, frame_duration, is_live, open_video
from yolo_ghost.media.images import DecodedImage
from yolo_ghost.media.sources import is_http, is_url, public_name

SQUARE = Fraction(1)


@dataclass(frozen=True)
class VideoFrame:
    decoded: Any
    index: int
    # In seconds, from the start of the file.
    time: Fraction
    duration: Fraction
    live: bool
    # An upright pixel's width over its height.
    pixel_aspect: Fraction = SQUARE
    matrix: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    # Where the video's sound can be read from, if it has any.
    sound: str | None = None
    source: str | None = None

    @property
    def held_bytes(self) -> int:
        """The decoded frame, and its drawing."""
        frame = self.decoded
        return sum(plane.buffer_size for plane in frame.planes) + 3 * frame.width * frame.height

    @property
    def quarter_turns(self) -> int:
        """Anticlockwise, to make it upright."""
        return _quarter_turns(self.decoded)

    def picture(self, needed: tuple[int, int] | None = None, fill: bool = False) -> DecodedImage:
        frame, turns = self.decoded, self.quarter_turns
        order = -1 if turns % 2 else 1
        size = width, height = (frame.width, frame.height)[::order]
        aspect = float(self.pixel_aspect)
        shown = width * aspect, height
        if needed and (scale := fit_scale(shown, needed, fill)) <= 0.5:
            size = scaled(shown, scale)
        pixels = to_rgb(frame, self.matrix, self.transfer, *size[::order])
        return DecodedImage(np.ascontiguousarray(np.rot90(pixels, turns)), width, height, aspect)


Frames = Generator[VideoFrame]


def _quarter_turns(frame: Any) -> int:
    return round(frame.rotation / 90) % 4


def read_frames(location: str, threads: int | None = None) -> Frames:
    name = public_name(location)
    with open_video(location) as container:
        stream, live = container.streams.video[0], is_live(location, container)
        tick, usual = fraction(stream.time_base), frame_duration(stream)
        origin = Fraction(container.start_time or 0, av.time_base)
        reopens = not live and (is_http(location) or not is_url(location))
        sound = location if reopens and container.streams.audio else None
        # The container's aspect overrules the codec's, which may change along a broadcast.
        decoder, declared = stream.codec_context, fraction(stream.sample_aspect_ratio)
        overruling = declared if declared != fraction(decoder.sample_aspect_ratio) else None
        decoder.thread_count = threads or 0
        previous = None
        for index, frame in enumerate(decoded_frames(location, container)):
            time = None if frame.pts is None else frame.pts * tick - origin
            if time is None or (previous and time <= previous.time):
                time = previous.time + previous.duration if previous else Fraction(0)
            duration = frame.duration * tick if frame.duration else usual
            aspect = overruling or fraction(decoder.sample_aspect_ratio) or SQUARE
            aspect = 1 / aspect if _quarter_turns(frame) % 2 else aspect
            matrix, transfer = take_tags(frame, name)
            previous = VideoFrame(
                frame, index, time, duration, live, aspect, matrix, transfer, sound, name
            )
            yield previous

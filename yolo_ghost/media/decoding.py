"""Getting every readable frame out of a video, and telling what was lost."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice
from typing import Any

import av

from yolo_ghost.core.errors import InputError
from yolo_ghost.media.pixels import refuse_huge
from yolo_ghost.media.sources import is_http, is_url, public_name

STREAM_TIMEOUT = 15.0
FALLBACK_RATE = Fraction(25)
# H.264 and HEVC give a frame out at most 16 places from where its packet was.
_REORDERED = 32
_OPTIONS = {
    # A file is only ever a file: it cannot point at the network.
    "file": {"protocol_whitelist": "file"},
    # A broken download goes on where it was.
    "http": {"reconnect": "1", "reconnect_delay_max": "4"},
    # UDP loses packets, and stops at firewalls.
    "rtsp": {"rtsp_transport": "tcp"},
}
# Before 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if hasattr(av.container.Container, "metadata_errors") else {}
)


def fraction(ratio: Any) -> Fraction:
    """PyAV gives a Fraction or None, and from 19 a type of its own. What is unknown is 0."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def frame_duration(stream: Any) -> Fraction:
    return 1 / fraction(stream.average_rate or stream.guessed_rate or FALLBACK_RATE)


@contextmanager
def open_video(location: str) -> Iterator[Any]:
    name = public_name(location)
    target, timeout = (location, STREAM_TIMEOUT) if is_url(location) else (f"file:{location}", None)
    options = _OPTIONS.get(target.partition(":")[0].removesuffix("s"), {})
    try:
        with av.open(target, container_options=options, timeout=timeout, **_ANY_TAGS) as container:
            # FFmpeg would play a text file as a terminal's screen.
            if not container.streams.video or container.format.name == "tty":
                raise InputError(f"{name}: has no video")
            decoder = container.streams.video[0].codec_context
            if decoder is None:
                raise InputError(f"{name}: its video is in a codec that cannot be read")
            refuse_huge(decoder.width, decoder.height, name)
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{name}: cannot be read as video: {error.strerror}") from None


def is_live(location: str, container: Any) -> bool:
    """Whether frames come at their own pace: from a URL that tells neither length nor size."""
    if not is_url(location):
        return False
    formats = set(container.format.name.split(","))
    # A playlist's size says nothing about the video that it lists.
    if is_http(location) and not formats & {"hls", "dash"} and container.size > 0:
        return False
    # A live MP4 comes in fragments, and its duration is that of the first few.
    return not (container.streams.video[0].frames if "mp4" in formats else container.duration)


class _DecodingPass:
    """One pass over the frames of an open video. Damaged packets are skipped."""

    def __init__(self, container: Any, thread_type: str) -> None:
        self._container = container
        self._stream = container.streams.video[0]
        self._stream.codec_context.thread_type = thread_type
        # The latest time in each stream, in that stream's own ticks.
        self._ends: dict[int, int] = {}
        self._failure: str | None = None
        self._damaged = 0
        self.frames = 0
        self.gave_last_frame = True

    def _packets(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                if packet.size:
                    index = packet.stream_index
                    if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                        end = start + (packet.duration or 0)
                        self._ends[index] = max(end, self._ends.get(index, end))
                    if index == self._stream.index:
                        yield packet
        except av.FFmpegError as error:
            self._failure = error.strerror
        yield None

    def __iter__(self) -> Iterator[Any]:
        given: deque[int | None] = deque(maxlen=_REORDERED)
        awaited = None
        for packet in self._packets():
            if packet is not None and not packet.is_discard:
                awaited = packet.pts
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                self._damaged += 1
                self.gave_last_frame = packet is not None
                continue
            self.frames += len(frames)
            given.extend(frame.pts for frame in frames)
            yield from frames
        self.gave_last_frame &= awaited is None or awaited in given

    def _seconds(self) -> tuple[float, float]:
        """How far the packets reached, and how far the header says that they go."""
        container, video = self._container, self._stream
        # Without timestamps, the duration is a guess from the bit rate.
        if container.format.flags & av.format.Flags.no_timestamps.value:
            return 0, 0
        if video.duration:
            promised = ((video.start_time or 0) + video.duration) * fraction(video.time_base)
            kinds = {"video", "audio"}
        else:
            promised = Fraction(container.duration or 0, av.time_base)
            kinds = {"video", "audio", "subtitle"}
        reached = [
            end * fraction(container.streams[index].time_base)
            for index, end in self._ends.items()
            if container.streams[index].type in kinds
        ]
        return float(max(reached, default=promised)), float(promised)

    def loss(self) -> str | None:
        """What was wrong with the video, if anything. Call it after the last frame."""
        reached, promised = self._seconds()
        slack = max(2 * float(frame_duration(self._stream)), min(1, promised / 10))
        if self._failure:
            return f"cannot be read past frame {self.frames}: {self._failure}"
        if reached < promised - slack:
            return f"is truncated: it ends after {reached:.1f} of {promised:.1f} seconds"
        if self._damaged:
            return f"is damaged: {self._damaged} of its packets could not be decoded"
        return None


def decoded_frames(location: str, container: Any) -> Iterator[Any]:
    """Every readable frame. If some were lost, InputError is raised after the last one."""
    # Decoding several frames at once would hold a live stream back by as many.
    threaded = not is_url(location)
    first = _DecodingPass(container, "AUTO" if threaded else "SLICE")
    yield from first
    loss = first.loss()
    if threaded and not first.gave_last_frame:
        # When one of the last packets is damaged, PyAV drops what the other threads still hold.
        with open_video(location) as reopened:
            second = _DecodingPass(reopened, "SLICE")
            yield from islice(second, first.frames, None)
            loss = second.loss()
    if loss or not first.frames:
        raise InputError(f"{public_name(location)}: {loss or 'has no frames'}")

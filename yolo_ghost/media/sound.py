"""A video's sound, as the packets of an MP4 that browsers play."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, groupby
from typing import Any

import av

from yolo_ghost.media.decoding import fraction

BROWSER_SOUND = ("aac", "mp3", "mp3float")
RATE = 48_000


def _decoded(packet: Any) -> list[Any]:
    """A cut recording starts or ends within a packet of sound, which is then silence."""
    try:
        return packet.decode()
    except av.InvalidDataError:
        return []


def _resampled(frames: Iterator[Any], layout: str) -> Iterator[Any]:
    """A resampler takes one kind of sound, and a broadcast goes from stereo to 5.1 and back."""
    for _, run in groupby(frames, lambda it: (it.format.name, it.layout.name, it.sample_rate)):
        resampler = av.AudioResampler("fltp", layout, RATE)
        for frame in chain(run, [None]):
            yield from resampler.resample(frame)


def _in_order(frames: Iterator[Any]) -> Iterator[Any]:
    """Where recordings were joined, times overlap or start again, which MP4 does not allow."""
    end = None
    for frame in frames:
        start = round((frame.time or 0) * RATE)
        frame.pts, frame.time_base = start if end is None else max(start, end), Fraction(1, RATE)
        end = frame.pts + frame.samples
        yield frame


def sound_packets(source: Any, output: Any) -> Iterator[Any]:
    """Asking for the first adds their stream to `output`."""
    original = source.streams.audio[0]
    decoder, packets = original.codec_context, source.demux(original)
    if decoder is None:
        return
    if decoder.name in BROWSER_SOUND and "mp4" in source.format.name:
        stream = output.add_stream_from_template(original)
    else:
        layout = "mono" if decoder.channels == 1 else "stereo"
        stream = output.add_stream("aac", RATE, layout=layout)
        frames = _in_order(_resampled(chain.from_iterable(map(_decoded, packets)), layout))
        packets = chain.from_iterable(map(stream.encode, chain(frames, [None])))
    origin = Fraction(source.start_time or 0, av.time_base)
    for packet in packets:
        if packet.dts is not None:
            shift = round(origin / fraction(packet.time_base))
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            yield packet

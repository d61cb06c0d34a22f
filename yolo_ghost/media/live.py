"""Cameras and streams, which do not wait for the detector."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import count

import av
import cv2

from yolo_ghost.core.errors import InputError
from yolo_ghost.media.decoding import FALLBACK_RATE
from yolo_ghost.media.sources import Source, public_name
from yolo_ghost.media.video import Frames, VideoFrame, read_frames

log = logging.getLogger(__name__)

# Seconds to wait before each retry. The count restarts once a connection lasts STEADY_SECONDS.
RETRY_WAITS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
STEADY_SECONDS = 10.0


def source_frames(source: Source, threads: int | None = None) -> Frames:
    """Every frame of a recording. Of a live source, the newest frame each time one is asked for.

    The first is read on the caller's thread: macOS asks for the camera only from the main one.
    """
    is_camera = source.kind == "camera"
    read = partial(read_frames, threads=threads)
    frames = _camera_frames(int(source.location)) if is_camera else read(source.location)
    first = next(frames)
    if first.live:
        stopped = threading.Event()
        rest = frames if is_camera else _reopening(source.location, read, first, frames, stopped)
        yield from _newest(first, rest, stopped)
    else:
        with closing(frames):
            yield first
            yield from frames


def _camera_frames(number: int) -> Frames:
    camera = cv2.VideoCapture(number)
    started = time.monotonic()
    try:
        for index in count():
            delivered, bgr = camera.read()
            if not delivered:
                cause = "stopped giving frames" if index else "cannot be opened"
                raise InputError(f"camera {number}: {cause}")
            frame = av.VideoFrame.from_ndarray(bgr.astype("uint8", copy=False), "bgr24")
            seconds = Fraction(time.monotonic() - started)
            yield VideoFrame(
                frame, index, seconds, 1 / FALLBACK_RATE, live=True, source=str(number)
            )
    finally:
        camera.release()


def _reopening(
    url: str,
    read: Callable[[str], Frames],
    last: VideoFrame,
    frames: Frames,
    stopped: threading.Event,
) -> Frames:
    """The frames after `last`. Their numbers and times run on when the stream is reopened."""
    name, tries = public_name(url), 0
    shift: Fraction | None = Fraction(0)
    connected = heard = time.monotonic()
    while True:
        cause = f"{name}: the connection was closed"
        try:
            with closing(frames):
                for frame in frames:
                    # A broadcast that is over is served as a recording, from its start.
                    if not frame.live:
                        return
                    now = time.monotonic()
                    if shift is None:
                        gap = max(last.duration, Fraction(now - heard))
                        shift, connected = last.time + gap - frame.time, now
                    heard, last = now, replace(frame, index=last.index + 1, time=frame.time + shift)
                    if now - connected > STEADY_SECONDS:
                        tries = 0
                    yield last
        except InputError as error:
            cause = str(error)
        if tries == len(RETRY_WAITS):
            raise InputError(f"{cause}; the stream is lost, after {tries} tries to reopen it")
        if stopped.wait(RETRY_WAITS[tries]):
            return
        log.warning("%s; reopening it", cause)
        frames, shift, tries = read(url), None, tries + 1


def _newest(first: VideoFrame, rest: Frames, stopped: threading.Event) -> Frames:
    """Read on in a thread, and give only the latest frame each time one is asked for."""
    changed = threading.Condition()
    waiting: list[VideoFrame] = []
    failures: list[Exception] = []

    def read() -> None:
        try:
            with closing(rest):
                for frame in rest:
                    if stopped.is_set():
                        break
                    with changed:
                        waiting[:] = [frame]
                        changed.notify()
        except Exception as error:
            failures.append(error)
        with changed:
            stopped.set()
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        yield first
        while True:
            with changed:
                changed.wait_for(lambda: waiting or stopped.is_set())
                if not waiting:
                    break
                frame = waiting.pop()
            yield frame
        if failures:
            raise failures[0]
    finally:
        stopped.set()
        reader.join(1)

"""Cameras and streams, which do not wait for the detector."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import count

import av
import cv2

from yolo_ghost.errors import InputError
from yolo_ghost.media.video import FALLBACK_RATE, VideoFrame


def camera_frames(number: int) -> Generator[VideoFrame, None, None]:
    camera = cv2.VideoCapture(number)
    started = time.monotonic()
    try:
        for index in count():
            delivered, bgr = camera.read()
            if not delivered:
                raise InputError(
                    f"camera {number}: {'stopped giving frames' if index else 'cannot be opened'}"
                )
            frame = av.VideoFrame.from_ndarray(bgr.astype("uint8", copy=False), "bgr24")
            yield VideoFrame(frame, index, Fraction(time.monotonic() - started), 1 / FALLBACK_RATE)
    finally:
        camera.release()


def newest(frames: Generator[VideoFrame, None, None]) -> Iterator[VideoFrame]:
    """Read on in a thread, and give only the latest frame each time one is asked for."""
    changed = threading.Condition()
    waiting: list[VideoFrame] = []
    endings: list[Exception | None] = []

    def read() -> None:
        ending = None
        try:
            with closing(frames):
                for frame in frames:
                    with changed:
                        if endings:
                            return
                        waiting[:] = [frame]
                        changed.notify()
        except Exception as error:
            ending = error
        with changed:
            endings.append(ending)
            changed.notify()

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or endings)
                if not waiting:
                    break
                frame = waiting.pop()
            yield frame
        if endings[0]:
            raise endings[0]
    finally:
        endings.append(None)
        reader.join(1)

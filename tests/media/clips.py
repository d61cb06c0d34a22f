"""Tiny videos, and reading them to their end."""

import av
import numpy as np

from yolo_ghost.core.errors import InputError
from yolo_ghost.inference.detector import video_frames
from yolo_ghost.media.sources import expand


def noise(count, width=32, height=32):
    return list(np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8))


def read_all(source):
    """The frames, and the message that came after them."""
    frames = []
    try:
        for frame in video_frames(expand(source)[0]):
            frames.append(frame)
    except InputError as error:
        return frames, str(error)
    return frames, None


def write_planes(path, planes, **settings):
    """One lossless frame of Y, U and V, with these settings of the encoder."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", 25, {"qp": "0"})
        size = {"height": planes.shape[1], "width": planes.shape[2], "pix_fmt": "yuv444p"}
        for name, value in (size | settings).items():
            setattr(video.codec_context, name, value)
        frame = av.VideoFrame.from_ndarray(planes.astype(np.uint8), "yuv444p")
        container.mux(video.encode(frame) + video.encode(None))
    return path

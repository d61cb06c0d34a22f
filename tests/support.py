"""Small files and values that several tests make."""

import json
import signal
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from matplotlib import get_data_path
from PIL import Image

from yolo_ghost.core.structures import Annotations, Detections

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
# A photo of one person that comes with matplotlib, and her box (model-labelled).
PORTRAIT = Path(get_data_path(), "sample_data/grace_hopper.jpg")
PORTRAIT_BOX = np.array([[40.0, 20, 512, 600]])
QUICK = {"size": 64, "epochs": 1, "init": "scratch", "device": "cpu"}
# The inverse of each EXIF orientation: what a camera would have stored.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, size=(100, 80), kind=None):
    write(path, b"")
    Image.new("RGB", size, "teal").save(path, kind)
    return Path(path)


def write_turned(path, pixels, orientation):
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = orientation
    write(path, b"")
    (image.transpose(STORED[orientation]) if orientation > 1 else image).save(
        path, exif=exif, quality=98, subsampling=0
    )
    return Path(path)


def voc_object(name="cat", box=(11, 21, 50, 60), extra=""):
    corners = "".join(
        f"<{tag}>{value}</{tag}>"
        for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc_xml(*parts):
    return "<annotation>\n" + "\n".join(parts or [voc_object()]) + "\n</annotation>\n"


def coco_json(**changes):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 3, "bbox": [10, 20, 40, 40]}],
        "categories": [{"id": 3, "name": "cat"}],
    }
    return json.dumps(content | changes, indent=1, ensure_ascii=False)


def truth(boxes, labels=None, difficult=None, crowd=None):
    xyxy = np.array(boxes, float).reshape(-1, 4)
    labels, difficult, crowd = (
        np.zeros(len(xyxy), int) if column is None else np.array(column, int)
        for column in (labels, difficult, crowd)
    )
    return Annotations(xyxy, labels, difficult > 0, crowd > 0, (xyxy[:, 2:] - xyxy[:, :2]).prod(1))


def detections(boxes, scores, labels=None):
    labels = np.zeros(len(scores), int) if labels is None else np.array(labels, int)
    return Detections(
        np.array(boxes, float).reshape(-1, 4), np.array(scores, float), labels, ("a", "b", "c")
    )


def random_boxes(random, count, extent=100):
    corners = random.uniform(0, extent, (count, 2))
    return np.hstack([corners, corners + random.uniform(2, extent, (count, 2))])


def write_video(
    path,
    frames,
    rate=Fraction(25),
    times=None,
    rotation=0,
    sound=None,
    codec="libx264",
    pixel_format="yuv444p",
):
    """`times` are in milliseconds, and `sound` is a codec's name."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate, {"crf": "10"} if codec == "libx264" else {})
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        video.codec_context.pix_fmt = pixel_format
        if times:
            video.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            video.set_display_rotation(rotation)
        if sound:
            audio = container.add_stream(sound, 48_000, layout="mono")
            tone = np.sin(np.arange(int(48_000 * len(frames) / rate)) * 0.05, dtype=np.float32)
            samples = av.AudioFrame.from_ndarray(tone[None] / 2, "flt", "mono")
            samples.sample_rate, samples.pts = 48_000, 0
            container.mux(audio.encode(samples) + audio.encode(None))
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = times[index] if times else index
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return Path(path)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def receive_signal(number):
    """As Python does on a signal, without the risk that a real one ends the test process."""
    signal.getsignal(number)(number, None)

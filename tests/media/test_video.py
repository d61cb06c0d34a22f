import time
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.support import json_lines, write, write_video
from yolo_ghost import Detector
from yolo_ghost.data.synthetic import draw_shapes
from yolo_ghost.inference.detector import video_frames
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.media.sources import expand, public_name


@pytest.fixture
def frames(random):
    return [draw_shapes(random, 160, 128)[0] for _ in range(30)]


def probe(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        decoded = list(container.decode(stream))
        times = [frame.time - decoded[0].time for frame in decoded]
        return (
            times,
            container.duration / 1e6,
            decoded,
            stream.codec_context.name,
            [s.codec_context.name for s in container.streams.audio],
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"rate": Fraction(30000, 1001)}),
        ("a.mp4", {"rate": Fraction(21122, 100)}),
        ("a.mp4", {"times": [index * 40 + (index // 10) * 333 for index in range(30)]}),
        ("a.mp4", {"sound": "aac"}),
        ("a.mkv", {"sound": "flac"}),
        ("a.avi", {"codec": "mpeg4", "pixel_format": "yuv420p"}),
    ],
    ids=["ntsc", "211.22", "variable", "aac", "flac", "avi"],
)
def test_every_frame_its_timing_and_its_sound_are_kept(cli, trained, frames, name, options):
    times, duration, *_ = probe(write_video(name, frames, **options))
    run = cli("predict", name, "--model", trained.best, "--out", "out", "--json", "-")
    assert [line["frame"] for line in json_lines(run.out)] == list(range(30))
    new_times, new_duration, decoded, codec, sound = probe("out/a.mp4")
    assert new_times == pytest.approx(times, abs=1e-3)
    assert new_duration == pytest.approx(duration, abs=0.05 if sound else 2e-3)
    assert (codec, decoded[0].format.name, sound) == (
        "h264",
        "yuv420p",
        ["aac"] if "sound" in options else [],
    )
    content = Path("out/a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rotated_and_odd_sized_video_comes_out_upright(cli, trained, frames, rotation):
    upright = frames[0][:127, :159]
    write_video("a.mp4", [np.rot90(upright, -rotation // 90)] * 3, rotation=rotation)
    # OpenCV, which applies the rotation itself, confirms the direction.
    capture = cv2.VideoCapture("a.mp4")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    assert np.abs(capture.read()[1][..., ::-1] - upright.astype(int)).mean() < 4
    line = json_lines(
        cli(
            "predict", "a.mp4", "--model", trained.best, "--out", "out", "--json", "-", "--conf", 1
        ).out
    )[0]
    assert (line["width"], line["height"]) == (159, 127)
    written = probe("out/a.mp4")[2][0]
    assert written.rotation == 0
    assert np.abs(written.to_ndarray(format="rgb24")[:127, :159] - upright.astype(int)).mean() < 5


def test_an_interrupt_leaves_a_playable_file(trained, frames, tmp_path):
    def interrupt(line):
        if '"frame": 11,' in line:
            raise KeyboardInterrupt

    detector = Detector(trained.best)
    with pytest.raises(KeyboardInterrupt):
        PredictionRun(detector, detector.selection(), tmp_path / "out", interrupt).run(
            expand(write_video("a.mp4", frames, sound="aac"))
        )
    assert len(probe("out/a.mp4")[0]) == 12


def test_a_stream_gives_what_the_frames_give_one_by_one(trained, frames):
    detector = Detector(trained.best)
    write_video("a.mp4", frames)
    for found, frame in zip(detector.stream("a.mp4"), probe("a.mp4")[2], strict=True):
        assert found.xyxy == pytest.approx(detector(frame.to_ndarray(format="rgb24")).xyxy, abs=0.5)


def test_a_broken_video_is_named_and_the_others_are_done(cli, trained, frames):
    write("bad.mp4", write_video("a.mp4", frames).read_bytes()[:2000])
    run = cli("predict", "bad.mp4", "a.mp4", "--model", trained.best, "--no-draw", "--json", "-")
    assert (
        run.status == 1 and "bad.mp4: cannot be read" in run.err and len(json_lines(run.out)) == 30
    )


def test_a_camera_is_recorded_until_it_stops(cli, trained, frames, monkeypatch):
    class Camera:
        def __init__(self, number):
            self.frames = iter(frames[:5])

        def read(self):
            time.sleep(0.1)
            frame = next(self.frames, None)
            return frame is not None, frame

        def release(self):
            self.frames = None

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    run = cli("predict", 0, "--model", trained.best, "--out", "out", "--json", "-")
    assert "camera 0: stopped" in run.err and json_lines(run.out)[-1]["frame"] == 4
    assert len(probe("out/camera-0.mp4")[0]) == len(json_lines(run.out))


def test_tags_that_are_not_utf8_do_no_harm(frames):
    content = write_video("a.mp4", frames[:2]).read_bytes()
    write("a.mp4", content.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(video_frames(expand("a.mp4")[0]))) == 2


def test_a_streams_password_is_never_shown():
    assert (
        public_name("rtsp://admin:p@ss@127.0.0.1:554/live?token=1") == "rtsp://127.0.0.1:554/live"
    )

import os
import signal
import sys
import threading
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from tests.media.clips import noise, read_all, write_planes
from tests.support import PORTRAIT, json_lines, write, write_image, write_video
from yolo_ghost import Detector
from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.signals import STOP_SIGNALS, deferred_stop, stop_on_signals
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.media.images import read_image
from yolo_ghost.media.preprocess import resize

HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"
each_signal = pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)


@pytest.fixture
def predict(cli):
    return lambda *words: cli("predict", "--size", 32, "--json", "-", *words)


@pytest.fixture
def heeded():
    """A test run in the background or under `nohup` starts with some signals ignored."""
    earlier = {number: signal.signal(number, lambda *_: None) for number in STOP_SIGNALS}
    yield
    for number, handler in earlier.items():
        signal.signal(number, handler)


def sources(run):
    return [line["source"] for line in json_lines(run.out)]


@each_signal
def test_a_signal_leaves_a_playable_video(predict, heeded, number, monkeypatch):
    def record(self, done):
        if done.found.frame == 11:
            signal.raise_signal(number)

    monkeypatch.setattr(PredictionRun, "_record", record)
    run = predict(write_video("a.mp4", noise(30), sound="aac"), "--out", "out")
    frames, message = read_all("out/a.mp4")
    assert (run.status, len(frames), message) == (130, 12, None)


@each_signal
def test_a_deferred_stop_waits_for_the_end_of_its_block_but_a_second_does_not(heeded, number):
    before, reached = signal.getsignal(number), []
    for count in (1, 2):
        with pytest.raises(KeyboardInterrupt), deferred_stop() as stop:
            reached.append(stop.requested)
            for _ in range(count):
                signal.raise_signal(number)
                reached.append(stop.requested)
    assert reached == [False, True, False, True] and signal.getsignal(number) is before


def test_an_ignored_signal_stays_ignored_and_other_threads_set_no_handler(heeded):
    def work():
        with deferred_stop():
            seen.append(signal.getsignal(signal.SIGINT))

    seen, thread = [], threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [signal.getsignal(signal.SIGINT)]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with stop_on_signals():
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN


def test_lost_frames_give_status_1_and_the_rest_are_drawn(predict):
    content = write_video("a.mkv", noise(30)).read_bytes()
    run = predict(write("a.mkv", content[: len(content) // 2]), "--out", "out")
    assert run.status == 1 and "a.mkv: is truncated" in run.err
    assert len(read_all("out/a.mp4")[0]) == len(sources(run)) > 10


def test_heic_photos_are_named(cli, predict):
    write("set/classes.txt", "cat")
    for name in "abcd":
        write(f"set/{name}.txt", "0 0.5 0.5 0.2 0.2")
        write("set/d.HEIC", HEIC) if name == "d" else write_image(f"set/{name}.jpg")
    for run in (predict("set"), cli("check", "--data", "set")):
        assert run.status == 1 and "HEIC cannot be read" in run.out + run.err
        assert "d.HEIC" in run.out + run.err


@pytest.mark.parametrize("out", [[], ["--out", "."], ["--out", "drawn"]])
def test_earlier_drawings_are_not_read_again(predict, out):
    originals = [write_image(name).name for name in ("a.bmp", "a.jpg", "a.png", "a.tif")]
    originals.append(write_video("b.mp4", noise(1)).name)
    assert sources(predict(".", *out)) == originals
    again = predict(".", *out)
    assert sources(again) == originals and "5 earlier drawings are left out" in again.err


def test_drawings_are_read_when_they_are_asked_for(predict):
    names = [write_image(f"a.{suffix}").name for suffix in ("bmp", "jpg", "png", "tif")]
    predict(*names, "--out", "out")
    assert sources(predict("out", "--no-draw")) == [os.path.join("out", name) for name in names]


def test_sources_may_follow_only(predict):
    write_image("a.jpg")
    write_image("dog/b.jpg")
    run = predict("--conf", 0.0001, "--size", 64, "--only", "person", "dog", "a.jpg")
    assert sources(run) == ["a.jpg"]
    assert {found["label"] for found in json_lines(run.out)[0]["detections"]} <= {"person", "dog"}
    assert "did you mean 'dog'" in predict("--only", "person", "dgo", "a.jpg").err
    assert "absent.jpg: no such file" in predict("--only", "person", "absent.jpg").err
    assert "name a SOURCE" in predict("--only", "person").err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_standard_output_gets_one_message(predict, monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        run = predict(write_image("a.jpg"))
    assert run.status == 2
    assert run.err.endswith("error: standard output: cannot be written: No space left on device\n")


def test_wide_pixels_are_detected_as_shown_and_boxed_as_stored(cli):
    from matplotlib import cbook

    photo = read_image(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)).pixels
    planes = np.asarray(Image.fromarray(resize(photo, 80, 192)).convert("YCbCr"))
    write_planes("wide.mp4", planes.transpose(2, 0, 1), sample_aspect_ratio=Fraction(2))
    shown = Detector(size=192)(resize(read_all("wide.mp4")[0][0].picture().pixels, 160, 192))
    line = json_lines(cli("predict", "wide.mp4", "--size", 192, "--out", "out", "--json", "-").out)[
        0
    ]
    assert (line["width"], line["height"]) == (80, 192)
    assert line["detections"][0]["score"] == pytest.approx(shown.scores[0], abs=0.01)
    assert line["detections"][0]["box"] == pytest.approx(shown.xyxy[0] / [2, 1, 2, 1], abs=0.5)
    with av.open("out/wide.mp4") as drawn:
        assert drawn.streams.video[0].sample_aspect_ratio == 2


@pytest.fixture
def like_cuda(monkeypatch):
    """Eight threads, each with batches of 16; the network is left out."""
    detector = Detector()
    detector.runtime = SimpleNamespace(streams=8, batch=16)
    monkeypatch.setattr(detector, "_detect", lambda frames, *_: [len(frames)] * len(frames))
    return detector


@pytest.mark.parametrize(("megabytes", "batch"), [(1, 16), (37, 1), (150, 1)])
def test_frames_in_flight_are_bounded_in_bytes(like_cuda, megabytes, batch):
    taken = []
    frames = (taken.append(n) or SimpleNamespace(held_bytes=megabytes * 10**6) for n in range(320))
    results = like_cuda.detect_frames(frames, like_cuda.selection(), lambda _, size: size)
    for given, size in enumerate(results):
        assert size == batch
        assert (len(taken) - given) * megabytes * 10**6 <= limits.FRAME_BYTES_IN_FLIGHT
    assert given == 319


def test_a_part_batch_is_given_before_a_videos_loss_is_raised(like_cuda):
    def frames():
        yield from [SimpleNamespace(held_bytes=1)] * 20
        raise InputError("cut")

    given = []
    with pytest.raises(InputError, match="cut"):
        given.extend(like_cuda.detect_frames(frames(), like_cuda.selection(), lambda *_: 1))
    assert len(given) == 20


def test_a_photo_starts_no_other_process(python):
    script = (
        "import sys, psutil; from yolo_ghost.cli.main import main; "
        "main(sys.argv[1:]); print(psutil.Process().children())"
    )
    assert python("-c", script, "predict", PORTRAIT, "--no-draw").out.endswith("[]\n")


def test_crops_are_named_after_their_own_drawing_and_fit_a_file_name(cli):
    write_image("a/x.jpg")
    for name in ("x", "y" * 250):
        write(f"b/{name}.jpg", PORTRAIT.read_bytes())
    assert cli("predict", "a", "b", "--crops", "--only", "person", "--out", "out").status == 0
    crops = sorted(path.name for path in Path("out/crops/person").glob("*-0.jpg"))
    assert crops == ["x-2-0.jpg", "y" * 200 + "-0.jpg"]

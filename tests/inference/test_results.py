import gc
import io
import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.media.clips import noise, read_all
from tests.support import PORTRAIT, json_lines, write, write_image, write_turned, write_video
from yolo_ghost import Detections, Detector, InputError
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.media import frames, video
from yolo_ghost.media.originals import RECENT_FRAMES, Original
from yolo_ghost.media.sources import expand

PHOTO = np.asarray(Image.open(PORTRAIT))


@pytest.fixture(scope="module")
def detector():
    return Detector("voc", size=160)


def spy(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *words: calls.append(words) or function(*words))
    return calls


def test_every_form_of_an_image_gives_the_same_result(detector):
    import torch

    Image.fromarray(PHOTO).save("a.png")
    content, tensor = Path("a.png").read_bytes(), torch.tensor(PHOTO).permute(2, 0, 1)
    forms = [Path("a.png"), content, bytearray(content), io.BytesIO(content), Image.open("a.png")]
    forms += [tensor, (tensor / 255).requires_grad_(), torch.tensor(PHOTO), tensor.bfloat16()]
    expected, results = detector(PHOTO), detector(forms)
    assert expected.names[expected.labels[0]] == "person"
    assert [found.source for found in results] == ["a.png"] + [None] * 8
    for found in results + detector(torch.stack([tensor, tensor])):
        assert found.xyxy == pytest.approx(expected.xyxy, abs=1)
        assert (found.frame, found.time, found.tracks) == (None, None, None)
        assert (found.width, found.height) == (512, 600) and np.array_equal(found.image, PHOTO)


def test_a_list_keeps_its_order_and_names_its_bad_item(detector):
    images = [PHOTO[:height] for height in (600, 100, 300, 200, 500)]
    assert [found.height for found in detector(images)] == [600, 100, 300, 200, 500]
    assert detector([]) == []
    with pytest.raises(InputError, match="item 1: the image's bytes: not an image"):
        detector([PHOTO, b"<html>"])


def test_a_file_is_decoded_in_full_once_and_only_when_asked(detector, monkeypatch):
    reads = spy(monkeypatch, frames, "read_image")
    found = detector(write_turned("a.jpg", PHOTO, 6))
    assert [needed for _, needed, _ in reads] == [(160, 160)]
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    assert np.abs(found.image.astype(int) - PHOTO).mean() < 1
    found[:1].draw(), found.crops()
    assert [needed for _, needed, _ in reads] == [(160, 160), None]


def test_a_replaced_file_is_not_taken_for_the_image(detector):
    found = detector(write_image("a.jpg"))
    write_image("a.jpg", (300, 200))
    with pytest.raises(InputError, match=r"a\.jpg: has changed"):
        found.draw()


def test_drawing_and_crops_leave_the_image_alone(detector):
    pixels = PHOTO.copy()
    found = replace(detector(pixels)[0], xyxy=np.array([[10.6, 20.2, 30.1, 600]]))
    (crop,) = found.crops()
    assert np.array_equal(crop, PHOTO[20:, 10:31])
    crop[:] = 0
    plain, labelled = ((found.draw(1, labels) != PHOTO).any(2).sum() for labels in (False, True))
    assert 1000 < plain < 1250 < labelled and np.array_equal(pixels, PHOTO)
    assert found[:0].crops() == [] and np.array_equal(found[:0].draw(), PHOTO)
    with pytest.raises(InputError, match="line_width"):
        found.draw(line_width=0)


def test_a_selection_keeps_its_origin_and_its_tracks(detector):
    found = detector(PORTRAIT, conf=0.0001, max_detections=3)
    found = replace(found, tracks=np.array([4, -1, 7]))
    assert [entry["track"] for entry in found[1:].to_json()] == [None, 7]
    assert [(one.source, one.xyxy.shape) for one in found] == [(str(PORTRAIT), (1, 4))] * 3
    assert isinstance(found, Detections) and "track" not in detector(PORTRAIT).to_json()[0]


def test_a_notebook_shows_the_drawing_and_shrinks_a_large_one(detector):
    found = detector(PHOTO)
    assert np.array_equal(Image.open(io.BytesIO(found._repr_png_())), found.draw())
    wide = detector(np.zeros((100, 2560, 3), np.uint8))
    assert Image.open(io.BytesIO(wide._repr_png_())).size == (1280, 50)


def test_kept_results_of_a_video_hold_few_frames_and_still_have_their_images(detector, monkeypatch):
    def held():
        gc.collect()
        return sum(type(thing) is video.VideoFrame for thing in gc.get_objects())

    times = [index * 40 + index // 10 * 500 for index in range(30)]
    write_video("a.mp4", noise(30), times=times)
    expected = [frame.picture().pixels for frame in read_all("a.mp4")[0]]
    before, passes = held(), spy(monkeypatch, video, "read_frames")
    results = list(detector.stream("a.mp4"))
    assert held() - before <= RECENT_FRAMES
    assert [(found.source, found.frame) for found in results] == [("a.mp4", n) for n in range(30)]
    assert [1000 * found.time for found in results] == pytest.approx(times)
    copy = pickle.loads(pickle.dumps(results[5]))
    for index in [*range(3, 30), 1, 2]:
        assert np.array_equal(results[index].image, expected[index])
    assert len(passes) == 2 and np.array_equal(copy.image, expected[5])


def test_a_result_can_go_to_another_process(detector):
    for source in (PORTRAIT, PHOTO):
        found = detector(source)
        assert np.array_equal(pickle.loads(pickle.dumps(found)).draw(), found.draw())


class Grid:
    """A runtime that finds 400 squares, the first two of other classes."""

    name, streams, batch = "grid", 1, 1

    def __init__(self, spec):
        self.spec = spec

    def __call__(self, images, *_):
        corners = 8 * np.mgrid[:20, :20].reshape(2, -1).T.astype(np.float32)
        classes = np.eye(20, dtype=np.float32)[[1, 2] + [0] * 398]
        scores = np.linspace(0.9, 0.5, 400, dtype=np.float32)
        return [Candidates(np.hstack([corners, corners + 6]), scores, classes)] * len(images)


def test_the_cap_is_told_on_each_result_and_logged_once(detector, caplog):
    dense, square = Detector(Grid(detector.spec)), PHOTO[:160, :160]
    assert not dense(square, max_detections=500).capped
    assert dense(square, max_detections=1).capped and not caplog.text
    assert all(found.capped and len(found) == 300 for found in dense([square] * 2))
    assert caplog.text.count("reached the cap of 300") == 1 and "max_detections" in caplog.text


def test_crops_are_saved_by_class_and_replace_nothing(cli):
    write("in/deep/a.png", b"")
    Image.fromarray(PHOTO).save("in/deep/a.png")
    write_video("in/b.mp4", [PHOTO] * 2)
    words = "in --model voc --size 160 --crops --no-draw --out out --json - --max-detections 1"
    for _ in range(2):
        lines = json_lines(cli("predict", *words.split()).out)
    names = {path.as_posix() for path in Path("out").rglob("*.*")}
    stems = "deep/a-0%s.png", "b-000000-0%s.jpg", "b-000001-0%s.jpg"
    assert names == {f"out/crops/person/{stem % end}" for stem in stems for end in ("", "-2")}
    assert [line.get("time") for line in lines] == [0, 0.04, None]
    box = np.array(lines[2]["detections"][0]["box"])
    crop = Image.fromarray(PHOTO).crop([*np.floor(box[:2]), *np.ceil(box[2:])])
    assert np.array_equal(Image.open("out/crops/person/deep/a-0.png"), crop)


def test_a_class_name_cannot_lead_crops_out_of_their_folder(detector):
    names = ("..", "../up", "/猫", *detector.names[3:])
    odd = Detector(Grid(detector.spec.model_copy(update={"names": names})))
    run = PredictionRun(odd, odd.selection(max_detections=3), None, crops=Path("out"))
    run.run(expand(write_image("a.jpg", (160, 160))))
    written = {path.as_posix() for path in Path().rglob("a-*")}
    assert written == {"out/___up/a-0.jpg", "out/_猫/a-1.jpg", "out/__/a-2.jpg"}


def test_the_command_draws_in_the_style_that_is_asked_for(cli, detector):
    Image.fromarray(PHOTO).save("a.png")
    words = "predict a.png --model voc --size 160 --out out --labels name --line-width"
    assert cli(*words.split(), 0).status == 2 and cli(*words.split(), 7).status == 0
    assert np.array_equal(Image.open("out/a.png"), detector("a.png").draw(7, "name"))


FORKING = """
import os, sys, psutil
from yolo_ghost import Detector
detector, content = Detector("voc", sys.argv[2], size=96, threads=1), open(sys.argv[1], "rb").read()
expected = detector(content).to_json()
if not os.fork():
    same = all(detector(content).to_json() == expected != [] for _ in range(3))
    print(same, psutil.Process().num_threads(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("runtime", ["auto", "onnxruntime"])
def test_a_forked_worker_answers_on_one_thread(python, runtime):
    assert python("-c", FORKING, PORTRAIT, runtime).out.split() == ["True", "1"]


def test_a_window_is_shown_each_drawing(detector):
    def show(pixels, still):
        shown.append((pixels, still))
        return True

    shown, sources = [], [PORTRAIT, write_video("a.mp4", [PHOTO])]
    run = PredictionRun(detector, detector.selection(), Path("out"), show=show)
    for source, still in zip(sources, (True, False), strict=True):
        run.run(expand(source))
        assert np.array_equal(shown[-1][0], next(detector.stream(source)).draw())
        assert shown[-1][1] == still


def test_a_live_frame_is_pickled_as_its_pixels():
    (frame,), _ = read_all(write_video("a.mp4", noise(1)))
    original = pickle.loads(pickle.dumps(Original.of(replace(frame, live=True))))
    assert np.array_equal(original.pixels, frame.picture().pixels)


def test_results_can_be_looked_up_and_their_images_painted_on(detector):
    Image.fromarray(PHOTO).save("a.png")
    results = detector(["a.png"] * 2, conf=0.01)
    assert results.index(results[1]) == 1 and results[0].image.flags.writeable
    with open("a.png") as text, pytest.raises(InputError, match='"rb"'):
        detector(text)

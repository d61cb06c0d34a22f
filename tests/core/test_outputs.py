"""No command replaces a file that is not its own output."""

import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import json_lines, write, write_image
from yolo_ghost import InputError
from yolo_ghost.core.outputs import SCORES, Output
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.storage import bundled_model, json_output, write_json, write_outputs
from yolo_ghost.data.synthetic import write_shapes
from yolo_ghost.evaluation.plots import plot_history

MODEL = "--model", bundled_model().with_suffix(".onnx"), "--runtime", "onnxruntime", "--size", 32
EVAL = "eval", "--data", "data", *MODEL
CHECK = "check", "--data", "data"
EARLIER = '{"source": "a.jpg", "frame": null, "width": 1, "height": 1, "detections": []}\n'
LATER = EARLIER.replace("a.jpg", "b.jpg")


@pytest.fixture
def data():
    write_shapes(Path("data"), train=1, val=1)
    write("data/data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog, cow]")


@pytest.fixture
def forget(monkeypatch, tmp_path_factory):
    """As on another machine, or after a release that kept no records."""
    return lambda: monkeypatch.setenv("YOLO_GHOST_CACHE", str(tmp_path_factory.mktemp("cache")))


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, words, message):
    before = files()
    run = cli(*words)
    assert run.status == 2 and message in run.err and files() == before


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("command", "name", "content"),
    [
        (CHECK, "val.jpg", None),
        (CHECK, "report.json", '{"format": "mine"}'),
        (EVAL, "report.json", '{"images": 3}'),
        (EVAL, "report.json", EARLIER),
        (EVAL, "scores.json", '{"alice": 3}'),
        (EVAL, "detections.json", '[{"image_id": 1, "category_id": 1}]'),
        (EVAL, "per_class.csv", "class,objects\n"),
        (EVAL, "mistakes.csv", "mine"),
        (EVAL, "pr_curves.png", None),
        (EVAL, "confusion_matrix.png", None),
        (EVAL, "worst/worst-12.jpg", None),
    ],
)
def test_a_users_file_stops_the_command_before_its_work(cli, command, name, content, monkeypatch):
    monkeypatch.delattr("yolo_ghost.evaluation.scoring.detect_records")
    write(name, content) if content else write_image(name, (1944, 64))
    words = *command, "--out", ".", "--json", "report.json"
    assert_refused(cli, words, f"{name}: this command would overwrite")


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(("command", "name"), [(CHECK, "train.jpg"), (EVAL, "detections.json")])
def test_a_command_replaces_its_own_outputs_until_they_are_edited(cli, command, name, forget):
    words = *command, "--out", "out", "--json", "report.json"
    assert cli(*words).status == cli(*words).status == 0
    forget()
    assert cli(*words).status == 0
    write(f"out/{name}", Path("out", name).read_bytes() + b" ")
    assert_refused(cli, words, f"{name}: this command would overwrite this file, which has changed")


@pytest.mark.usefixtures("data")
def test_results_that_eval_only_read_do_not_become_its_own(cli):
    result = {"image_id": "val0", "category_id": 0, "bbox": [1, 1, 9, 9], "score": 1}
    theirs = write("out/detections.json", json.dumps([result]))
    assert cli("eval", "--data", "data", "--detections", theirs, "--out", "out").status == 0
    assert_refused(cli, (*EVAL, "--out", "out"), "detections.json: this command would overwrite")


@pytest.mark.usefixtures("data")
def test_scores_alone_do_not_vouch_for_the_results_beside_them(cli):
    assert cli(*EVAL, "--json", "scores.json").status == 0
    write("detections.json", '[{"image_id": 1, "category_id": 1}]')
    assert_refused(cli, (*EVAL, "--out", "."), "detections.json: this command would overwrite")


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--out", "out", "--json", "out/detections.json"), "cannot hold both"),
        (("--out", "data/data.yaml"), "data.yaml is a file"),
        (("--out", "out", "--json", "data"), "data is a folder"),
    ],
)
def test_outputs_that_cannot_be_written_are_refused_first(cli, words, message):
    assert_refused(cli, (*EVAL, *words), message)


@pytest.mark.usefixtures("data")
def test_a_dark_photo_is_not_taken_for_a_sheet(cli, random):
    cv2.imwrite("train.jpg", random.integers(20, 60, (64, 1944), np.uint8))
    assert_refused(cli, (*CHECK, "--out", "."), "train.jpg: this command would overwrite")


def test_import_replaces_only_an_imported_model(cli, monkeypatch):
    def convert(checkpoint, **_):
        return ModelSpec(names=["a"]), checkpoint.name.encode()

    monkeypatch.setattr("yolo_ghost.models.weights.importers.import_reference", convert)
    words = "--classes", "classes.txt", "--out", "m.safetensors"
    assert cli("import", "a.pth", *words).status == cli("import", "b.pth", *words).status == 0
    assert files() == {"m.safetensors": b"b.pth"}
    shutil.copy(bundled_model(), "m.safetensors")
    assert_refused(cli, ("import", "a.pth", *words), "would overwrite")


def test_trainings_chart_replaces_only_itself(forget):
    rows, path = [defaultdict(float)], write("config.yaml", "").with_name("curves.png")
    plot_history(rows, path)
    forget()
    plot_history(rows, path)
    with pytest.raises(InputError, match="would overwrite"):
        plot_history(rows, write_image(path))


def test_a_file_that_appears_during_the_work_stops_every_write():
    write("b.json", "mine")
    with pytest.raises(InputError, match=r"b\.json"):
        write_outputs({Output(Path(name), SCORES): b"{}" for name in ("a.json", "b.json")})
    assert files() == {"b.json": b"mine"}


def test_links_empty_files_and_devices_are_written_through():
    Path("link.json").symlink_to("a.json")
    with write("a.json", "").open() as held:
        write_json("link.json", SCORES, 1)
        assert held.read() == "1\n"
    write_json("link.json", SCORES, 2)
    assert Path("link.json").is_symlink() and Path("a.json").read_text() == "2\n"
    write_json(os.devnull, SCORES, 3)
    with json_output(os.devnull) as file:
        file.write(LATER)


def test_a_failing_predict_leaves_the_earlier_results(cli):
    options = *MODEL, "--json", "found.jsonl"
    assert cli("predict", write_image("a.jpg"), "--no-draw", *options).status == 0
    assert_refused(cli, ("predict", write("broken.jpg", "no"), "--no-draw", *options), "broken.jpg")
    assert_refused(cli, ("predict", "a.jpg", "--out", "a.jpg", *options), "cannot be written")
    assert cli("predict", write_image("b.jpg"), "--no-draw", *options).status == 0
    assert [line["source"] for line in json_lines(Path("found.jsonl").read_text())] == ["b.jpg"]
    assert sorted(files()) == ["a.jpg", "b.jpg", "broken.jpg", "found.jsonl"]


@pytest.mark.parametrize(
    ("ending", "lines", "left"),
    [
        (KeyboardInterrupt, LATER, {"found.jsonl": LATER}),
        (KeyboardInterrupt, "", {"found.jsonl": EARLIER}),
        (InputError, LATER, {"found.jsonl": EARLIER, "found-unfinished.jsonl": LATER}),
    ],
)
def test_lines_are_streamed_and_outlast_a_stop(ending, lines, left):
    path = write("found.jsonl", EARLIER)
    with pytest.raises(ending), json_output(path) as file:
        file.write(lines)
        assert path.read_text() == lines
        raise ending
    assert {name: Path(name).read_text() for name in files()} == left
    with json_output(path) as file:
        file.write(LATER)

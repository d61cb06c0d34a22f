"""`label`: what it writes is read back, by us and by supervision, as what `predict` finds."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import supervision
from PIL import Image

import yolo_ghost
from tests.support import (
    PORTRAIT,
    json_lines,
    random_boxes,
    receive_signal,
    truth,
    write,
    write_turned,
    write_video,
)
from yolo_ghost import InputError
from yolo_ghost.core.structures import Record
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.data.writers import WRITERS, writer_for
from yolo_ghost.inference.labelling import Labelling
from yolo_ghost.media.images import read_header, read_image

MODEL = {"model": "voc", "size": 128, "runtime": "onnxruntime"}
FLAGS = [word for key, value in MODEL.items() for word in (f"--{key}", value)]


@pytest.fixture
def photo():
    return np.asarray(Image.open(PORTRAIT).resize((128, 150)))


@pytest.fixture
def clip(photo):
    return write_video("clip.mp4", [photo[:, left : left + 112] for left in range(0, 14, 2)])


def as_others_read(kind):
    load = supervision.DetectionDataset
    if kind == "yolo":
        return load.from_yolo("out/images/train", "out/labels/train", "out/data.yaml")
    if kind == "coco":
        return load.from_coco("out/images/train", "out/annotations/instances_train.json")
    return load.from_pascal_voc("out/JPEGImages", "out/Annotations")


@pytest.mark.parametrize("kind", WRITERS)
def test_it_gives_back_the_boxes_of_predict(kind, photo, clip, cli):
    Path("photos/day 1").mkdir(parents=True)
    Image.fromarray(photo).save("photos/A.JPG")
    Image.fromarray(photo[:, ::-1]).save("photos/a.png")
    Image.new("RGB", (64, 48), "grey").save("photos/classes.bmp")
    write_turned("photos/day 1/#猫.jpg", photo, 6)
    options = "photos", clip, *FLAGS, "--conf", 0.05
    lines = json_lines(cli("predict", *options, "--json", "-", "--no-draw").out)
    names = ["A.jpg", "a-2.png", "classes-2.png", "day_1__猫.jpg"]
    names += [f"clip_frame_00000{frame}.jpg" for frame in (0, 3, 6)]
    wanted = dict(zip(names, lines[:4] + lines[4::3], strict=True))
    assert sum(len(line["detections"]) for line in wanted.values()) >= 6

    assert cli("label", *options, "--every", 3, "--format", kind, "--out", "out").status == 0
    dataset, others = open_dataset("out"), as_others_read(kind)
    assert not dataset.problems and dataset.names == yolo_ghost.Detector(**MODEL).names
    records = {Path(record.path).name: record for record in dataset.splits["train"]}
    theirs = {Path(path).name: found for path, found in others.annotations.items()}
    assert records.keys() == theirs.keys() == wanted.keys()
    for name, line in wanted.items():
        assert read_header(records[name].path) == (line["width"], line["height"], 1)
        boxes, ours = [found["box"] for found in line["detections"]], records[name].annotations
        labels = [found["label"] for found in line["detections"]]
        assert [dataset.names[label] for label in ours.labels] == labels
        assert [others.classes[label] for label in theirs[name].class_id] == labels
        boxes = np.reshape(boxes, (-1, 4))
        assert ours.xyxy == pytest.approx(boxes, abs=1 if kind == "voc" else 0.02)
        # supervision takes 1 from VOC's last pixel too.
        assert theirs[name].xyxy == pytest.approx(boxes, abs=1.51 if kind == "voc" else 0.02)
    assert Path(records["A.jpg"].path).read_bytes() == Path("photos/A.JPG").read_bytes()
    assert np.abs(read_image(records[names[3]].path).pixels - photo.astype(int)).mean() < 8


@pytest.mark.parametrize("kind", WRITERS)
def test_any_box_and_class_name_is_read_back(kind, random):
    names = ("traffic light", "1", "<a> & 'b'", "yes", "猫")
    boxes = [*random_boxes(random, 50).clip(0, 200), (0, 0, 0.3, 0.3), (199.8, 0, 200, 200)]
    annotations = truth(boxes, random.integers(0, len(names), len(boxes)))
    writer = writer_for(kind, names)
    Path("out", writer.image_folder).mkdir(parents=True)
    Image.new("RGB", (200, 200)).save(f"out/{writer.image_folder}/a.png")
    for path, text in writer.label_files([Record("a.png", 1, 200, 200, annotations)], names):
        write(f"out/{path}", text.encode())
    dataset = open_dataset("out")
    read = dataset.splits["train"][0].annotations
    assert dataset.names == names and not dataset.problems
    assert read.labels.tolist() == annotations.labels.tolist()
    assert read.xyxy[:50] == pytest.approx(annotations.xyxy[:50], abs=1 if kind == "voc" else 0.02)


@pytest.mark.parametrize("name", ["a\nb", "a:b", "#1"])
def test_a_name_that_vocs_lists_cannot_hold_is_refused(name):
    with pytest.raises(InputError, match="use coco"):
        writer_for("voc", [name])


def test_only_keeps_those_classes_and_such_folders_join_by_name():
    result = yolo_ghost.label(PORTRAIT, out="a", only=["person", "cat"], **MODEL)
    assert (result.names, result.images, result.boxes) == (("cat", "person"), 1, 1)
    Image.open(PORTRAIT).save("b.png")
    yolo_ghost.label("b.png", out="b", only="person", **MODEL)
    dataset = open_dataset(write("both.yaml", "roots: [a, b]"))
    assert dataset.names == result.names
    assert [record.annotations.labels.tolist() for record in dataset.splits["train"]] == [[1], [1]]


def test_bad_input_is_named_and_the_rest_is_written(cli):
    write("bad.jpg", "no image")
    write("bad.mp4", "no video")
    run = cli("label", "bad.jpg", "bad.mp4", "gone.jpg", PORTRAIT, "--out", "out", *FLAGS)
    assert run.status == 1 and all(name in run.err for name in ("bad.jpg", "bad.mp4", "gone.jpg"))
    assert os.listdir("out/images/train") == [PORTRAIT.name]
    assert cli("label", "bad.jpg", "--out", "none", *FLAGS).status == 2
    assert not Path("none").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--out", "corrected"), "is not empty"),
        (("--out", "corrected/a.txt"), "is a file"),
        (("--out", "new", "--every", 0), "every must be at least 1"),
    ],
)
def test_a_wrong_call_writes_nothing(words, message, cli):
    kept = write("corrected/a.txt", "mine")
    run = cli("label", PORTRAIT, *words, *FLAGS)
    assert run.status == 2 and message in run.err
    assert sorted(Path().rglob("*")) == [kept.parent, kept] and kept.read_text() == "mine"


def test_a_stopped_run_leaves_a_whole_data_set(clip, cli, monkeypatch):
    add = Labelling._add

    def add_and_stop(labelling, name, done):
        if done.found.frame == 2:
            receive_signal(signal.SIGINT)
        add(labelling, name, done)

    monkeypatch.setattr(Labelling, "_add", add_and_stop)
    assert cli("label", clip, "--out", "out", "--format", "coco", *FLAGS).status == 130
    dataset = open_dataset("out")
    assert len(dataset.splits["train"]) == 3 and not dataset.problems


def test_a_source_may_follow_only_and_finding_nothing_is_said(cli):
    run = cli("label", "--only", "train", PORTRAIT, "--out", "out", "--runtime", "onnxruntime")
    assert run.status == 0 and "in 1 images" in run.out and "Nothing was found" in run.err

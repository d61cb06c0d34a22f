"""Folders as labelling tools and download sites leave them."""

import os
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

import yolo_ghost
from tests.data.test_readers import CAT, YOLO_CAT, boxes, dataset_of, ids, problems, voc_root
from tests.support import coco_json, voc_object, voc_xml, write, write_image
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.errors import InputError

DOG = ("dog", *CAT[1:])


def test_a_label_file_may_start_like_a_readme():
    assert boxes(
        dataset_of(
            {"license_plate.xml": voc_xml(), "README.roboflow.txt": "hello"}, ["license_plate.jpg"]
        )
    ) == [CAT]


def test_a_png_as_photoshop_saves_it():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "<x:xmpmeta/>")
    Image.open(write_image("set/a.png")).copy().save("set/a.png", pnginfo=info)
    assert boxes(dataset_of({"a.xml": voc_xml()}, [])) == [CAT]


def test_roots_number_their_classes_by_their_own_lists():
    files = {
        "x/a.txt": YOLO_CAT,
        "x/classes.txt": "cat\ndog",
        "y/a.txt": YOLO_CAT,
        "y/classes.txt": "dog\ncat",
    }
    with pytest.raises(InputError, match="numbers the classes differently"):
        dataset_of(files, ["x/a.jpg", "y/a.jpg"])
    assert boxes(open_dataset(write("both.yaml", "roots: [set/x, set/y]"))) == [CAT, DOG]


def test_vocs_two_archives_side_by_side():
    voc_root("set/VOCtrainval_06-Nov-2007/VOCdevkit/VOC2007", trainval="ab")
    voc_root("set/VOCtest_06-Nov-2007/VOCdevkit/VOC2007", test="c")
    assert ids(open_dataset("set")) == {"train": "ab", "test": "c"}


def test_cvats_image_sets_with_subfolders():
    voc_root("set", Train=["x/a"], Validation=["y/a"])
    write("set/Annotations/y/a.xml", voc_xml(voc_object("dog")))
    assert (boxes(open_dataset("set")), boxes(open_dataset("set"), "val")) == ([CAT], [DOG])


def test_darknets_lists_give_the_splits():
    files = {
        "obj.names": "cat",
        "train.txt": "data/obj/a.jpg",
        "test.txt": "data/obj/b.jpg",
        "obj/a.txt": YOLO_CAT,
        "obj/b.txt": YOLO_CAT,
    }
    assert ids(dataset_of(files, ["obj/a.jpg", "obj/b.jpg"])) == {"train": "a", "test": "b"}


def test_each_coco_split_finds_its_own_images():
    files = {
        "ours.yaml": "train: train.json\nval: val.json\nimages: all",
        "train.json": coco_json(),
        "val.json": coco_json(),
    }
    assert (
        dataset_of(files, ["all/train/a.jpg", "all/val/a.jpg"])
        .splits["val"][0]
        .path.endswith("val/a.jpg")
    )
    found = write(
        "found.json",
        '[{"image_id": "val.jpg", "category_id": 3, "bbox": [1, 1, 5, 5], "score": 1}]',
    )
    with pytest.raises(InputError, match="is not in this split"):
        yolo_ghost.evaluate("set", split="trainval", detections=found)


def test_labelimg_in_both_of_its_formats():
    assert boxes(
        dataset_of(
            {"a.xml": voc_xml(), "b.txt": "1" + YOLO_CAT[1:], "classes.txt": "cat\ndog"},
            ["a.jpg", "b.jpg"],
        )
    ) == [CAT, DOG]


def test_folders_named_train_images_and_train_labels():
    dataset = dataset_of(
        {"train_labels/1.xml": voc_xml(), "val_labels/1.xml": voc_xml(voc_object("dog"))},
        ["train_images/1.jpg", "val_images/1.jpg"],
    )
    assert (boxes(dataset), boxes(dataset, "val")) == ([CAT], [DOG])


def test_roboflows_export_with_only_train_and_a_split_word_below_it():
    text = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat]"
    dataset = dataset_of(
        {"data.yaml": text, "train/labels/a.txt": YOLO_CAT},
        ["train/images/a.jpg", "train/images/test_track/b.jpg"],
    )
    assert ids(dataset) == {"train": "ab"} and "no val split" in problems(dataset)


def test_our_own_drawings_are_not_data():
    assert ids(dataset_of({"a.xml": voc_xml()}, ["a.jpg", "runs/predict/b.jpg"])) == {"train": "a"}


def test_results_for_the_held_out_part_score_the_same_again(trained, shapes):
    data = write("ours.yaml", f"train: {shapes}/images/train\nnames: [disc, square, triangle]")
    first = yolo_ghost.evaluate(data, model=trained.best, out="out")
    assert first.images < 20
    assert yolo_ghost.evaluate(data, detections="out/detections.json").stats == pytest.approx(
        first.stats
    )


@pytest.mark.parametrize("command", ["check", "eval"])
def test_json_never_replaces_labels(cli, command):
    dataset_of({"train.json": coco_json()})
    run = cli(command, "--data", "set", "--json", "set/train.json")
    assert run.status == 2 and "would overwrite" in run.err
    assert Path("set/train.json").read_text() == coco_json()


def test_a_read_only_folder_is_read():
    dataset_of({"a.xml": voc_xml()})
    os.chmod("set", 0o555)
    before = os.stat("set").st_mtime_ns
    assert boxes(open_dataset("set")) == [CAT] and os.stat("set").st_mtime_ns == before
    os.chmod("set", 0o755)


def test_a_large_data_set_is_checked_in_other_processes_with_the_same_result(monkeypatch):
    monkeypatch.setattr("yolo_ghost.concurrency.LEAST_FORKED_ITEMS", 1)
    dataset = dataset_of({"a.xml": voc_xml(), "b.jpg": "", "b.xml": voc_xml()})
    assert boxes(dataset) == [CAT] and "b.jpg: the file is empty" in problems(dataset)

"""Folders as labelling tools and download sites leave them."""

import json
import os
from pathlib import Path

import pytest
from PIL import Image, PngImagePlugin

import yolo_ghost
from tests.data.folders import CAT, FORMATS, YOLO_CAT, boxes, dataset_of, ids, problems, voc_root
from tests.support import coco_json, voc_object, voc_xml, write, write_image
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.dataset import open_dataset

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
        "y/b.txt": YOLO_CAT,
        "y/classes.txt": "dog\ncat",
    }
    with pytest.raises(InputError, match="numbers the classes differently"):
        dataset_of(files, ["x/a.jpg", "y/b.jpg"])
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
    again = yolo_ghost.evaluate(data, detections="out/detections.json")
    assert again.stats == pytest.approx(first.stats)
    assert again.settings["split"] == first.settings["split"] == "val (held out)"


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
    monkeypatch.setattr("yolo_ghost.core.concurrency.LEAST_FORKED_ITEMS", 1)
    dataset = dataset_of({"a.xml": voc_xml(), "b.jpg": "", "b.xml": voc_xml()})
    assert boxes(dataset) == [CAT] and "b.jpg: the file is empty" in problems(dataset)


@pytest.mark.parametrize(
    ("image", "labels", "split"),
    [
        ("images/a.jpg", "annotations/a.xml", "train"),
        ("JPEGImages/a.jpg", "Annotations/a.xml", "train"),
        ("valid/a.jpg", "valid/a.xml", "val"),
        ("images/val2017/a.jpg", "labels/val2017/a.xml", "val"),
        ("unzipped/test/images/a.jpg", "unzipped/test/annotations/a.xml", "test"),
        ("photos/a.jpg", "boxes/a.xml", "train"),
        ("a.JPG", "a.xml", "train"),
        ("a.b c.jpeg", "a.b c.xml", "train"),
        ("猫 и кот.png", "猫 и кот.xml", "train"),
        ("a.webp", "a.xml", "train"),
    ],
)
def test_layouts_and_names(image, labels, split):
    assert boxes(
        dataset_of({labels: voc_xml(), "._a.jpg": "", ".DS_Store": ""}, [image]), split
    ) == [CAT]


def test_one_name_in_two_splits_keeps_its_own_labels():
    files = {"labels/train/a.xml": voc_xml(), "labels/val/a.xml": voc_xml(voc_object("dog"))}
    dataset = dataset_of(files, ["images/train/a.jpg", "images/val/a.jpg"])
    assert (boxes(dataset)[0][0], boxes(dataset, "val")[0][0]) == ("cat", "dog")


def test_image_sets_and_joined_roots():
    voc_root("VOCdevkit/VOC2007", trainval="abc", val="c", test="d")
    voc_root("VOCdevkit/VOC2012", train="e", val="f", trainval="ef")
    assert ids(open_dataset("VOCdevkit/VOC2007")) == {"train": "ab", "val": "c", "test": "d"}
    joined = {"train": "abe", "val": "cf", "test": "d"}
    assert ids(open_dataset("VOCdevkit")) == joined
    assert (
        ids(open_dataset(write("roots.yaml", "path: VOCdevkit\nroots: [VOC2007, VOC2012]")))
        == joined
    )
    lists = ", ".join(f"VOC{year}/ImageSets/Main/trainval.txt" for year in (2007, 2012))
    assert ids(
        open_dataset(write("lists.yaml", f"path: VOCdevkit\ntrain: [{lists}]\ntest: VOC2007"))
    ) == {"train": "abcef", "test": "d"}


def test_the_held_out_split_is_stable_and_never_test():
    names = [f"n{index}" for index in range(150)]
    held_out = []
    for count in (100, 150):
        voc_root("set", trainval=names[:count], test=["t"])
        train, val = open_dataset("set").train_and_val()
        assert sorted(record.id for record in train + val) == sorted(names[:count])
        held_out.append({record.id for record in val})
    assert 4 <= len(held_out[0]) <= 20
    assert held_out[1] & set(names[:100]) == held_out[0]


def test_roboflows_coco_export():
    content = coco_json(categories=[{"id": 0, "name": "cat"}, {"id": 3, "name": "cat"}])
    dataset = dataset_of({"valid/_annotations.coco.json": content}, ["valid/a.jpg"])
    assert boxes(dataset, "val") == [CAT] and dataset.category_ids == (3,)


def test_a_coco_image_that_is_not_there(tmp_path):
    with pytest.raises(InputError, match=f"no image 'a.jpg' in .*{tmp_path}/set"):
        boxes(dataset_of(FORMATS["coco"], ["elsewhere/deep/a.jpg"]))
    assert boxes(
        open_dataset(write("ours.yaml", "train: set/train.json\nimages: set/elsewhere/deep"))
    ) == [CAT]


@pytest.mark.parametrize(
    "text",
    [
        "train: ../train/images\nnc: 2\nnames: ['cat', 'no']",
        "path: /content/elsewhere\ntrain: train/images\nnames:\n  1: no\n  0: cat\ntest:\n",
        "train: C:\\data\\pets\\train\\images\nnames: [cat, no]\ndownload: x",
        "train: list.txt\nnames: [cat, no]",
    ],
)
def test_data_yaml(text):
    dataset = dataset_of(
        {"data.yaml": text, "train/labels/a.txt": YOLO_CAT, "list.txt": "./train/images/a.jpg"},
        ["train/images/a.jpg"],
    )
    assert boxes(dataset) == [CAT] and dataset.names == ("cat", "no")


def test_our_own_reports_in_the_folder_are_not_taken_for_labels():
    assert boxes(dataset_of(FORMATS["voc"] | {"eval/scores.json": '{"images": 1}'})) == [CAT]


def test_label_studios_export():
    files = {
        "labels/a.txt": YOLO_CAT,
        "classes.txt": "cat",
        "notes.json": json.dumps({"categories": [{"id": 0, "name": "cat"}], "info": {}}),
    }
    assert boxes(dataset_of(files, ["images/a.jpg"])) == [CAT]


def test_annotation_lines_from_another_machine():
    files = {
        "2007_train.txt": "/old/place/JPEGImages/a b.jpg 10,20,50,60,1\n"
        "/old/place/JPEGImages/c.jpg\n",
        "2007_val.txt": "JPEGImages/c.jpg 10,20,50,60,1",
    }
    images = ["JPEGImages/a b.jpg", "JPEGImages/c.jpg"]
    with pytest.raises(InputError, match="--classes"):
        dataset_of(files, images, "set/2007_train.txt")
    dataset = open_dataset("set/2007_train.txt", write("names.txt", "dog\r\ncat\r\n"))
    assert boxes(dataset) == boxes(dataset, "val") == [CAT]
    assert len(dataset.splits["train"]) == 2


@pytest.mark.parametrize(
    ("name", "kind", "counts"),
    [
        ("bccd", "voc", {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}),
        ("aquarium", "yolo", {"train": (448, 3324), "val": (127, 909), "test": (63, 582)}),
        ("coco-tiny", "coco", {"train": (50, 470), "val": (50, 382)}),
        ("voc2007", "voc", {"train": (5011, 15662), "test": (1000, 3072)}),
    ],
)
def test_real_data_sets(shared, cli, name, kind, counts):
    run = cli("check", "--data", shared / "data" / name, "--json", "-")
    report = json.loads(run.out)
    assert (run.status, report["format"]) == (0, kind)
    assert {
        split: (count["images"], count["boxes"]) for split, count in report["splits"].items()
    } == counts

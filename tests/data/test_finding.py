"""Every file is used or named, and two readings that differ are an error."""

import json
import logging
from pathlib import Path

import pytest

from tests.data.folders import CAT, YOLO_CAT, boxes, dataset_of, problems, voc_root
from tests.support import coco_json, voc_object, voc_xml, write, write_image
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.dataset import open_dataset

DOG = ("dog", *CAT[1:])
YOLO_DOG = "1" + YOLO_CAT[1:]
DOG_XML = voc_xml(voc_object("dog"))
PETS = {"classes.txt": "cat\ndog"}


def opened(files, **options):
    """A file whose content is None is an image."""
    images = [name for name, content in files.items() if content is None]
    texts = {name: content for name, content in files.items() if content is not None}
    dataset = dataset_of(texts, images, **options)
    dataset.require_usable()
    return dataset


def stems(dataset):
    splits = dataset.splits.items()
    return " ".join(f"{split}:{''.join(Path(r.path).stem for r in part)}" for split, part in splits)


def voc(*places):
    return {f"{p}.{end}": text for p in places for end, text in (("jpg", None), ("xml", voc_xml()))}


def yolo(*places):
    return {f"{p}.{end}": text for p in places for end, text in (("jpg", None), ("txt", YOLO_CAT))}


def coco(*names, label="cat"):
    images = [{"id": id_, "file_name": name} for id_, name in enumerate(names)]
    box = {"category_id": 3, "bbox": [10, 20, 40, 40]}
    annotations = [box | {"image_id": image["id"]} for image in images]
    return coco_json(images=images, annotations=annotations, categories=[{"id": 3, "name": label}])


AB = dict.fromkeys(["a.jpg", "b.jpg"])
SPLIT = "train:a val:b"
BY_FOLDER = "train: images/train\nval: images/val\n"
FLAT = dict.fromkeys(["images/train/a.jpg", "images/val/b.jpg"])
FLAT |= {"labels/a.txt": YOLO_CAT, "labels/b.txt": YOLO_CAT, "labels/classes.txt": "cat"}
LAYOUTS = {
    "stems": (voc("a", "b") | {"train.txt": "a", "test.txt": "b"}, "train:a test:b"),
    "lists apart": (voc("x/a", "x/b") | {"s/Train.txt": "a", "s/val_list.txt": "b.jpg"}, SPLIT),
    "only a val list": (voc("a", "b") | {"val.txt": "b"}, SPLIT),
    "a list and a folder": (voc("train/a", "val/b") | {"train.txt": "a"}, SPLIT),
    "val cut from train": (voc("train/a", "train/b") | {"val.txt": "train/b.jpg"}, SPLIT),
    "image sets": (
        voc("JPEGImages/a", "JPEGImages/b")
        | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"},
        SPLIT,
    ),
    "capitals": (
        yolo("x/a", "y/b")
        | {"T.txt": "data/x/a.jpg", "V.txt": "data/y/b.jpg"}
        | {"data.yaml": "Train: T.txt\nValidation: V.txt\nnames: [cat]"},
        SPLIT,
    ),
    "a class called train": (
        voc("car/train/a", "car/test/b", "train/train/c", "train/test/d"),
        "train:ac test:bd",
    ),
    "that class inside": (voc("train/train/a", "val/train/b"), SPLIT),
    "a wrapper called test": (voc("test/train/a", "test/val/b"), SPLIT),
    "only the labels are split": (
        AB | PETS | {"labels/train/a.txt": YOLO_CAT, "labels/val/b.txt": YOLO_CAT},
        SPLIT,
    ),
    "lists with label files": (voc("a", "b") | {"val.lst": "b.jpg b.xml"}, SPLIT),
    "CVAT's Darknet export": (
        yolo("x/a", "y/b")
        | {"obj.data": "Train = t.txt\nValidation = v.txt\nnames = obj.names", "obj.names": "cat"}
        | {"t.txt": "x/a.jpg", "v.txt": "y/b.jpg"},
        SPLIT,
    ),
    "a YAML of stem lists": (
        voc("x/a", "x/b")
        | {"s/1.txt": "a", "s/2.txt": "b", "data.yaml": "train: s/1.txt\nval: s/2.txt"},
        SPLIT,
    ),
    "sets": (voc("TrainSet/a", "valset/b", "testset/c"), f"{SPLIT} test:c"),
    "dev": (voc("train/a", "dev/b", "holdout/c"), f"{SPLIT} test:c"),
    "prefixes": (voc("cars_train/a", "cars_val/b"), SPLIT),
    "mixed folders": (
        PETS | yolo("day2/b") | {"day1/images/a.jpg": None, "day1/labels/a.txt": YOLO_CAT},
        "train:ab",
    ),
    "mixed formats": (
        voc("day2/b") | {"day1/a.jpg": None, "day1/labels.json": coco("a.jpg")},
        "train:ab",
    ),
    "two exports": (
        yolo("x/train/a", "y/val/b")
        | {"x/data.yaml": "train: train\nnames: [cat]", "y/data.yaml": "val: val\nnames: [cat]"},
        SPLIT,
    ),
    "a YAML apart": (
        yolo("x/a", "y/b") | {"cfg/pets.yaml": "train: ../x\nval: ../y\nnames: [cat]"},
        SPLIT,
    ),
    "a wrapper": (
        {"README.txt": "x", "s/train/a.jpg": None, "s/train/_.json": coco("a.jpg")},
        "train:a",
    ),
    "COCO and lists": (AB | {"all.json": coco(*AB), "train.txt": "a", "val.txt": "b"}, SPLIT),
    "COCO and folders": (
        {"train/a.jpg": None, "val/b.jpg": None, "all.json": coco("train/a.jpg", "val/b.jpg")},
        SPLIT,
    ),
    "COCO and its cuts": (
        AB | {"all.json": coco(*AB), "train.json": coco("a.jpg"), "val.json": coco("b.jpg")},
        SPLIT,
    ),
    "trainval": (AB | {"trainval.json": coco(*AB), "val.json": coco("b.jpg")}, SPLIT),
    "converted labels": (PETS | voc("a") | yolo("a") | {"all.json": coco("a.jpg")}, "train:a"),
    "namesakes": (
        dict.fromkeys(["photos/x/a.jpg", "photos/y/a.png"])
        | dict.fromkeys(["boxes/x/a.xml", "boxes/y/a.xml"], voc_xml()),
        "train:aa",
    ),
    "a YAML and flat labels": (FLAT | {"data.yaml": BY_FOLDER}, SPLIT),
    "a YAML of lists, and flat labels": (
        FLAT
        | {"t.txt": "images/train/a.jpg", "v.txt": "images/val/b.jpg"}
        | {"data.yaml": "train: t.txt\nval: v.txt"},
        SPLIT,
    ),
    "a YAML and labels under other names": (
        dict.fromkeys(["train/a.jpg", "val/b.jpg"])
        | dict.fromkeys(["boxes/train/a.xml", "boxes/valid/b.xml"], voc_xml())
        | {"data.yaml": "train: train\nval: val"},
        SPLIT,
    ),
    "letter case": (
        {"Images/a.JPG": None, "LABELS/A.TXT": YOLO_CAT, "Classes.txt": "cat"},
        "train:a",
    ),
    "COCO 2017": (
        dict.fromkeys(["train2017/a.jpg", "val2017/b.jpg"])
        | {f"annotations/{k}_train2017.json": coco("a.jpg") for k in ("instances", "captions")}
        | {
            f"annotations/{k}_val2017.json": coco("b.jpg")
            for k in ("instances", "person_keypoints")
        }
        | {"test2017/c.jpg": None, "annotations/image_info_test-dev2017.json": coco("c.jpg")},
        SPLIT,
    ),
    "outputs": (
        voc("a")
        | dict.fromkeys(["runs/x/b.jpg", "sheets/train.jpg", "out/curves.png", "eval/x/1.jpg"])
        | {"out/last.safetensors": "", "out/config.yaml": "size: 64", "out/held_out.txt": "/a.jpg"}
        | {"eval/mistakes.csv": "", "eval/detections.json": "[]", "out/metrics.csv": ""},
        "train:a",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_give_the_users_splits(name):
    files, expected = LAYOUTS[name]
    dataset = opened(files)
    assert stems(dataset) == expected and not dataset.problems
    assert all(boxes(dataset, split) == [CAT] * len(part) for split, part in dataset.splits.items())


COPIES = {
    "backup/val/b.jpg: is a copy of": voc("train/a", "val/b", "backup/train/a", "backup/val/b"),
    "train - Copy/a.jpg: is a copy of": voc("train/a", "val/b", "train - Copy/a"),
    "all/b.jpg: not used": voc("train/a", "val/b", "all/a", "all/b"),
    "images/b.jpg: not used": voc("images/a", "images/b") | {"images/val/b.jpg": None},
    "set/b.jpg: not used": (
        voc("a", "b")
        | yolo("yolo/images/train/a", "yolo/images/val/b")
        | {"yolo/data.yaml": BY_FOLDER + "names: [cat]"}
    ),
}


@pytest.mark.parametrize("said", COPIES)
def test_a_copied_folder_counts_once(said):
    dataset = opened(COPIES[said])
    assert stems(dataset) == SPLIT and said in problems(dataset).replace("\\", "/")
    assert boxes(dataset) == boxes(dataset, "val") == [CAT]


def test_folders_that_share_only_names_or_a_few_files_are_no_copies():
    files = voc("x/a", "x/b", "y/a", "y/b")
    as_long = write_image("b.jpg").read_bytes().replace(b"JFIF\0\1\1", b"JFIF\0\1\2")
    dataset = opened(files | {"y/b.jpg": as_long})
    assert stems(dataset) == "train:abab" and not dataset.problems


def test_the_devkit_with_its_other_challenges():
    voc_root("set/VOC2007", train="a", val="b", trainval="ab", test="c")
    voc_root("set/VOC2012", train="d", val="e")
    lists = {"Main/train_val.txt": "b -1", "Main/cat_train.txt": "a  1", "Layout/val.txt": "a  1"}
    lists["Segmentation/val.txt"] = "a"
    files = {f"VOC2007/ImageSets/{name}": text for name, text in lists.items()}
    dataset = opened(files | {"VOC2007/SegmentationClass/a.png": None})
    assert stems(dataset) == "train:ad val:be test:c" and not dataset.problems


NAMED = "names: [cat]\n"
REFUSED = {
    "a.names.*b.names|b.names.*a.names": yolo("x") | {"a.names": "cat", "b.names": "dog"},
    "data.yaml and .*old.yaml disagree about classes": (
        yolo("a") | {"data.yaml": NAMED, "old.yaml": "names: [dog]"}
    ),
    "disagree about train": (
        yolo("x/a", "y/b") | {"a.yaml": NAMED + "train: x", "b.yaml": NAMED + "train: y"}
    ),
    "data.yaml and .*classes.txt number": yolo("a") | {"data.yaml": NAMED, "classes.txt": "dog"},
    "val.txt: its text encoding": voc("a", "b") | {"val.txt": "b".encode("utf-16")},
    "dev, eval, valset: could be val or test": voc("train/a", "valset/b", "eval/c", "dev/d"),
    "unseen: could be part of train": voc("train/a", "unseen/b"),
    "test/unseen: could be": voc("test/train/a", "test/unseen/b"),
    "val.csv: is named like the val split": voc("a", "b") | {"val.csv": "b.jpg"},
    "val.txt: names none of the images": voc("a") | {"val.txt": "b"},
    "labels/a.txt and .*labels_old/a.txt": (
        PETS | {"images/a.jpg": None, "labels/a.txt": YOLO_CAT, "labels_old/a.txt": YOLO_DOG}
    ),
    "unseen.json: could be": AB | {"train.json": coco("a.jpg"), "unseen.json": coco("b.jpg")},
    "test_tube: could be test or part of train": voc("flask/a", "test_tube/b"),
    "val.txt and .*val_old.txt": voc("a", "b", "c") | {"val.txt": "b", "val_old.txt": "c"},
    "test: could be held out.*train.txt": voc("x/a", "test/b") | {"train.txt": "a\nb"},
    "'a' could be .*x/a.jpg or .*y/a.jpg": voc("x/a", "y/a") | {"train.txt": "a"},
    "a.xml: could hold the labels of": {"x/a.jpg": None, "y/a.jpg": None, "z/a.xml": voc_xml()},
    "labels/a.txt: could hold": FLAT | {"images/val/a.jpg": None, "data.yaml": BY_FOLDER},
    "train/a.xml and .*backup/train/a.xml give different labels": (
        voc("train/a", "backup/train/a") | {"backup/train/a.xml": DOG_XML}
    ),
    "no image 'cam2/1.jpg'": (
        {"1.jpg": None, "cam1/1.jpg": None, "train.json": coco("cam1/1.jpg", "cam2/1.jpg")}
    ),
    "line 2: no image 'cam2/1.jpg'": voc("1", "cam1/1") | {"train.txt": "cam1/1.jpg\ncam2/1.jpg"},
    "all.json and .*all_old.json give different labels": (
        AB | {"all.json": coco(*AB), "all_old.json": coco(*AB, label="dog")}
    ),
    "train.json and .*train_old.json give different": (
        AB | {"train.json": coco(*AB), "train_old.json": coco(*AB, label="dog")}
    ),
    "a.xml and .*a.txt give.*label_format": PETS | voc("a") | {"a.txt": YOLO_DOG},
    "a.xml: the boxes of a.jpg are fractions": (
        {"a.jpg": None, "a.xml": voc_xml(voc_object(box=(0.1, 0.2, 0.5, 0.7)))}
    ),
    "t.json: the boxes of a.jpg are fractions": {
        "a.jpg": None,
        "t.json": coco_json(annotations=[{"image_id": 1, "category_id": 3, "bbox": [0.1] * 4}]),
    },
    "could be polygons, or boxes with keypoints": (
        PETS | {"a.jpg": None, "a.txt": "0 0.3 0.5 0.4 0.5 0.2 0.4 0.4 0.6"}
    ),
    "no class 'cta'; did you mean 'cat'": voc("a") | {"data.yaml": "rename: {cta: dog}"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_two_readings_are_an_error_that_names_them(message):
    with pytest.raises(InputError, match=message):
        opened(REFUSED[message])


def test_the_ways_to_choose_that_the_errors_offer():
    files = voc("a") | {"a.txt": YOLO_DOG, "data.yaml": "names: [cat, dog]\nlabel_format: yolo"}
    assert boxes(opened(files)) == [DOG]
    write("set/other.yaml", "label_format: voc\ntrain: .")
    assert boxes(open_dataset("set/other.yaml")) == [CAT]


@pytest.mark.parametrize("path", ["set", "set/obj.data"])
def test_darknets_data_file_names_the_classes_and_splits(path):
    data = "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names"
    files = {"obj.data": data, "obj.names": "helmet\nvest", "coco.names": "person\nbicycle"}
    files |= {"train.txt": "data/obj/a.jpg", "test.txt": "data/obj/b.jpg"}
    dataset = opened(files | yolo("obj/a", "obj/b"), path=path)
    assert (dataset.names, stems(dataset)) == (("helmet", "vest"), SPLIT)
    assert "coco.names: not used" in problems(dataset)


def test_the_class_list_beside_the_labels_wins():
    files = {"images/a.jpg": None, "labels/a.txt": YOLO_DOG, "labels/classes.txt": "cat\ndog"}
    dataset = opened(files | {"predefined_classes.txt": "dog\nperson", "a.names": "x\ny"})
    assert boxes(dataset) == [DOG] and "predefined_classes.txt: not used" in problems(dataset)


def test_roots_of_different_formats_are_joined_by_name():
    files = yolo("y/b") | {"y/classes.txt": "cat", "x/a.jpg": None, "x/a.xml": DOG_XML}
    files |= {"both.yaml": "roots: [x, y]", "classes.txt": "unrelated"}
    assert boxes(opened(files, path="set/both.yaml")) == [DOG, CAT]


def test_spellings_of_a_class_in_two_coco_files_are_one_class():
    dataset = opened(AB | {"train.json": coco("a.jpg"), "val.json": coco("b.jpg", label="Cat")})
    assert dataset.names == ("cat",) and boxes(dataset, "val") == [CAT]
    assert "'Cat'" in problems(dataset)


def test_labels_of_a_missing_image_never_go_to_its_namesake():
    files = dict.fromkeys(["images/x/a.jpg", "images/x/b.jpg"])
    dataset = opened(files | {"labels/x/b.xml": voc_xml(), "labels/y/a.xml": DOG_XML})
    assert boxes(dataset) == [CAT] and "y/a.xml: not used" in problems(dataset)


def test_masks_and_images_with_unreadable_labels_are_no_background():
    dataset = opened(voc("a") | {"masks/a.png": None, "b.jpg": None, "b.json": '{"vers'})
    assert stems(dataset) == "train:a" and dataset.skipped == 1
    assert "masks/a.png: not used" in problems(dataset)


def test_a_cvat_project_names_the_split_of_each_image():
    box = '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/>'
    subsets = {"a.jpg": "Train", "b.jpg": "Validation"}
    xml = "".join(f'<image name="{n}" subset="{s}">{box}</image>' for n, s in subsets.items())
    assert stems(opened(AB | {"annotations.xml": f"<annotations>{xml}</annotations>"})) == SPLIT


def test_every_file_that_is_not_used_is_named():
    used = yolo("train/a") | {"data.yaml": NAMED + "train: train"}
    strays = yolo("day2/b") | {"boxes.csv": "", "old.json": coco("b.jpg"), "fold.txt": "a.jpg"}
    unused = [p.file for p in opened(used | strays).problems if "not used" in p.message]
    assert sorted(unused) == sorted(str(Path("set", name).absolute()) for name in strays)


@pytest.mark.parametrize("labels", [{"a.txt": "0 .3 .5 .4 .5\n1 .3 .5 .4 .5\n2 .5 .5 .1 .1"}, None])
def test_a_yaml_renames_merges_and_drops_classes(labels):
    objects = map(voc_object, ("Pedestrian", "Cyclist", "DontCare"))
    text = "rename: {Pedestrian: person, Cyclist: person}\ndrop: [DontCare]\n"
    text += "names: [Pedestrian, Cyclist, DontCare]" if labels else ""
    dataset = opened({"a.jpg": None, "data.yaml": text} | (labels or {"a.xml": voc_xml(*objects)}))
    assert dataset.names == ("person",) and boxes(dataset) == [("person", *CAT[1:])] * 2


def test_origins_are_printed_and_repeated_problems_grouped(cli, caplog):
    bare = dict.fromkeys(f"train/{number}.jpg" for number in range(9))
    dataset = opened(PETS | yolo("train/a", "valid/b") | bare)
    with caplog.at_level(logging.INFO, "yolo_ghost"):
        dataset.report()
    for text in (caplog.text, cli("check", "--data", "set").out):
        assert "classes from classes.txt" in text and "val from valid" in text
        assert text.count("is background") == 3 and "6 more like it, 9 in all" in text
    listed = json.loads(cli("check", "--data", "set", "--json", "-").out)["problems"]
    assert sum("is background" in problem["message"] for problem in listed) == 9


def test_a_list_that_one_entry_takes_is_not_called_unneeded_by_another():
    for split in ("trainval", "test"):
        write_image(f"VOC/JPEGImages/{split}.jpg")
        write(f"VOC/Annotations/{split}.xml", voc_xml())
        write(f"VOC/ImageSets/Main/{split}.txt", split)
    dataset = open_dataset(write("a.yaml", "train: VOC/ImageSets/Main/trainval.txt\ntest: VOC"))
    assert list(dataset.splits) == ["train", "test"] and not dataset.ignored

"""A data set in any format, after everyday changes, is read as it is or stops with a reason."""

import io
import json
import random
from pathlib import Path

import pytest
from PIL import Image

from tests.support import coco_json, voc_object, voc_xml, write
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.dataset import open_dataset

NAMES = ["cat", "dog", "train"]
SPLIT_NAMES = {
    "train": ["train", "training", "trainset", "train2017"],
    "val": ["val", "valid", "validation", "valset", "dev", "eval", "unseen"],
    "test": ["test", "testing", "test_set", "holdout"],
}
STRAYS = {
    "README.txt": "Pets",
    "todo.txt": "relabel the dogs",
    "train_log.txt": "epoch 1 loss 0.5",
    "settings.yaml": "lr: 0.1",
    "meta.json": '{"version": 1}',
    "project.xml": "<project/>",
    "Thumbs.db": "\0",
}


def yolo_row(label, x1, y1, x2, y2):
    return f"{label} {(x1 + x2) / 200} {(y1 + y2) / 160} {(x2 - x1) / 100} {(y2 - y1) / 80}"


def xml(label, x1, y1, x2, y2):
    return voc_xml(voc_object(NAMES[label], (x1 + 1, y1 + 1, x2, y2)))


# Each writer takes a split's name and its one box for each image. None stands for an image.
def as_yolo(split, boxes):
    files = {f"labels/{split}/{name}.txt": yolo_row(*box) for name, box in boxes.items()}
    files["labels/classes.txt"] = "\n".join(NAMES)
    return files | {f"images/{split}/{name}.png": None for name in boxes}


def as_darknet(split, boxes):
    files = {f"obj/{name}.txt": yolo_row(*box) for name, box in boxes.items()}
    files[f"{split}.txt"] = "\n".join(f"data/obj/{name}.png" for name in boxes)
    return files | {"obj.names": "\n".join(NAMES)} | {f"obj/{name}.png": None for name in boxes}


def as_voc(split, boxes):
    files = {f"Annotations/{name}.xml": xml(*box) for name, box in boxes.items()}
    files[f"ImageSets/Main/{split}.txt"] = "\n".join(boxes)
    return files | {f"JPEGImages/{name}.png": None for name in boxes}


def as_coco(split, boxes):
    images = [{"id": name, "file_name": f"{name}.png"} for name in boxes]
    annotations = [
        {"image_id": name, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for name, (label, x1, y1, x2, y2) in boxes.items()
    ]
    categories = [{"id": label, "name": name} for label, name in enumerate(NAMES)]
    content = coco_json(images=images, annotations=annotations, categories=categories)
    files = {f"annotations/instances_{split}.json": content}
    return files | {f"{split}/{name}.png": None for name in boxes}


def as_lines(split, boxes):
    rows = (f"img/{name}.png {','.join(map(str, (*b[1:], b[0])))}" for name, b in boxes.items())
    files = {f"2007_{split}.txt": "\n".join(rows), "classes.txt": "\n".join(NAMES)}
    return files | {f"img/{name}.png": None for name in boxes}


def as_labelme(split, boxes):
    files = {f"{split}/{name}.png": None for name in boxes}
    for name, (label, *corners) in boxes.items():
        shape = {"label": NAMES[label], "points": [corners[:2], corners[2:]]}
        files[f"{split}/{name}.json"] = json.dumps(
            {"shapes": [shape | {"shape_type": "rectangle"}]}
        )
    return files


def as_cvat(split, boxes):
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
    shapes = {name: box.format(NAMES[label], *corners) for name, (label, *corners) in boxes.items()}
    entries = "".join(f'<image name="{name}.png">{shape}</image>' for name, shape in shapes.items())
    files = {f"{split}/annotations.xml": f"<annotations>{entries}</annotations>"}
    return files | {f"{split}/images/{name}.png": None for name in boxes}


def changed(files, chance):
    folders = sorted({str(Path(name).parent) for name in files} | {"."})
    if chance.random() < 0.5:
        stray = chance.choice(sorted(STRAYS))
        files[f"{chance.choice(folders)}/{stray}"] = STRAYS[stray]
    if chance.random() < 0.3:
        second = chance.choice(["predefined_classes.txt", "coco.names", "old/classes.txt"])
        files[second] = "dog\ntrain\ncat"
    if chance.random() < 0.3:
        files = {name.replace("labels/", "Labels/"): text for name, text in files.items()}
        files = {name.replace(".xml", ".XML"): text for name, text in files.items()}
    wrapper = chance.choice(["", "", "export/", "pets v2/data/", "test/", "my_train_data/"])
    return {f"{wrapper}{name}": text for name, text in files.items()}


def contents(dataset):
    return {
        (split, Path(record.path).stem, dataset.names[label], *box)
        for split, records in dataset.splits.items()
        for record in records
        for label, box in zip(
            record.annotations.labels, record.annotations.xyxy.round(6).tolist(), strict=True
        )
    }


@pytest.mark.parametrize(
    "writer", [as_yolo, as_darknet, as_voc, as_coco, as_lines, as_labelme, as_cvat]
)
def test_the_true_data_set_or_a_named_problem(writer, seeds=25):
    image = io.BytesIO()
    Image.new("L", (100, 80)).save(image, "PNG")
    read = 0
    for seed in range(seeds):
        chance = random.Random(f"{writer.__name__} {seed}")
        files, truth = {}, set()
        for place, (split, spellings) in enumerate(SPLIT_NAMES.items()):
            boxes = {}
            for name in (f"p{place}", f"q{place}"):
                x, y, label = chance.randrange(50), chance.randrange(40), chance.randrange(3)
                boxes[name] = label, x, y, x + 30, y + 20
                truth.add((split, name, NAMES[label], *boxes[name][1:]))
            case = chance.choice([str.lower, str.lower, str.title, str.upper])
            files |= writer(case(chance.choice(spellings)), boxes)
        for name, text in changed(files, chance).items():
            write(f"set{seed}/{name}", image.getvalue() if text is None else text)
        try:
            dataset = open_dataset(f"set{seed}")
            dataset.require_usable()
        except InputError as error:
            assert f"set{seed}" in str(error)
            continue
        found, named = contents(dataset), {Path(problem.file).stem for problem in dataset.problems}
        assert found <= truth and {row[1] for row in truth - found} <= named, seed
        read += found == truth
    assert read > seeds / 2

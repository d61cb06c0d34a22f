"""Small data sets. The usual box is a cat at 10, 20, 50, 60 in 100 x 80."""

from pathlib import Path

from tests.support import (
    coco_json,
    voc_xml,
    write,
    write_image,
)
from yolo_ghost.data.dataset import open_dataset

CAT = ("cat", 10, 20, 50, 60)
YOLO_CAT = "0 0.3 0.5 0.4 0.5\n"
FORMATS = {
    "voc": {"a.xml": voc_xml()},
    "yolo": {"a.txt": YOLO_CAT, "classes.txt": "cat\ndog\n"},
    "described": {"a.txt": YOLO_CAT, "data.yaml": "train: .\nnames:\n  - cat\n"},
    "coco": {"train.json": coco_json()},
    "lines": {"2007_train.txt": "a.jpg 10,20,50,60,0\n", "classes.txt": "cat\n"},
}


def dataset_of(files, images=("a.jpg",), path="set", **options):
    for name in images:
        write_image(Path("set", name))
    for name, content in files.items():
        write(Path("set", name), content)
    return open_dataset(path, **options)


def boxes(dataset, split="train"):
    dataset.require_usable()
    return [
        (dataset.names[label], *box)
        for record in dataset.splits[split]
        for label, box in zip(
            record.annotations.labels, record.annotations.xyxy.round(6).tolist(), strict=True
        )
    ]


def problems(dataset):
    return "\n".join(map(str, dataset.problems))


def voc_root(root, **sets):
    for split, names in sets.items():
        write(f"{root}/ImageSets/Main/{split}.txt", "\n".join(names))
        for name in names:
            write_image(f"{root}/JPEGImages/{name}.jpg")
            write(f"{root}/Annotations/{name}.xml", voc_xml())


def ids(dataset):
    return {
        split: "".join(record.id for record in records) for split, records in dataset.splits.items()
    }

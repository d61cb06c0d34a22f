"""Tiles: photos scored one by one, and joined 36 at a time into one image; time and memory.

python -m benchmarks.tiles --data COCO
"""

import json
import shutil
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from PIL import Image

import yolo_ghost
from benchmarks.harness import WORK, print_machine, print_table, watch
from yolo_ghost.core.boxes import to_xywh
from yolo_ghost.core.structures import Record
from yolo_ghost.data.dataset import open_dataset

ACROSS, CELL = 6, 640


def joined(records: list[Record], names: tuple[str, ...], across: int, folder: Path) -> Path:
    """A data set with `across` x `across` photos in each image, each at its own size."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    images, objects = [], []
    for number, first in enumerate(range(0, len(records), across**2)):
        members = records[first : first + across**2]
        size = (across * CELL,) * 2 if across > 1 else (members[0].width, members[0].height)
        sheet = Image.new("RGB", size, "grey")
        for place, record in enumerate(members):
            corner = place % across * CELL, place // across * CELL
            sheet.paste(Image.open(record.path), corner)
            boxes = to_xywh(record.annotations.xyxy + corner * 2).tolist()
            for box, label in zip(boxes, record.annotations.labels.tolist(), strict=True):
                entry = {"id": len(objects) + 1, "image_id": number, "category_id": label}
                objects.append(entry | {"bbox": box})
        sheet.save(folder / f"{number}.jpg", quality=95)
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": size[0], "height": size[1]}
        )
    categories = [{"id": label, "name": name} for label, name in enumerate(names)]
    content = {"images": images, "annotations": objects, "categories": categories}
    (folder / "val.json").write_text(json.dumps(content))
    return folder / "val.json"


def compare(data: Path, sheets: int, model: str | None) -> Path:
    dataset = open_dataset(data, choose=lambda present: ["val"])
    photos, rows = dataset.splits["val"], []
    order = np.random.default_rng(0).permutation(len(photos))
    for number in range(sheets):
        records = [photos[index] for index in order[number * ACROSS**2 :][: ACROSS**2]]
        single = joined(records, dataset.names, 1, WORK / "single")
        sheet = joined(records, dataset.names, ACROSS, WORK / "sheet")
        runs = (single, False), (sheet, False), (sheet, True)
        aps = [100 * yolo_ghost.evaluate(path, model=model, tile=tile).ap for path, tile in runs]
        rows.append([number, *aps, 100 * aps[2] / aps[0]])
    rows.append(["mean", *np.mean(rows, 0)[1:].tolist()])
    print_table(["AP, %", "one by one", "joined", "joined, --tile", "share kept, %"], rows)
    return WORK / "sheet/0.jpg"


def time_and_memory(sheet: Path, model: str | None) -> None:
    rows = []
    for width, height in (1920, 1080), (4000, 3000), (12000, 9000):
        path = WORK / "large.jpg"
        repeated = np.tile(
            np.asarray(Image.open(sheet)), (-(-height // 3840), -(-width // 3840), 1)
        )
        Image.fromarray(repeated[:height, :width]).save(path)
        command = ["-m", "yolo_ghost", "predict", path, "--no-draw"]
        command += ["--model", model] if model else []
        rows.append([f"{width} x {height}", *watch(*command), *watch(*command, "--tile")])
    print_table(["predict --no-draw", "s", "MB", "s, --tile", "MB, --tile"], rows)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sheets", type=int, default=5)
    parser.add_argument("--model")
    options = parser.parse_args()
    print_machine()
    time_and_memory(compare(options.data, options.sheets, options.model), options.model)

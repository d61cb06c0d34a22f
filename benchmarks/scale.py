"""How time and memory grow with the job: ten times the input, and COCO-sized labels."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import ROOT, WORK, apart, print_table, watch
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.models.graph.to_onnx import to_onnx
from yolo_ghost.models.network import Network

IMAGES, BOXES, CLASSES = 120_000, 860_000, 80
EVAL_IMAGES, EVAL_CLASSES, EVAL_SIDE = 20_000, 1000, 32
# Reports each step, so that the parent sees when the first one starts.
REPORTING = """
import sys
from yolo_ghost.cli.main import main
from yolo_ghost.core.concurrency import limit_spinning
limit_spinning()
from yolo_ghost.training.trainer import Trainer
step = Trainer.step
Trainer.step = lambda *arguments: print(flush=True) or step(*arguments)
main(sys.argv[1:])
"""


def coco_sized(photos: Path) -> Path:
    """Every image is a hard link to one of a few 640 x 480 photos."""
    path = WORK / "coco-sized/train.json"
    if not path.exists():
        (path.parent / "images").mkdir(parents=True, exist_ok=True)
        sources, random = sorted(photos.iterdir()), np.random.default_rng(0)
        for index in range(IMAGES):
            os.link(sources[index % len(sources)], path.parent / f"images/{index}.jpg")
        boxes = random.uniform((0, 0, 8, 8), (400, 300, 240, 180), (BOXES, 4)).round(2).tolist()
        owners = zip(
            random.integers(IMAGES, size=BOXES).tolist(),
            random.integers(CLASSES, size=BOXES).tolist(),
            boxes,
            strict=True,
        )
        content = {
            "images": [
                {"id": index, "file_name": f"{index}.jpg", "width": 640, "height": 480}
                for index in range(IMAGES)
            ],
            "annotations": [
                {
                    "id": number,
                    "image_id": image,
                    "category_id": label,
                    "bbox": box,
                    "area": box[2] * box[3],
                    "iscrowd": 0,
                }
                for number, (image, label, box) in enumerate(owners)
            ],
            "categories": [{"id": label, "name": f"class {label}"} for label in range(CLASSES)],
        }
        path.write_text(json.dumps(content))
    return path


def large_training(labels: Path, steps: int) -> None:
    out = WORK / "coco-sized-run"
    shutil.rmtree(out, ignore_errors=True)
    words = [
        "train",
        "--data",
        labels,
        "--out",
        out,
        "--size",
        96,
        "--batch",
        32,
        "--set",
        "workers=2",
    ]
    started, rows = time.perf_counter(), []
    with psutil.Popen(
        [sys.executable, "-c", REPORTING, *map(str, words)], stdout=subprocess.PIPE, cwd=ROOT
    ) as process:
        try:
            for step, _ in zip(range(steps + 1), process.stdout, strict=False):
                if step in (0, steps // 4, steps // 2, steps):
                    seconds = time.perf_counter() - started
                    workers = sum(child.memory_full_info().uss for child in process.children())
                    rows.append((step, seconds, process.memory_info().rss / 1e6, workers / 1e6))
        finally:
            for member in (*process.children(), process):
                with suppress(psutil.Error):
                    member.kill()
    print_table(["Step", "seconds", "main process MB", "two workers' own MB"], rows)


def many_classes(folder: Path) -> None:
    """Tiny images with 7 objects and 100 results each, and a model that fills its cap on each."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(EVAL_SIDE, EVAL_SIDE, 3), dtype=np.uint8)
    images, objects, results = [], [], []
    for index in range(EVAL_IMAGES):
        Image.fromarray(np.roll(pixels, index)).save(folder / f"{index}.jpg")
        size = {"width": EVAL_SIDE, "height": EVAL_SIDE}
        images.append({"id": index, "file_name": f"{index}.jpg"} | size)
        boxes = random.uniform(4, EVAL_SIDE / 2, (100, 4)).round(2).tolist()
        labels = random.integers(EVAL_CLASSES, size=100).tolist()
        for rank, (box, label) in enumerate(zip(boxes, labels, strict=True)):
            entry = {"image_id": index, "category_id": label, "bbox": box}
            results.append(json.dumps(entry | {"score": round(random.random() / (1 + rank), 4)}))
            if rank < 7:
                objects.append(entry | {"id": len(objects) + 1})
    names = tuple(f"class {label}" for label in range(EVAL_CLASSES))
    categories = [{"id": label, "name": name} for label, name in enumerate(names)]
    content = {"images": images, "annotations": objects, "categories": categories}
    (folder / "val.json").write_text(json.dumps(content))
    (folder.parent / "results.json").write_text(f"[{','.join(results)}]")
    spec = ModelSpec(names=names, size=EVAL_SIDE, architecture={"width": 0.25})
    network = Network(spec).eval()
    for name, parameter in network.heads.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter)
    (folder.parent / "model.onnx").write_bytes(to_onnx(network))


def large_evaluation() -> None:
    folder = WORK / "many-classes"
    if not (folder / "model.onnx").exists():
        apart(many_classes, folder / "data")
    sources = {
        "100 results an image": ["--detections", folder / "results.json"],
        "a model, with --out": ["--model", folder / "model.onnx", "--out", folder / "out"],
    }
    command = "-m", "yolo_ghost", "eval", "--data", folder / "data/val.json"
    rows = ((name, *watch(*command, *words)) for name, words in sources.items())
    print_table([f"eval, {EVAL_IMAGES:,} images, {EVAL_CLASSES:,} classes", "seconds", "MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a data set with the bundled detector's classes"
    )
    parser.add_argument("--video", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[float]] = {}
    for count in (150, 1500):
        sample, video = (
            inputs.yolo_sample(options.data, count),
            inputs.clip(options.video, 640, 360, count),
        )
        shutil.rmtree(labelled := WORK / "labelled", ignore_errors=True)
        commands = {
            "check": ["check", "--data", sample],
            "eval": ["eval", "--data", sample, "--split", "train"],
            "predict, folder": ["predict", inputs.images_of(sample), "--no-draw", "--json", "-"],
            "predict, video, drawn": ["predict", video, "--out", WORK / "drawings"],
            "label, folder": ["label", inputs.images_of(sample), "--out", labelled / "photos"],
            "label, video, every 10": ["label", video, "--every", 10, "--out", labelled / "video"],
        }
        for name, words in commands.items():
            results.setdefault(name, []).extend(watch("-m", "yolo_ghost", *words))
    print_table(
        ["Command", "150: seconds", "MB", "1,500: seconds", "MB"],
        [(name, *values) for name, values in results.items()],
    )
    large_evaluation()
    large_training(
        coco_sized(inputs.images_of(inputs.yolo_sample(options.data, 48, (640, 480)))),
        options.steps,
    )


if __name__ == "__main__":
    main()

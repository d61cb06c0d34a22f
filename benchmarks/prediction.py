"""Prediction on a CPU, through each interface, beside the peers."""

import argparse
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

import yolo_ghost
from benchmarks import harness, inputs
from benchmarks.harness import (
    SIZE,
    WORK,
    apart,
    median_milliseconds,
    print_table,
    take_turns,
    watch,
)
from benchmarks.peers import peer_file
from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.inference.runtimes.choice import model_file
from yolo_ghost.media.sources import expand

SQUARE, PHOTO, WIDE = (SIZE, SIZE), (320, SIZE), (256, SIZE)
OURS = ["ours auto", "ours openvino", "ours onnxruntime", "classic auto"]
FASTEST = [
    "yolo26n openvino",
    "yolo26n openvino int8",
    "yolo26n openvino batch 4",
    "yolo11n openvino",
]
OTHERS = ["yolo26n onnxruntime", "yolo26n default"]
DRAWINGS = WORK / "drawings"


class Task(NamedTuple):
    kind: str
    shape: tuple[int, int]
    contenders: list[str]
    source: Path | None = None
    draw: bool = False


@cache
def our_detector(model: Path, runtime: str) -> Any:
    return yolo_ghost.Detector(model, runtime, "cpu")


def time_ours(model: Path, runtime: str, task: Task) -> float:
    detector = our_detector(model, runtime)
    if task.kind == "network":
        return median_milliseconds(
            partial(detector.runtime, [cv2.resize(cv2.imread(str(task.source)), SQUARE)]), 20
        )
    if task.kind == "frame":
        return median_milliseconds(
            partial(detector, cv2.imread(str(task.source), cv2.IMREAD_COLOR_RGB)), 20
        )
    started = time.perf_counter()
    if task.kind == "eval":
        count = yolo_ghost.evaluate(
            task.source, split="train", model=model, runtime=runtime, device="cpu"
        ).images
    else:
        with open(os.devnull, "w") as lines:
            run = PredictionRun(
                detector, detector.selection(), DRAWINGS if task.draw else None, lines.write
            )
            run.run(expand(task.source))
        count = run.frames
    return 1000 * (time.perf_counter() - started) / count


@cache
def peer_model(path: Path) -> Any:
    from ultralytics import YOLO

    return YOLO(path, task="detect")


@cache
def peer_network(path: Path) -> Callable[[], object]:
    pixels = np.random.default_rng(0).random((1, 3, *SQUARE), np.float32)
    if path.suffix == ".onnx":
        session = import_quietly("onnxruntime").InferenceSession(path)
        return partial(session.run, None, {"images": pixels})
    compiled = (
        import_quietly("openvino")
        .Core()
        .compile_model(next(path.glob("*.xml")), "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    )
    return partial(compiled.create_infer_request().infer, [pixels], share_inputs=True)


def time_peer(path: Path, batch: int, task: Task) -> float:
    if task.kind == "network":
        return median_milliseconds(peer_network(path), 20)
    model, options = (
        peer_model(path),
        {"imgsz": list(task.shape), "device": "cpu", "verbose": False, "batch": batch},
    )
    if task.kind == "frame":
        return median_milliseconds(
            partial(model.predict, cv2.imread(str(task.source)), **options), 20
        )
    started = time.perf_counter()
    if task.kind == "eval":
        model.val(
            data=str(task.source),
            split="train",
            plots=False,
            project=str(DRAWINGS),
            **options | {"imgsz": SIZE},
        )
        count = len(list(inputs.images_of(task.source).iterdir()))
    else:
        # It writes no JSON here, which is in its favour.
        count = sum(
            1
            for _ in model.predict(
                str(task.source), stream=True, save=task.draw, project=str(DRAWINGS), **options
            )
        )
    return 1000 * (time.perf_counter() - started) / count


def classic_model(sample: Path) -> Path:
    out = WORK / "classic"
    return yolo_ghost.train(
        sample, cfg="ghostnet-classic", out=out, epochs=1, batch=4, resume=True
    ).best


def cold_starts(model: Path, photo: Path, sample: Path, rounds: int) -> None:
    commands = {"ours": ["predict.py", photo, "--model", model, "--out", DRAWINGS]}
    for setup in ("default", "openvino"):
        path = apart(peer_file, "yolo26n", setup, SQUARE, sample)
        call = (
            f"YOLO({str(path)!r}, task='detect').predict({str(photo)!r}, imgsz={SIZE}, "
            f"save=True, project={str(DRAWINGS)!r})"
        )
        commands[f"yolo26n {setup}"] = [
            "-c",
            "import sys; sys.modules['openvino_telemetry'] = None; "
            f"from ultralytics import YOLO; {call}",
        ]
    memory = {name: watch(*words)[1] for name, words in commands.items()}
    seconds = take_turns(
        {name: lambda words=words: watch(*words)[0] for name, words in commands.items()}, rounds
    )
    print_table(
        ["One photo, new process", "seconds", "ours is faster by", "peak MB"],
        [
            (name, value, f"{value / seconds['ours']:.1f}x", memory[name])
            for name, value in seconds.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a data set with the model's classes"
    )
    parser.add_argument("--video", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    options = parser.parse_args()
    harness.keep_peers_offline()
    harness.print_machine()

    small, large, square = (
        inputs.yolo_sample(options.data, *how)
        for how in ((48, (640, 480)), (8, (4000, 3000)), (8, (640, 640)))
    )
    frame, photo = inputs.images_of(square) / "0.jpg", inputs.images_of(small) / "0.jpg"
    singles = [name for name in FASTEST if "batch" not in name]
    tasks = {
        "network alone": Task(
            "network",
            SQUARE,
            [*OURS, *singles, "yolo26n onnxruntime", "yolo11n onnxruntime"],
            frame,
        ),
        "640 x 640 frame": Task("frame", SQUARE, OURS + singles + OTHERS, frame),
    }
    sources = {
        "640 x 480 JPEGs": (inputs.images_of(small), PHOTO),
        "12-megapixel JPEGs": (inputs.images_of(large), PHOTO),
        "360p video": (inputs.clip(options.video, 640, 360, 64), WIDE),
        "1080p video": (inputs.clip(options.video, 1920, 1080, 48), WIDE),
    }
    for name, (source, shape) in sources.items():
        tasks[f"{name} to JSON"] = Task("files", shape, OURS[:2] + OURS[3:] + FASTEST, source)
        tasks[f"{name}, drawn"] = Task("files", shape, OURS[:1] + FASTEST[:2], source, draw=True)
    tasks["eval"] = Task(
        "eval", SQUARE, OURS[:1] + FASTEST[:2], inputs.yolo_sample(options.data, 128)
    )
    tasks = {name: task for name, task in tasks.items() if re.search(options.only, name)}

    models = {"ours": model_file(options.model).absolute(), "classic": apart(classic_model, square)}
    columns = OURS + FASTEST + OTHERS + ["yolo11n onnxruntime"]
    results = {}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(harness.own_process()) for name in columns}

        def measure(name: str, task: Task) -> float:
            shutil.rmtree(DRAWINGS, ignore_errors=True)
            network, setup = name.split(" ", 1)
            if network in models:
                return processes[name].submit(time_ours, models[network], setup, task).result()
            path = processes[name].submit(peer_file, network, setup, task.shape, small).result()
            return (
                processes[name].submit(time_peer, path, 4 if "batch" in setup else 1, task).result()
            )

        for title, task in tasks.items():
            measures = {name: partial(measure, name, task) for name in task.contenders}
            take_turns(measures, 1)
            results[title] = take_turns(measures, options.rounds)

    def lead(times: dict[str, float], peers: list[str]) -> str:
        return f"{min(times[name] for name in peers if name in times) / times[OURS[0]]:.1f}x"

    floats = [name for name in columns if name.startswith("yolo26n") and "int8" not in name]
    rows = [
        [title, *map(times.get, columns), lead(times, floats), lead(times, FASTEST)]
        for title, times in results.items()
    ]
    print_table(
        ["ms an image", *columns, "lead on float YOLO26n", "lead on the fastest peer"], rows
    )
    if re.search(options.only, "cold start"):
        cold_starts(models["ours"], photo, small, options.rounds)


if __name__ == "__main__":
    main()

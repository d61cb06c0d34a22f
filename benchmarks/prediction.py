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
import yaml

import yolo_ghost
from benchmarks import harness, inputs
from benchmarks.harness import (
    ROOT,
    SIZE,
    WORK,
    apart,
    median_milliseconds,
    print_table,
    take_turns,
    watch,
)
from benchmarks.peers import PEERS, peer_file
from benchmarks.versions import compare_versions
from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.inference.prediction import PredictionRun
from yolo_ghost.inference.runtimes.choice import model_file
from yolo_ghost.media.sources import expand

SQUARE, PHOTO, WIDE = (SIZE, SIZE), (320, SIZE), (256, SIZE)
OURS = "ours auto"
# YOLO26n's fastest set-ups, for one image at a time and for many.
SINGLE = ["yolo26n openvino", "yolo26n openvino int8"]
BATCHED = ["yolo26n openvino batch 4", "yolo26n openvino int8 batch 4"]
OTHERS = [
    "ours float32",
    "ours openvino",
    "ours onnxruntime",
    "g-ghostnet auto",
    "g-ghostnet onnxruntime",
    "ghostnet-classic auto",
    "yolo11n openvino",
    "yolo26n onnxruntime",
    "yolo26n default",
]
OTHER_SETUPS = "other set-ups"
DRAWINGS = WORK / "drawings"


class Task(NamedTuple):
    kind: str
    shape: tuple[int, int]
    contenders: list[str]
    source: Path | None = None
    draw: bool = False


@cache
def our_detector(model: Path, setup: str) -> Any:
    if setup == "float32":
        return yolo_ghost.Detector(model, device="cpu", precision="float32")
    return yolo_ghost.Detector(model, setup, "cpu")


def time_ours(model: Path, runtime: str, task: Task) -> float:
    detector = our_detector(model, runtime)
    if task.kind == "network":
        image = cv2.resize(cv2.imread(str(task.source), cv2.IMREAD_COLOR_RGB), SQUARE)
        conf = detector.selection().conf
        return median_milliseconds(partial(detector.runtime, [image], conf=conf), 20)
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


def untrained_model(cfg: str, sample: Path) -> Path:
    """Another of our networks, with random weights as the peers have."""
    from yolo_ghost.core.spec import ModelSpec
    from yolo_ghost.models.network import Network
    from yolo_ghost.models.weights.file import write_weights

    names = yaml.safe_load(sample.read_text())["names"]
    path = WORK / f"{cfg}-{len(names)}.safetensors"
    if not path.exists():
        architecture = yaml.safe_load((ROOT / f"cfg/{cfg}.yaml").read_text())["model"]
        spec = ModelSpec(names=names, architecture=architecture)
        write_weights(path, spec, Network(spec).state_dict())
    return path


def measure_tasks(
    tasks: dict[str, Task], model: Path, sample: Path, rounds: int
) -> dict[str, dict[str, float]]:
    """Each contender keeps one process, and has one turn to warm up."""
    results = {}
    with ExitStack() as stack:
        process_of = cache(lambda _: stack.enter_context(harness.own_process()))

        def measure(name: str, task: Task) -> float:
            shutil.rmtree(DRAWINGS, ignore_errors=True)
            (network, setup), submit = name.split(" ", 1), process_of(name).submit
            if network in PEERS:
                path = submit(peer_file, network, setup, task.shape, sample).result()
                return submit(time_peer, path, 4 if "batch" in setup else 1, task).result()
            path = model if network == "ours" else submit(untrained_model, network, sample).result()
            return submit(time_ours, path, setup, task).result()

        for title, task in tasks.items():
            measures = {name: partial(measure, name, task) for name in task.contenders}
            take_turns(measures, 1)
            results[title] = take_turns(measures, rounds)
    return results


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
    watch(*commands["ours"])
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
    parser.add_argument("--before", type=Path, help="a checkout of an earlier version, to compare")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the rows whose name matches this pattern")
    options = parser.parse_args()
    harness.keep_peers_offline()
    harness.print_machine()

    small, large, square = (
        inputs.yolo_sample(options.data, *how)
        for how in ((96, (640, 480)), (8, (4000, 3000)), (8, (640, 640)))
    )
    frame, photo = inputs.images_of(square) / "0.jpg", inputs.images_of(small) / "0.jpg"
    tasks = {
        "network alone": Task("network", SQUARE, [OURS, *SINGLE], frame),
        "640 x 640 frame": Task("frame", SQUARE, [OURS, *SINGLE], frame),
    }
    sources = {
        "640 x 480 JPEGs": (inputs.images_of(small), PHOTO),
        "12-megapixel JPEGs": (inputs.images_of(large), PHOTO),
        "360p video": (inputs.clip(options.video, 640, 360, 150), WIDE),
        "1080p video": (inputs.clip(options.video, 1920, 1080, 150), WIDE),
    }
    for name, (source, shape) in sources.items():
        tasks[f"{name} to JSON"] = Task("files", shape, [OURS, *SINGLE, *BATCHED], source)
        tasks[f"{name}, drawn"] = Task("files", shape, [OURS, *SINGLE], source, draw=True)
    tasks["eval"] = Task("eval", SQUARE, [OURS, *SINGLE], inputs.yolo_sample(options.data, 96))
    tasks[OTHER_SETUPS] = Task("frame", SQUARE, [OURS, *OTHERS], frame)
    tasks = {name: task for name, task in tasks.items() if re.search(options.only, name)}

    model = model_file(options.model).absolute()
    results = measure_tasks(tasks, model, small, options.rounds)
    others = results.pop(OTHER_SETUPS, {})
    rows = []
    for title, times in results.items():
        floats = min(ms for name, ms in times.items() if name != OURS and "int8" not in name)
        int8 = min(ms for name, ms in times.items() if "int8" in name)
        leads = (f"{peer / times[OURS]:.2f}x" for peer in (floats, min(floats, int8)))
        rows.append([title, times[OURS], floats, int8, *leads])
    header = ["ms an image", "ours", "peer, float", "peer, int8", "lead on float", "on the fastest"]
    if rows:
        print_table(header, rows)
    if others:
        print_table(["Other set-ups", "ms a 640 x 640 frame"], others.items())
    if re.search(options.only, "cold start"):
        cold_starts(model, photo, small, options.rounds)
    if options.before:
        compare_versions(options.before.absolute(), photo, options.rounds)


if __name__ == "__main__":
    main()

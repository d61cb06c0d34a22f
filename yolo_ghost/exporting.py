"""Writing an export, after checking it against torch."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from yolo_ghost.boxes import sizes
from yolo_ghost.conversion.int8 import quantise
from yolo_ghost.conversion.to_ncnn import write_ncnn
from yolo_ghost.conversion.to_onnx import to_onnx
from yolo_ghost.conversion.to_openvino import read_onnx, write_openvino
from yolo_ghost.data.dataset import open_dataset, without_test
from yolo_ghost.detector import Detector
from yolo_ghost.errors import InputError, suggest
from yolo_ghost.evaluation import FOR_SCORING, detect_records, score
from yolo_ghost.models.network import Network
from yolo_ghost.preprocess import resize
from yolo_ghost.results import ExportResult, Measurement
from yolo_ghost.runtimes.choice import model_file, open_runtime
from yolo_ghost.runtimes.torch import TorchRuntime
from yolo_ghost.spec import STRIDES
from yolo_ghost.storage import PathLike, write_whole
from yolo_ghost.timing import measure_speeds
from yolo_ghost.weights.file import load_network

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml", "ncnn": ".param"}
# Wide enough for the bf16 that OpenVINO uses on some CPUs; a wrong graph is far outside.
BOX_TOLERANCE, SCORE_TOLERANCE = 0.05, 0.02


def _destination(out: Path, kind: str) -> Path:
    if kind not in SUFFIXES:
        raise InputError(f"format {kind!r} is unknown; {suggest(kind, SUFFIXES)}")
    if out.suffix == SUFFIXES[kind]:
        return out
    if out.is_file() or out.suffix in (*SUFFIXES.values(), ".safetensors", ".bin"):
        raise InputError(
            f"{out}: for {kind}, --out is a folder or a name that ends in {SUFFIXES[kind]}"
        )
    return out / f"model{SUFFIXES[kind]}"


def _write(network: Network, path: Path, half: bool) -> None:
    if path.suffix == ".param":
        write_ncnn(network, path, half)
    elif path.suffix == ".xml":
        write_openvino(read_onnx(to_onnx(network)), path, half)
    else:
        write_whole(path, to_onnx(network, half))


def _errors(network: Network, path: Path) -> tuple[float, float]:
    """The largest errors of a box, as a share of its size, and of a score."""
    blotches = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    image = resize(blotches, *network.spec.size)
    runtime = open_runtime(path, "onnxruntime" if path.suffix == ".onnx" else "auto")
    wanted, got = TorchRuntime(network)([image])[0], runtime([image])[0]
    boxes = np.abs(got.xyxy - wanted.xyxy).max(1) / np.maximum(
        sizes(wanted.xyxy).max(1), STRIDES[-1]
    )
    scores = np.maximum(
        np.abs(got.objectness - wanted.objectness), np.abs(got.classes - wanted.classes).max(1)
    )
    if not (boxes.mean() < BOX_TOLERANCE and scores.mean() < SCORE_TOLERANCE):
        raise InputError(
            f"the export differs from torch (boxes by {boxes.mean():.3f}, scores by "
            f"{scores.mean():.3f}), so it was not written"
        )
    return float(boxes.max()), float(scores.max())


def _quantised(
    network: Network, floating: Path, path: Path, data: PathLike, classes: PathLike | None
) -> list[Measurement]:
    dataset = open_dataset(data, classes, without_test)
    dataset.report()
    train, val = dataset.train_and_val()
    paths, content = [record.path for record in train], to_onnx(network)
    if path.suffix == ".xml":
        write_openvino(quantise(read_onnx(content), paths, network.spec), path, half=False)
    else:
        write_whole(
            path, quantise(onnx.load_from_string(content), paths, network.spec).SerializeToString()
        )
    detectors = [Detector(file) for file in (floating, path)]
    results = [
        score(*detect_records(detector, dataset, val, FOR_SCORING), dataset, {}).result
        for detector in detectors
    ]
    return [
        Measurement(result.ap, result.ap50, speed.milliseconds)
        for result, speed in zip(results, measure_speeds(detectors), strict=True)
    ]


def export_model(
    model: PathLike | None,
    kind: str,
    out: Path,
    size: int | str | None,
    half: bool,
    int8: bool,
    data: PathLike | None,
    classes: PathLike | None,
) -> ExportResult:
    destination = _destination(out, kind)
    rival = {"openvino": ".param", "ncnn": ".xml"}.get(kind)
    if rival and destination.with_suffix(rival).exists():
        raise InputError(
            f"{out}: its .bin would replace that of {destination.with_suffix(rival)}; "
            "choose another --out"
        )
    if int8 and kind == "ncnn":
        raise InputError(
            "--int8 is for onnx and openvino; quantise an ncnn export with ncnn's own "
            "ncnn2table and ncnn2int8"
        )
    if int8 and not data:
        raise InputError("--int8 needs --data, to calibrate on")
    network = load_network(model_file(model))
    network.spec = network.spec.resized(size)
    with TemporaryDirectory() as folder:
        written = Path(folder, "float", destination.name)
        written.parent.mkdir()
        _write(network, written, half)
        errors = _errors(network, written)
        measurements = []
        if int8 and data:
            floating, written = written, Path(folder, destination.name)
            measurements = _quantised(network, floating, written, data, classes)
        if kind != "onnx":
            write_whole(destination.with_suffix(".bin"), written.with_suffix(".bin").read_bytes())
        write_whole(destination, written.read_bytes())
    return ExportResult(destination, *errors, *measurements)

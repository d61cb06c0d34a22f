"""Writing an export, after checking it against torch."""

from pathlib import Path
from tempfile import TemporaryDirectory

from yolo_ghost.core import outputs
from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.outputs import Output
from yolo_ghost.core.results import ExportResult, Measurement
from yolo_ghost.core.storage import PathLike, claim, write_outputs, write_whole
from yolo_ghost.data.dataset import open_dataset, without_test
from yolo_ghost.data.run_lists import split_of
from yolo_ghost.evaluation.scoring import detect_records, score, scoring_options
from yolo_ghost.exporting.check import check_export
from yolo_ghost.exporting.int8 import quantise_onnx, quantise_openvino
from yolo_ghost.exporting.to_openvino import read_onnx, write_openvino
from yolo_ghost.inference.detector import Detector
from yolo_ghost.inference.runtimes.choice import model_file, open_runtime
from yolo_ghost.inference.timing import measure_speeds
from yolo_ghost.models.graph.to_ncnn import write_ncnn
from yolo_ghost.models.graph.to_onnx import to_onnx
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import load_network

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml", "ncnn": ".param"}
CHECKED_ON = {"onnx": "onnxruntime", "openvino": "openvino", "ncnn": "ncnn"}
FILES = {
    "onnx": {".onnx": outputs.ONNX},
    "openvino": {".xml": outputs.OPENVINO, ".bin": outputs.OPENVINO_WEIGHTS},
    "ncnn": {".param": outputs.NCNN, ".bin": outputs.NCNN_WEIGHTS},
}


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
        write_openvino(read_onnx(to_onnx(network, half)), path)
    else:
        write_whole(path, to_onnx(network, half))


def _quantised(
    network: Network,
    run: Path,
    floating: Path,
    path: Path,
    data: PathLike,
    classes: PathLike | None,
) -> list[Measurement]:
    dataset = open_dataset(data, classes, without_test)
    dataset.report()
    train, val = split_of(run, dataset) or dataset.train_and_val()
    paths, content = [record.path for record in train], to_onnx(network)
    if path.suffix == ".xml":
        write_openvino(quantise_openvino(read_onnx(content), paths, network.spec), path)
    else:
        write_whole(path, quantise_onnx(content, paths, network.spec))
    detectors = [Detector(file) for file in (floating, path)]
    selection = scoring_options(val, detectors[0].spec)
    results = [
        score(*detect_records(detector, dataset, val, selection), dataset, {}).result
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
    size: int | str | tuple[int, int] | None,
    static: bool,
    half: bool,
    int8: bool,
    data: PathLike | None,
    classes: PathLike | None,
) -> ExportResult:
    destination = _destination(out, kind)
    files = [Output(destination.with_suffix(suffix), part) for suffix, part in FILES[kind].items()]
    claim(files)
    if int8 and kind == "ncnn":
        raise InputError(
            "--int8 is for onnx and openvino; quantise an ncnn export with ncnn's own "
            "ncnn2table and ncnn2int8"
        )
    if static and kind == "ncnn":
        raise InputError("--static is for onnx and openvino; ncnn has no fixed shapes")
    if int8 and not data:
        raise InputError("--int8 needs --data, to calibrate on")
    source = model_file(model)
    network = load_network(source)
    network.spec = network.spec.resized(size).model_copy(update={"static": static})
    with TemporaryDirectory() as folder:
        written = Path(folder, "float", destination.name)
        written.parent.mkdir()
        _write(network, written, half)
        exported = open_runtime(written, CHECKED_ON[kind], precision="float32")
        errors = check_export(exported, network, half)
        measurements = []
        if int8 and data:
            floating, written = written, Path(folder, destination.name)
            measurements = _quantised(network, source.parent, floating, written, data, classes)
        write_outputs({file: written.with_name(file.path.name).read_bytes() for file in files})
    return ExportResult(destination, *errors, *measurements)

"""Ultralytics' networks, built from their YAML with random weights, and their exports."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.harness import SIZE, WORK

PEERS = ("yolo26n", "yolo11n")
EXPORTS = {
    "openvino": {"format": "openvino"},
    "openvino int8": {"format": "openvino", "int8": True},
    "openvino batch 4": {"format": "openvino", "dynamic": True, "batch": 4},
    "openvino int8 batch 4": {"format": "openvino", "int8": True, "dynamic": True, "batch": 4},
    "onnxruntime": {"format": "onnx"},
}


def peer_file(peer: str, setup: str, shape: tuple[int, int], sample: Path) -> Path:
    """Each export is for the padded height and width that our detector would use."""
    import yaml
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    names = yaml.safe_load(sample.read_text())["names"]
    folder = WORK / f"{peer}-{len(names)}-{setup.replace(' ', '-')}-{shape[0]}"
    weights = folder / f"{peer}.pt"
    if not weights.exists():
        folder.mkdir(parents=True, exist_ok=True)
        model = YOLO(f"{peer}.yaml")
        model.model = DetectionModel(f"{peer}.yaml", nc=len(names), verbose=False)
        model.model.names, model.model.args, model.model.task = dict(enumerate(names)), {}, "detect"
        model.save(weights)
    if setup == "default":
        return weights
    if not any(folder.glob("*.onnx")) and not any(folder.glob("*_model/metadata.yaml")):
        calibration = {"data": str(sample)} if "int8" in setup else {}
        YOLO(weights).export(imgsz=shape, **EXPORTS[setup], **calibration)
    return next(path for path in folder.iterdir() if path != weights)


class StopTrainingError(Exception):
    pass


def peer_training_rate(peer: str, sample: Path, batch: int, device: str) -> float:
    """Images a second of its default training with mosaic, after two steps of warm-up."""
    from ultralytics import YOLO

    times: list[float] = []

    def stop(trainer: Any) -> None:
        raise StopTrainingError

    model = YOLO(f"{peer}.yaml")
    model.add_callback("on_train_batch_end", lambda _: times.append(time.perf_counter()))
    model.add_callback("on_train_epoch_end", stop)
    with suppress(StopTrainingError):
        model.train(
            data=str(sample),
            imgsz=SIZE,
            batch=batch,
            device=device,
            plots=False,
            pretrained=False,
            project=str(WORK / "peer-runs"),
            exist_ok=True,
        )
    return batch * (len(times) - 2) / (times[-1] - times[1])

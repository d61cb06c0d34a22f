"""The commands as functions. Each imports what it needs when it is called."""

# So that `inspect.signature` works without the imports that need torch.
from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from yolo_ghost.core.errors import InputError, importing_extra
from yolo_ghost.core.outputs import SCORES
from yolo_ghost.core.results import Evaluation, ExportResult, LabelResult, TrainResult
from yolo_ghost.core.storage import PathLike, claim, is_bundled, json_file, write_json
from yolo_ghost.training.recipe import parse_settings

if TYPE_CHECKING:
    from yolo_ghost.models.network import Network
    from yolo_ghost.training.run_folder import Epoch


def deadline_after(minutes: float, started: float | None = None) -> float:
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be above 0, not {minutes:g}")
    return (time.monotonic() if started is None else started) + 60 * minutes


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def train(
    data: PathLike | None = None,
    *,
    cfg: PathLike | None = None,
    out: PathLike | None = None,
    init: PathLike | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    size: int | str | tuple[int, int] | None = None,
    batch: int | None = None,
    device: str | None = None,
    seed: int | None = None,
    resume: bool = False,
    classes: PathLike | None = None,
    set: Mapping[str, Any] | Sequence[str] | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    started: float | None = None,
) -> TrainResult:
    """Train a detector. `minutes` count from this call, or from `started` (time.monotonic).

    `on_epoch` is given each row of metrics.csv, and stops the run by returning True.
    """
    if on_epoch is not None and not callable(on_epoch):
        raise InputError(f"on_epoch must be a function, not {type(on_epoch).__name__}")
    if epochs is not None and minutes is not None:
        raise InputError("give epochs or minutes, not both")
    deadline = None if minutes is None else deadline_after(minutes, started)
    flags = {"epochs": epochs, "size": size, "batch": batch, "seed": seed}
    settings = parse_settings(set) | _given(flags | {"init": init and str(init)})
    with importing_extra():
        from yolo_ghost.training.train import run_training
    return run_training(data, classes, cfg, settings, out, deadline, device, resume, on_epoch)


def load_network(model: PathLike | None = None) -> Network:
    """A bundled detector, a model file or a run's folder as a torch module, in eval mode."""
    from yolo_ghost.inference.runtimes.choice import model_file

    with importing_extra():
        from yolo_ghost.models.weights.file import load_network
    return load_network(model_file(model))


def evaluate(
    data: PathLike,
    *,
    split: str | None = None,
    model: PathLike | None = None,
    detections: PathLike | None = None,
    out: PathLike | None = None,
    json: PathLike | None = None,
    classes: PathLike | None = None,
    size: int | str | tuple[int, int] | None = None,
    runtime: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    precision: Literal["auto", "float32"] = "auto",
    conf: float | None = None,
    iou: float | None = None,
    nms: str | None = None,
    max_detections: int | None = None,
    tile: bool | None = None,
    tile_size: int | None = None,
) -> Evaluation:
    """Score a model, or a file of COCO results, on a data set."""
    from yolo_ghost.evaluation import scoring
    from yolo_ghost.inference.detector import Detector
    from yolo_ghost.inference.runtimes.choice import model_file

    if model and detections:
        raise InputError("give a model or detections, not both")
    if max_detections is not None and max_detections < 1:
        raise InputError(f"max_detections must be at least 1, not {max_detections}")
    files = json_file(json, SCORES)
    if out:
        from yolo_ghost.evaluation import reports

        files += reports.evaluation_files(Path(out), with_images=not detections).values()
    claim(files)
    settings: dict[str, Any] = {"data": str(data)}
    if detections:
        dataset, settings["split"], records, found = scoring.open_results(
            data, classes, split, Path(detections)
        )
        read = records
        settings["detections"] = str(detections)
    else:
        file = model_file(model)
        run = None if is_bundled(file) else file.resolve().parent
        dataset, settings["split"], records = scoring.open_split(data, classes, split, run=run)
        settings["trained_on"] = scoring.report_trained_on(run, settings["split"], records)
        detector = Detector(model, runtime, device, size, threads, precision, tile, tile_size)
        given = _given({"conf": conf, "iou": iou, "nms": nms, "max_detections": max_detections})
        usual = scoring.scoring_options(records, detector.spec)
        selection = detector.selection(**usual.model_dump() | given)
        if tile is None:
            scoring.advise_tiles(records, detector.spec)
        read, found = scoring.detect_records(detector, dataset, records, selection)
        settings |= {"model": str(model or "bundled"), "runtime": detector.runtime.name}
        settings["precision"] = precision
        settings |= {"size": detector.spec.size, "resize": detector.spec.resize}
        settings |= {"tile": detector.spec.tile}
        settings |= selection.model_dump(exclude={"only"})
        settings |= scoring.unmatched_classes(detector, dataset)
    scored = scoring.score(read, found, dataset, settings, len(records) - len(read), max_detections)
    if out:
        reports.write_evaluation(scored, dataset, Path(out), with_images=not detections)
    if json:
        write_json(json, SCORES, scored.result.to_json())
    return scored.result


def label(
    sources: PathLike | int | Iterable[PathLike | int],
    *,
    out: PathLike,
    format: str = "yolo",
    model: PathLike | None = None,
    every: int = 1,
    conf: float | None = None,
    iou: float | None = None,
    only: Sequence[str] | str | None = None,
    max_detections: int | None = None,
    size: int | str | tuple[int, int] | None = None,
    runtime: str = "auto",
    device: str | None = None,
    threads: int | None = None,
    precision: Literal["auto", "float32"] = "auto",
    tile: bool | None = None,
    tile_size: int | None = None,
) -> LabelResult:
    """Write photos, and every `every`th frame of videos, as a model-labelled data set."""
    from yolo_ghost.inference.detector import Detector
    from yolo_ghost.inference.labelling import Labelling
    from yolo_ghost.media.sources import expand_all

    found = expand_all([sources] if isinstance(sources, str | os.PathLike | int) else sources)
    detector = Detector(model, runtime, device, size, threads, precision, tile, tile_size)
    selection = detector.selection(only, conf=conf, iou=iou, max_detections=max_detections)
    return Labelling(detector, selection, Path(out), format, every).run(*found)


def export(
    model: PathLike | None = None,
    *,
    format: str,
    out: PathLike,
    size: int | str | tuple[int, int] | None = None,
    static: bool = False,
    half: bool = False,
    int8: bool = False,
    data: PathLike | None = None,
    classes: PathLike | None = None,
) -> ExportResult:
    """Write a model as ONNX, OpenVINO or ncnn, checked against torch."""
    with importing_extra():
        from yolo_ghost.exporting.export import export_model
    return export_model(model, format, Path(out), size, static, half, int8, data, classes)

"""The files of one run, and the record of its progress that `last.safetensors` carries."""

import csv
import io
import logging
import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.outputs import (
    HELD_OUT,
    ONNX,
    TRAINED_ON,
    TRAINING_BATCH,
    TRAINING_CHART,
    Output,
)
from yolo_ghost.core.spec import validated
from yolo_ghost.core.storage import claim, write_whole
from yolo_ghost.core.text import parse_json
from yolo_ghost.data.run_lists import HELD_OUT_LIST, TRAINED_ON_LIST
from yolo_ghost.models.weights.file import TRAINING, read_metadata
from yolo_ghost.training.lock import locked
from yolo_ghost.training.recipe import Recipe

log = logging.getLogger(__name__)


class Epoch(BaseModel):
    """A row of metrics.csv. The scores are None after an epoch that was not validated."""

    epoch: int
    images: int = 0
    seconds: float = 0
    learning_rate: float = 0
    box_loss: float = 0
    objectness_loss: float = 0
    class_loss: float = 0
    AP: float | None = None
    AP50: float | None = None

    @property
    def loss(self) -> float:
        return self.box_loss + self.objectness_loss + self.class_loss

    @property
    def images_a_second(self) -> float:
        return self.images / self.seconds


class RunState(BaseModel):
    recipe: Recipe
    # The absolute paths of --data and --classes, as a file name's bytes in percent-encoding.
    data: str | None = None
    classes: str | None = None
    # A run has a number of steps, or else seconds left.
    steps: int | None = None
    seconds_left: float | None = None
    steps_an_epoch: int
    step: int = 0
    share_done: float = 0
    history: list[Epoch] = []
    # The sums of the epoch under way.
    current: Epoch = Epoch(epoch=1)


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """A run's state as any earlier release saved it, in today's form."""
    recipe = saved["recipe"]
    # Before 0.5.0, `init` was left open. Only random weights had no frozen phase by default.
    recipe["init"] = recipe.get("init") or ("bundled" if recipe.get("freeze") else "scratch")
    # Settings that are newer than the run had no effect on it.
    for setting in ("frozen_stages", "hardening", "tile"):
        recipe[setting] = recipe.get(setting) or 0
    # Before 0.5.0, a loss that was NaN was saved as null.
    for row in (*saved.get("history", ()), saved.get("current", {})):
        row |= {key: math.nan for key in row if key.endswith("_loss") and row[key] is None}
    return saved


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last = path / "best.safetensors", path / "last.safetensors"
        self.metrics, self.config = path / "metrics.csv", path / "config.yaml"
        self.onnx = Output(path / "best.onnx", ONNX)
        self.curves = Output(path / "curves.png", TRAINING_CHART)
        self.batch = Output(path / "batch.jpg", TRAINING_BATCH)
        self.tensorboard = path / "tensorboard"
        self.held_out = Output(path / HELD_OUT_LIST, HELD_OUT)
        self.trained_on = Output(path / TRAINED_ON_LIST, TRAINED_ON)

    def locked(self) -> AbstractContextManager[None]:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, and --out needs a folder")
        return locked(self.path / ".lock", self.path)

    def saved_state(self, resume: bool) -> RunState | None:
        """None for a fresh start."""
        taken = any(file.exists() for file in (self.best, self.last, self.metrics, self.config))
        if taken and not resume:
            raise InputError(
                f"{self.path}: holds another run; choose another --out, or add --resume"
            )
        claim([self.onnx, self.curves, self.batch, self.held_out, self.trained_on])
        if not resume:
            return None
        if not self.last.exists():
            advice = "correct --out, or leave out --resume to start a new one"
            if self.best.exists():
                advice = f"to train on, use --init {self.best} with a new --out"
            raise InputError(f"{self.last}: is missing, so there is no run to resume; {advice}")
        text = read_metadata(self.last).get(TRAINING)
        if text is None:
            raise InputError(f"{self.last}: holds a model but no training state")
        for leftover in self.path.glob(".*.partial"):
            leftover.unlink(missing_ok=True)
        return validated(RunState, migrated(parse_json(text, self.last)), self.last)

    def best_epoch(self) -> Epoch:
        score = read_metadata(self.best).get(TRAINING, "")
        return validated(Epoch, parse_json(score, self.best), self.best)

    def best_ap(self) -> float:
        return (self.best_epoch().AP or 0) if self.best.exists() else 0

    def write_metrics(self, history: list[Epoch]) -> None:
        text = io.StringIO()
        table = csv.writer(text, lineterminator="\n")
        table.writerow(Epoch.model_fields)
        table.writerows(
            [f"{value:.6g}" if isinstance(value, float) else value for _, value in row]
            for row in history
        )
        try:
            write_whole(self.metrics, text.getvalue())
        except InputError as error:  # On Windows, a spreadsheet that shows the file locks it.
            log.warning("%s", error)

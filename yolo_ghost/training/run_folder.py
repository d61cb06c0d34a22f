"""The files of one run, and the record of its progress that `last.safetensors` carries."""

import csv
import io
import logging
from pathlib import Path

from pydantic import BaseModel

from yolo_ghost.config import Recipe
from yolo_ghost.errors import InputError
from yolo_ghost.spec import validated
from yolo_ghost.storage import write_whole
from yolo_ghost.text import parse_json
from yolo_ghost.weights.file import TRAINING, read_metadata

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


class Progress(BaseModel):
    recipe: Recipe
    # A run has a number of steps, or else seconds left.
    steps: int | None
    seconds_left: float | None
    steps_an_epoch: int
    step: int = 0
    share_done: float = 0
    history: list[Epoch] = []
    # The sums of the epoch under way.
    current: Epoch = Epoch(epoch=1)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last = path / "best.safetensors", path / "last.safetensors"
        self.metrics, self.config = path / "metrics.csv", path / "config.yaml"

    def saved_progress(self, resume: bool) -> Progress | None:
        """None for a fresh start, which a run stopped before its first checkpoint also gets."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, and --out needs a folder")
        taken = any(file.exists() for file in (self.best, self.last, self.metrics, self.config))
        if taken and not resume:
            raise InputError(
                f"{self.path}: holds another run; choose another --out, or add --resume"
            )
        if not self.last.exists():
            if self.best.exists():
                raise InputError(
                    f"{self.last}: is missing, so the run cannot be resumed; to train on, use "
                    f"--init {self.best} with a new --out"
                )
            return None
        text = read_metadata(self.last).get(TRAINING)
        if text is None:
            raise InputError(f"{self.last}: holds a model but no training state")
        for leftover in self.path.glob(".*.partial"):
            leftover.unlink(missing_ok=True)
        return validated(Progress, parse_json(text, self.last), self.last)

    def best_epoch(self) -> Epoch:
        return validated(
            Epoch, parse_json(read_metadata(self.best).get(TRAINING, ""), self.best), self.best
        )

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

"""The rows of metrics.csv as TensorBoard's scalars, where it is installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from yolo_ghost.core.storage import writing
from yolo_ghost.training.run_folder import Epoch


def _scalars(row: Epoch) -> dict[str, float | None]:
    return {
        "loss/total": row.loss,
        "loss/box": row.box_loss,
        "loss/objectness": row.objectness_loss,
        "loss/class": row.class_loss,
        "val/AP": row.AP,
        "val/AP50": row.AP50,
        "train/learning_rate": row.learning_rate,
        "train/images_a_second": row.images_a_second,
    }


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        self._folder, self._installed = folder, find_spec("tensorboard") is not None
        self._writer: Any = None

    def add(self, row: Epoch) -> None:
        if not self._installed:
            return
        with writing(self._folder):
            # Opened this late so that its thread starts after the loader's workers are forked.
            if self._writer is None:
                from torch.utils.tensorboard import SummaryWriter

                # A resumed run does the epochs since its checkpoint again.
                self._writer = SummaryWriter(str(self._folder), purge_step=row.epoch)
            for tag, value in _scalars(row).items():
                if value is not None:
                    self._writer.add_scalar(tag, value, row.epoch)
            self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            with writing(self._folder):
                self._writer.close()

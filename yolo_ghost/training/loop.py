"""The loop that training and distilling share: steps, checkpoints and stopping on a signal."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from typing import Any

from yolo_ghost.core.progress import progress_bar
from yolo_ghost.core.signals import deferred_stop
from yolo_ghost.training.distributed import DistributedContext
from yolo_ghost.training.schedule import Schedule

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 120
STATUS_SECONDS = 2


class StepLoop(ABC):
    def __init__(self, schedule: Schedule, ranks: DistributedContext) -> None:
        self.schedule, self.ranks = schedule, ranks
        self._saved_at = time.monotonic()

    @abstractmethod
    def step(self, batch: Any) -> None: ...

    def after_step(self) -> bool:
        """Called once the schedule has advanced. True ends the run, which it has to have saved."""
        return False

    @abstractmethod
    def status(self) -> str:
        """The text beside the progress bar. It is seldom asked for, so it may wait for a GPU."""

    @abstractmethod
    def write_checkpoint(self) -> None: ...

    def save(self) -> None:
        self.write_checkpoint()
        self._saved_at = time.monotonic()

    def run_steps(self, batches: Generator[Any]) -> None:
        schedule, status_due = self.schedule, 0.0
        with deferred_stop() as stop, closing(batches), progress_bar(schedule.progress) as bar:
            for batch in batches:
                self.step(batch)
                schedule.advance()
                overdue = time.monotonic() - self._saved_at > CHECKPOINT_SECONDS
                schedule.progress, overdue, stopping = self.ranks.broadcast(
                    (schedule.progress, overdue, stop.requested)
                )
                if self.after_step() or schedule.done:
                    return
                if not bar.disable and time.monotonic() >= status_due:
                    bar.set_description_str(self.status(), refresh=False)
                    status_due = time.monotonic() + STATUS_SECONDS
                bar.update(schedule.progress - bar.n)
                if overdue or stopping:
                    self.save()
                if stopping:
                    log.info("Saved at %.0f%%; --resume goes on.", 100 * schedule.progress)
                    raise KeyboardInterrupt

"""The training loop: steps, validation and checkpoints."""

import itertools
import logging
import time

import torch

from yolo_ghost.detector import Detector
from yolo_ghost.evaluation import FOR_SCORING
from yolo_ghost.metrics.coco import coco_scores
from yolo_ghost.progress import progress_bar
from yolo_ghost.runtimes.torch import TorchRuntime
from yolo_ghost.structures import Detections, Record
from yolo_ghost.training.batches import Batches, BatchKey
from yolo_ghost.training.host import load_ahead
from yolo_ghost.training.learner import Learner
from yolo_ghost.training.run_folder import Epoch, Progress, RunFolder
from yolo_ghost.training.schedule import Schedule
from yolo_ghost.weights.file import write_weights

log = logging.getLogger(__name__)

# Validation waits until this many times its images have been trained on: a twentieth of the time.
TRAINED_PER_VALIDATED = 8
CHECKPOINT_SECONDS = 120
LEAST_BETWEEN_VALIDATIONS = 200
# For the last checkpoint and the plots.
CLOSING_SECONDS = 4.0
TIMED_IMAGES = 32


class Loop:
    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        val: list[Record],
        folder: RunFolder,
        progress: Progress,
        deadline: float | None,
    ) -> None:
        self.learner, self.batches, self.val = learner, batches, val
        self.folder, self.progress, self.team = folder, progress, learner.team
        self.schedule = Schedule(progress.steps, deadline, progress.step, progress.share_done)
        self._best_ap = folder.best_ap()
        self._losses = torch.zeros(3, device=self.team.device)
        self._clock = self._saved_at = time.monotonic()

    def run(self, workers: int) -> None:
        schedule, recipe = self.schedule, self.learner.recipe
        if schedule.done:
            return
        if schedule.deadline:
            self._estimate_validation()
        self._save()
        keys = (BatchKey(step, schedule.expected(step)) for step in itertools.count(schedule.step))
        loader = load_ahead(self.batches, keys, workers, self.team.device)
        images = self.batches.batch * self.team.size
        with progress_bar(schedule.progress) as bar:
            for pixels, targets in loader:
                current, rate = self.progress.current, schedule.rate()
                frozen = schedule.progress < (recipe.freeze or 0)
                self._losses += (
                    self.learner.step(pixels, targets, schedule.step, rate, frozen) * images
                )
                current.images += images
                current.learning_rate = rate * recipe.learning_rate
                schedule.advance()
                schedule.progress, overdue = self.team.agree(
                    (schedule.progress, time.monotonic() - self._saved_at > CHECKPOINT_SECONDS)
                )
                bar.set_description_str(f"epoch {current.epoch}", refresh=False)
                bar.update(schedule.progress - bar.n)
                if schedule.done or schedule.step % self.batches.steps_an_epoch == 0:
                    self._end_epoch()
                elif overdue:
                    self._save()
                if schedule.done:
                    break

    def _settle(self) -> None:
        """Add the losses and the time since the last pause to the epoch under way."""
        current = self.progress.current
        box, objectness, classes = self._losses.tolist()
        self._losses.zero_()
        current.box_loss += box
        current.objectness_loss += objectness
        current.class_loss += classes
        current.seconds += time.monotonic() - self._clock
        self._clock = time.monotonic()

    def _end_epoch(self) -> None:
        self._settle()
        progress, row = self.progress, self.progress.current
        row.box_loss, row.objectness_loss, row.class_loss = (
            total / row.images for total in (row.box_loss, row.objectness_loss, row.class_loss)
        )
        progress.history.append(row)
        progress.current = Epoch(epoch=row.epoch + 1)
        unvalidated = itertools.takewhile(
            lambda earlier: earlier.AP is None, reversed(progress.history)
        )
        due = sum(earlier.images for earlier in unvalidated) >= max(
            TRAINED_PER_VALIDATED * len(self.val), LEAST_BETWEEN_VALIDATIONS
        )
        if not self.schedule.done and not self.team.agree(due and not self.schedule.ending):
            if self.team.agree(time.monotonic() - self._saved_at > CHECKPOINT_SECONDS / 12):
                self._save()
            return
        row.AP, row.AP50 = self._validate()
        log.info(
            "epoch %d (%.0f%%): loss %.3f, AP %.3f, AP50 %.3f, %.1f images/s",
            row.epoch,
            100 * self.schedule.progress,
            row.box_loss + row.objectness_loss + row.class_loss,
            row.AP,
            row.AP50,
            row.images / row.seconds,
        )
        # The file carries its own score, so a run that stopped just after writing it keeps it.
        if self._best_ap <= row.AP and self.team.leads:
            self._best_ap = row.AP
            write_weights(
                self.folder.best,
                self.learner.network.spec,
                self.learner.average.state_dict(),
                row.model_dump_json(include={"epoch", "AP", "AP50"}),
            )
        self._save()

    def _detect(self, records: list[Record]) -> list[Detections]:
        # cuDNN would tune itself afresh for each shape, in each thread.
        torch.backends.cudnn.benchmark = False
        detector = Detector(TorchRuntime(self.learner.average))
        found = list(detector.detect_files([record.path for record in records], FOR_SCORING))
        torch.backends.cudnn.benchmark = True
        return found

    def _reserve_for(self, validation_seconds: float) -> None:
        self.schedule.reserve = CLOSING_SECONDS + 1.3 * validation_seconds

    def _estimate_validation(self) -> None:
        self._detect(self.val[:1])
        started, sample = time.monotonic(), self.val[:TIMED_IMAGES]
        coco_scores(sample, self._detect(sample), len(self.learner.network.spec.names))
        seconds = (time.monotonic() - started) * len(self.val) / len(sample)
        self._reserve_for(seconds)
        if self.schedule.ending:
            log.warning(
                "Validation takes about %.0f s, so --minutes leaves little time to train.", seconds
            )

    def _validate(self) -> tuple[float, float]:
        started, classes = time.monotonic(), len(self.learner.network.spec.names)
        self.learner.agree_on_statistics()
        found = self.team.collect(self._detect(self.team.share(self.val)))
        stats = self.team.agree(
            coco_scores(self.val, found, classes).stats if self.team.leads else []
        )
        self._clock = time.monotonic()
        self._reserve_for(self._clock - started)
        return stats[0], stats[1]

    def _save(self) -> None:
        self._settle()
        progress, schedule = self.progress, self.schedule
        progress.step, progress.share_done = schedule.step, schedule.progress
        progress.seconds_left = schedule.deadline and schedule.deadline - time.monotonic()
        if self.team.leads:
            write_weights(
                self.folder.last,
                self.learner.network.spec,
                self.learner.state(),
                progress.model_dump_json(),
            )
            self.folder.write_metrics(progress.history)
        self._clock = self._saved_at = time.monotonic()

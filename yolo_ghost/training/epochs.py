"""A detector's epochs: their losses, their validation and the choice of the best model."""

import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable
from contextlib import closing

import numpy as np
import torch

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import write_outputs
from yolo_ghost.core.structures import Detections, Record
from yolo_ghost.evaluation.metrics.coco import coco_scores
from yolo_ghost.evaluation.scoring import detect_readable, scoring_options
from yolo_ghost.inference.detector import Detector
from yolo_ghost.inference.runtimes.torch import TorchRuntime
from yolo_ghost.models.weights.file import write_weights
from yolo_ghost.training.batch_picture import batch_picture
from yolo_ghost.training.batches import Batch, BatchDataset, BatchKey
from yolo_ghost.training.data_loader import load_batches
from yolo_ghost.training.loop import StepLoop
from yolo_ghost.training.run_folder import Epoch, RunFolder, RunState
from yolo_ghost.training.schedule import Schedule
from yolo_ghost.training.tensorboard_log import TensorBoardLog
from yolo_ghost.training.trainer import Trainer

log = logging.getLogger(__name__)

# Validation waits until this many times its images have been trained on: a twentieth of the time.
TRAINED_PER_VALIDATED = 8
LEAST_BETWEEN_VALIDATIONS = 200
# For the last checkpoint, the ONNX file and the plots.
CLOSING_SECONDS = 5.0
TIMED_IMAGES = 32
# Over the root of the number of validation images: the lead in AP that chance can give.
AP_NOISE = 0.25
# Past this share of the images, it is the disk that has gone.
MOST_UNREADABLE = 0.1

EpochCallback = Callable[[Epoch], object]


class EpochLoop(StepLoop):
    def __init__(
        self,
        trainer: Trainer,
        batches: BatchDataset,
        val: list[Record],
        folder: RunFolder,
        run_state: RunState,
        deadline: float | None,
        on_epoch: EpochCallback | None = None,
    ) -> None:
        schedule = Schedule(run_state.steps, deadline, run_state.step, run_state.share_done)
        super().__init__(schedule, trainer.ranks)
        self.trainer, self.batches, self.val = trainer, batches, val
        self.folder, self.run_state = folder, run_state
        # A message for each image that could no longer be read during the run.
        self.unreadable: set[str] = set()
        self._selection = scoring_options(val, batches.spec)
        self._on_epoch, self._tensorboard = on_epoch, TensorBoardLog(folder.tensorboard)
        self._best_ap = folder.best_ap()
        self._losses = torch.zeros(3, device=self.ranks.device)
        self._clock = time.monotonic()

    def run(self, workers: int) -> None:
        with closing(self._tensorboard):
            self._run(workers)

    def _run(self, workers: int) -> None:
        schedule = self.schedule
        if schedule.done:
            if self.run_state.history[-1].AP is None:
                self._score_epoch()
                self._report_epoch()
            return
        if self.ranks.is_main:
            # That of a run which its callback stopped would fall behind the best model.
            write_outputs({self.folder.onnx: None})
        if schedule.deadline:
            self._estimate_validation()
        keys = (BatchKey(step, schedule.expected(step)) for step in itertools.count(schedule.step))
        self._clock = time.monotonic()
        device, processes = self.ranks.device, self.ranks.local_world_size
        self.run_steps(load_batches(self.batches, keys, workers, device, processes))

    def step(self, batch: Batch) -> None:
        self._leave_out(batch.unreadable)
        schedule, recipe, current = self.schedule, self.trainer.recipe, self.run_state.current
        if schedule.step == 0 and self.ranks.is_main:
            write_outputs({self.folder.batch: batch_picture(batch, self.batches.spec.names)})
        images, rate = self.batches.batch * self.ranks.world_size, schedule.rate()
        frozen = schedule.progress < (recipe.freeze or 0)
        losses = self.trainer.step(
            batch.pixels, batch.targets, schedule.step, rate, frozen, batch.taught
        )
        self._losses += losses.nan_to_num(0, 0, 0) * images
        current.images += images
        current.learning_rate = rate * recipe.learning_rate

    def after_step(self) -> bool:
        if not self.schedule.done and self.schedule.step % self.batches.steps_an_epoch:
            return False
        self._end_epoch()
        return self._report_epoch()

    def status(self) -> str:
        row, history = self.run_state.current, self.run_state.history
        total = row.loss + self._losses.sum().item()
        loss = total / row.images if row.images else history[-1].loss
        scored = (f", AP {x.AP:.3f}, AP50 {x.AP50:.3f}" for x in history[::-1] if x.AP is not None)
        return f"epoch {row.epoch}, loss {loss:.3f}{next(scored, '')}"

    def _report_epoch(self) -> bool:
        """Whether the callback stops the run. The epoch is then scored and saved."""
        row = self.run_state.history[-1]
        stopping = self.ranks.broadcast(self.ranks.is_main and self._asks_to_stop(row))
        if stopping and row.AP is None:
            self._score_epoch()
        if self.ranks.is_main:
            self._tensorboard.add(row)
        self._clock = time.monotonic()
        return stopping

    def _asks_to_stop(self, row: Epoch) -> bool:
        try:
            answer = self._on_epoch and self._on_epoch(row.model_copy())
        except Exception:
            self.save()
            raise
        # Not any true value: a lambda that writes to a file returns a count.
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def _leave_out(self, messages: Iterable[str]) -> None:
        for message in sorted(set(messages) - self.unreadable):
            log.warning("%s; the run goes on without it", message)
            self.unreadable.add(message)
            images = len(self.batches.images) + len(self.val)
            if len(self.unreadable) > max(1, MOST_UNREADABLE * images):
                raise self._saved_and_stopped(f"{len(self.unreadable)} images have become")

    def _saved_and_stopped(self, which: str) -> InputError:
        self.save()
        return InputError(
            f"{self.folder.path}: {which} unreadable; the run is saved, so put them back and "
            "add --resume"
        )

    def _add_up(self) -> None:
        """Add the losses and the time since the last pause to the epoch under way."""
        current = self.run_state.current
        box, objectness, classes = self._losses.tolist()
        self._losses.zero_()
        current.box_loss += box
        current.objectness_loss += objectness
        current.class_loss += classes
        current.seconds += time.monotonic() - self._clock
        self._clock = time.monotonic()

    def _end_epoch(self) -> None:
        self._add_up()
        run_state, row = self.run_state, self.run_state.current
        row.box_loss /= row.images
        row.objectness_loss /= row.images
        row.class_loss /= row.images
        run_state.history.append(row)
        run_state.current = Epoch(epoch=row.epoch + 1)
        unscored = itertools.takewhile(lambda earlier: earlier.AP is None, run_state.history[::-1])
        interval = max(TRAINED_PER_VALIDATED * len(self.val), LEAST_BETWEEN_VALIDATIONS)
        due = sum(earlier.images for earlier in unscored) >= interval
        if self.schedule.done or self.ranks.broadcast(due and not self.schedule.ending):
            self._score_epoch()
        elif self.ranks.is_main:
            self.folder.write_metrics(run_state.history)

    def _score_epoch(self) -> None:
        row = self.run_state.history[-1]
        row.AP, row.AP50 = self._validate()
        loss, speed = row.loss, row.images_a_second
        scores = f"loss {loss:.3f}, AP {row.AP:.3f}, AP50 {row.AP50:.3f}, {speed:.1f} images/s"
        log.info("epoch %d (%.0f%%): %s", row.epoch, 100 * self.schedule.progress, scores)
        # The annealed model gives way only to one whose lead is more than chance.
        noise = AP_NOISE / math.sqrt(len(self.val)) if self.schedule.done else 0
        if row.AP + noise >= self._best_ap and self.ranks.is_main:
            self._best_ap = row.AP
            # The file carries its own score, so a run that stopped just after writing it keeps it.
            score = row.model_dump_json(include={"epoch", "AP", "AP50"})
            ema = self.trainer.ema
            write_weights(self.folder.best, ema.spec, ema.state_dict(), score)
        self.save()

    def _detect(self, records: list[Record]) -> list[Detections | InputError]:
        # cuDNN would tune itself afresh for each shape, in each thread.
        torch.backends.cudnn.benchmark = False
        runtime = TorchRuntime(self.trainer.ema, half=self.trainer.recipe.mixed_precision)
        outcomes = list(detect_readable(Detector(runtime), records, self._selection))
        torch.backends.cudnn.benchmark = True
        return outcomes

    def _scores(
        self, records: list[Record], outcomes: list[Detections | InputError]
    ) -> list[float]:
        """COCO's figures for the images that could be read."""
        read = [row for row, found in enumerate(outcomes) if isinstance(found, Detections)]
        found = [found for found in outcomes if isinstance(found, Detections)]
        if not any(records[row].annotations.counted.any() for row in read):
            return []
        classes = len(self.trainer.network.spec.names)
        return coco_scores([records[row] for row in read], found, classes).stats

    def _reserve_for(self, validation_seconds: float) -> None:
        self.schedule.reserve = CLOSING_SECONDS + 1.3 * validation_seconds

    def _estimate_validation(self) -> None:
        self._detect(self.val[:1])
        started, sample = time.monotonic(), self.val[:TIMED_IMAGES]
        self._scores(sample, self._detect(sample))
        seconds = (time.monotonic() - started) * len(self.val) / len(sample)
        self._reserve_for(seconds)
        if self.schedule.ending:
            log.warning(
                "Validation takes about %.0f s, so --minutes leaves little time to train.", seconds
            )

    def _validate(self) -> tuple[float, float]:
        started = time.monotonic()
        self.trainer.sync_norm_statistics()
        outcomes = self.ranks.all_gather(self._detect(self.ranks.shard(self.val)))
        self._leave_out(str(error) for error in outcomes if isinstance(error, InputError))
        stats = self.ranks.broadcast(self._scores(self.val, outcomes) if self.ranks.is_main else [])
        if not stats:
            raise self._saved_and_stopped("the labelled validation images have become")
        self._clock = time.monotonic()
        self._reserve_for(self._clock - started)
        return stats[0], stats[1]

    def write_checkpoint(self) -> None:
        """The EMA as an ordinary model, and beside it what resuming needs."""
        self._add_up()
        run_state, schedule, ema = self.run_state, self.schedule, self.trainer.ema
        run_state.step, run_state.share_done = schedule.step, schedule.progress
        run_state.seconds_left = schedule.deadline and schedule.deadline - time.monotonic()
        if self.ranks.is_main:
            tensors = ema.state_dict() | self.trainer.state.tensors()
            write_weights(self.folder.last, ema.spec, tensors, run_state.model_dump_json())
            self.folder.write_metrics(run_state.history)
        self._clock = time.monotonic()

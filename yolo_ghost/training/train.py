"""Setting a training run up, or picking one up where it stopped."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import torch

from yolo_ghost.config import Recipe, load_recipe
from yolo_ghost.conversion.to_onnx import to_onnx
from yolo_ghost.data.dataset import Dataset, open_dataset, without_test
from yolo_ghost.devices import enough_memory
from yolo_ghost.errors import InputError
from yolo_ghost.models.network import Network
from yolo_ghost.plots import plot_history
from yolo_ghost.results import TrainResult
from yolo_ghost.storage import PathLike, unused, write_outputs, write_whole
from yolo_ghost.structures import Record
from yolo_ghost.training import host
from yolo_ghost.training.batches import Batches
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.learner import Learner
from yolo_ghost.training.run_folder import Epoch, Progress, RunFolder
from yolo_ghost.training.settling import check_same_run, completed
from yolo_ghost.training.start import find_start, starting_network
from yolo_ghost.training.team import join_team
from yolo_ghost.weights.file import load_network

log = logging.getLogger(__name__)

DEFAULT_OUT = Path("runs/train")
LEAST_USEFUL_AP50 = 0.01


def _out_folder(out: PathLike | None, resume: bool) -> Path:
    if out:
        return Path(out)
    runs = sorted(
        DEFAULT_OUT.parent.glob(f"{DEFAULT_OUT.name}*/last.safetensors"),
        key=lambda path: path.stat().st_mtime,
    )
    if resume and not runs:
        raise InputError(f"{DEFAULT_OUT}: there is no run to resume; name its folder with --out")
    return runs[-1].parent if resume else unused(DEFAULT_OUT)


def _saved_network(folder: RunFolder, dataset: Dataset) -> Network:
    network = load_network(folder.last)
    if network.spec.names != dataset.names:
        raise InputError(
            f"{dataset.path}: its classes differ from those of the run in {folder.path}"
        )
    return network


def _list_held_out(val: list[Record], folder: RunFolder) -> None:
    lines = "".join(f"{os.path.abspath(record.path)}\n" for record in val)
    write_outputs({folder.held_out: os.fsencode(lines)})
    log.info("There is no val split, so %d images are set aside: see held_out.txt.", len(val))


def _stored(path: PathLike | None) -> str | None:
    return quote(os.fsencode(os.path.abspath(path))) if path else None


def _recalled(stored: str | None) -> str | None:
    return stored and os.fsdecode(unquote_to_bytes(stored))


def _finish(folder: RunFolder, progress: Progress) -> Epoch:
    """Write the files that follow from a finished run, and return the best epoch."""
    best = folder.best_epoch()
    folder.write_metrics(progress.history)
    write_outputs({folder.onnx: to_onnx(load_network(folder.best))})
    plot_history([row.model_dump() for row in progress.history], folder.curves.path)
    if (best.AP50 or 0) < LEAST_USEFUL_AP50:
        log.warning(
            "The model has learnt next to nothing. Train for longer, lower learning_rate "
            "(now %g, by default %g), or look at the labels with `yolo-ghost check --out`.",
            progress.recipe.learning_rate,
            Recipe().learning_rate,
        )
    return best


def run_training(
    data: PathLike | None,
    classes: PathLike | None,
    cfg: PathLike | None,
    settings: Mapping[str, Any],
    out: PathLike | None,
    deadline: float | None,
    device: str | None,
    resume: bool,
) -> TrainResult:
    """`deadline` is a value of time.monotonic by which everything has to be done."""
    with join_team(device) as team, ExitStack() as stack:
        folder = RunFolder(team.agree(_out_folder(out, resume)))
        if team.leads:
            stack.enter_context(folder.locked())
        else:
            logging.getLogger("yolo_ghost").setLevel(logging.ERROR)
        stack.enter_context(enough_memory("lower --batch or --size, in a new --out"))
        progress = team.agree(folder.saved_progress(resume) if team.leads else None)
        recipe = load_recipe(cfg, settings)
        if progress:
            check_same_run(progress, cfg, settings, deadline is not None, folder)
            data, classes = data or _recalled(progress.data), classes or _recalled(progress.classes)
            if deadline is None and progress.seconds_left is not None:
                deadline = time.monotonic() + progress.seconds_left
        if not data:
            raise InputError("name the data set with --data")
        start = None if progress else find_start(recipe.init, recipe.model)
        dataset = open_dataset(data, classes, without_test)
        dataset.report()
        train, val = dataset.train_and_val()
        if not any(record.annotations.counted.any() for record in val) or not any(
            len(record.annotations) for record in train
        ):
            raise InputError(f"{data}: both train and val need labelled boxes, and one has none")
        host.keep_freed_memory()
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True

        if progress:
            network = _saved_network(folder, dataset)
            recipe = progress.recipe.model_copy(update={"workers": recipe.workers})
            log.info("Resuming %s at %.0f%%.", folder.path, 100 * progress.share_done)
        else:
            assert start is not None
            recipe = completed(recipe, start, len(train), team)
            network = starting_network(start, recipe, dataset, train)
            resolved = {"size": network.spec.size, "anchors": network.spec.anchors}
            recipe = recipe.model_copy(update=resolved | ({"epochs": None} if deadline else {}))
            counts = f"{len(train)} images, {len(val)} for validation, {len(dataset.names)} classes"
            log.info("Training from %s on %s: %s.", start.source, team.device, counts)

        workers = recipe.workers
        if workers is None:
            workers = host.loader_workers(team.device, team.on_this_machine)
        cache_bytes = host.image_cache_bytes(workers, team.on_this_machine)
        batches = Batches(train, network.spec, recipe, cache_bytes, team.rank, team.size)
        # A checkpoint's model is the average, so both start as that.
        learner = Learner(network, recipe, team)
        if progress:
            learner.state.restore(folder.last)
            if progress.steps_an_epoch != batches.steps_an_epoch:
                log.warning(
                    "The images or processes differ from the run's; it keeps its number of steps."
                )
        else:
            learner.meet_teacher(batches)
            progress = Progress(
                recipe=recipe,
                steps=recipe.epochs and recipe.epochs * batches.steps_an_epoch,
                seconds_left=None,
                steps_an_epoch=batches.steps_an_epoch,
            )
        progress.data, progress.classes = _stored(data), _stored(classes)
        loop = EpochLoop(learner, batches, val, folder, progress, deadline)
        # Every process has read the folder before the leader writes to it.
        team.collect([None])
        # The checkpoint comes first, so that a folder with any file of a run can be resumed.
        if not resume:
            loop.save()
        if team.leads:
            write_whole(folder.config, progress.recipe.to_yaml())
            if not dataset.splits.get("val"):
                _list_held_out(val, folder)
        loop.run(workers)
        best = team.agree(_finish(folder, progress) if team.leads else None)
        assert best is not None and best.AP is not None and best.AP50 is not None
        return TrainResult(
            out=folder.path,
            best=folder.best,
            last=folder.last,
            epochs=len(progress.history),
            ap=best.AP,
            ap50=best.AP50,
            skipped_files=dataset.skipped + len(loop.unreadable),
            best_epoch=best.epoch,
            onnx=folder.onnx.path,
            data=Path(data),
            classes=Path(classes) if classes else None,
        )

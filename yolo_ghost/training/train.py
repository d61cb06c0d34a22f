"""Setting a training run up, or picking one up where it stopped."""

import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from yolo_ghost.config import load_recipe
from yolo_ghost.data.dataset import Dataset, open_dataset, without_test
from yolo_ghost.devices import enough_memory
from yolo_ghost.errors import InputError
from yolo_ghost.models.network import Network
from yolo_ghost.plots import plot_history
from yolo_ghost.results import TrainResult
from yolo_ghost.storage import PathLike, unused, write_whole
from yolo_ghost.structures import Record
from yolo_ghost.training import host
from yolo_ghost.training.batches import Batches
from yolo_ghost.training.learner import Learner
from yolo_ghost.training.loop import Loop
from yolo_ghost.training.run_folder import Progress, RunFolder
from yolo_ghost.training.settling import check_same_run, completed
from yolo_ghost.training.start import find_start, starting_network
from yolo_ghost.training.team import join_team
from yolo_ghost.weights.file import load_network, read_state

log = logging.getLogger(__name__)

DEFAULT_OUT = Path("runs/train")
SMALLER = "lower --batch or --size, in a new --out"


def _folder(out: PathLike | None, resume: bool) -> RunFolder:
    if out:
        return RunFolder(Path(out))
    runs = sorted(
        DEFAULT_OUT.parent.glob(f"{DEFAULT_OUT.name}*/last.safetensors"),
        key=lambda path: path.stat().st_mtime,
    )
    if resume and not runs:
        raise InputError(f"{DEFAULT_OUT}: there is no run to resume; name its folder with --out")
    return RunFolder(runs[-1].parent if resume else unused(DEFAULT_OUT))


def _saved_network(folder: RunFolder, dataset: Dataset) -> Network:
    network = load_network(folder.last)
    if network.spec.names != dataset.names:
        raise InputError(
            f"{dataset.path}: its classes differ from those of the run in {folder.path}"
        )
    return network


def _list_held_out(val: list[Record], folder: RunFolder) -> None:
    lines = "".join(f"{os.path.abspath(record.path)}\n" for record in val)
    write_whole(folder.path / "held_out.txt", os.fsencode(lines))
    log.info("There is no val split, so %d images are set aside: see held_out.txt.", len(val))


def run_training(
    data: PathLike,
    classes: PathLike | None,
    cfg: PathLike | None,
    settings: Mapping[str, Any],
    out: PathLike | None,
    deadline: float | None,
    device: str | None,
    resume: bool,
) -> TrainResult:
    """`deadline` is a value of time.monotonic by which everything has to be done."""
    with join_team(device) as team:
        if not team.leads:
            logging.getLogger("yolo_ghost").setLevel(logging.ERROR)
        folder = team.agree(_folder(out, resume))
        progress = folder.saved_progress(resume)
        recipe = load_recipe(cfg, settings)
        if progress:
            check_same_run(progress.recipe, cfg, settings, folder)
            if deadline and progress.steps:
                raise InputError(
                    f"{folder.path}: that run is set in epochs; resume it without --minutes"
                )
            if deadline is None and progress.seconds_left is not None:
                deadline = time.monotonic() + progress.seconds_left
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

        workers = (
            host.loader_workers(team.device, team.on_this_machine)
            if recipe.workers is None
            else recipe.workers
        )
        batches = Batches(
            train,
            network.spec,
            recipe,
            host.image_cache_bytes(workers, team.on_this_machine),
            team.rank,
            team.size,
        )
        learner = Learner(network, recipe, team)
        if progress:
            learner.restore(read_state(folder.last, training=True), folder.last)
            if progress.steps_an_epoch != batches.steps_an_epoch:
                log.warning(
                    "The images or processes differ from the run's; it keeps its number of steps."
                )
        else:
            with enough_memory(SMALLER):
                learner.meet_teacher(batches)
            progress = Progress(
                recipe=recipe,
                steps=recipe.epochs and recipe.epochs * batches.steps_an_epoch,
                seconds_left=None,
                steps_an_epoch=batches.steps_an_epoch,
            )
        # Every process has looked at the folder before the leader writes to it.
        team.collect([None])
        if team.leads:
            write_whole(folder.config, progress.recipe.to_yaml())
            if not dataset.splits.get("val"):
                _list_held_out(val, folder)
        with enough_memory(SMALLER):
            Loop(learner, batches, val, folder, progress, deadline).run(workers)
        if team.leads:
            folder.write_metrics(progress.history)
            plot_history([row.model_dump() for row in progress.history], folder.path / "curves.png")
        best = team.agree(folder.best_epoch() if team.leads else None)
        assert best is not None and best.AP is not None and best.AP50 is not None
        return TrainResult(
            folder.path,
            folder.best,
            folder.last,
            len(progress.history),
            best.AP,
            best.AP50,
            dataset.skipped,
        )

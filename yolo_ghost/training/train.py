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

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.results import TrainResult
from yolo_ghost.core.storage import PathLike, unused, write_outputs, write_whole
from yolo_ghost.data import run_lists
from yolo_ghost.data.dataset import Dataset, open_dataset, require_boxes, without_test
from yolo_ghost.data.splitting import Split, hold_out_by_name
from yolo_ghost.evaluation.plots import plot_history
from yolo_ghost.models.devices import enough_memory
from yolo_ghost.models.graph.to_onnx import to_onnx
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import load_network
from yolo_ghost.training import data_loader
from yolo_ghost.training.batches import BatchDataset
from yolo_ghost.training.defaults import resolve_defaults
from yolo_ghost.training.distributed import init_distributed
from yolo_ghost.training.epochs import EpochCallback, EpochLoop
from yolo_ghost.training.initial_weights import find_initial_weights, initial_network
from yolo_ghost.training.recipe import Recipe, load_recipe
from yolo_ghost.training.resuming import check_same_run
from yolo_ghost.training.run_folder import Epoch, RunFolder, RunState
from yolo_ghost.training.trainer import Trainer

log = logging.getLogger(__name__)

DEFAULT_OUT = Path("runs/train")
LEAST_USEFUL_AP50 = 0.01


def _out_folder(out: PathLike | None, resume: bool) -> Path:
    if out:
        return Path(out)
    if not resume:
        return unused(DEFAULT_OUT)
    checkpoints = list(DEFAULT_OUT.parent.glob(f"{DEFAULT_OUT.name}*/last.safetensors"))
    if not checkpoints:
        raise InputError(f"{DEFAULT_OUT}: there is no run to resume; name its folder with --out")
    return max(checkpoints, key=os.path.getmtime).parent


def _saved_network(folder: RunFolder, dataset: Dataset) -> Network:
    network = load_network(folder.last)
    if network.spec.names != dataset.names:
        raise InputError(
            f"{dataset.path}: its classes differ from those of the run in {folder.path}"
        )
    return network


def _split(dataset: Dataset, folder: RunFolder, under_way: bool) -> Split:
    """A run that is under way keeps the split that it began with."""
    if not under_way:
        return dataset.train_and_val()
    if folder.held_out.path.exists():
        if recorded := run_lists.split_of(folder.path, dataset):
            return recorded
        raise InputError(
            f"{dataset.path}: is not the data set that {folder.held_out.path} was made from; "
            f"resume with the run's data, or start a new run with --init {folder.last}"
        )
    if dataset.splits.get("train") and dataset.splits.get("val"):
        return dataset.train_and_val()
    if folder.trained_on.path.exists():
        raise InputError(
            f"{dataset.path}: has no val split, and the run has no {folder.held_out.path.name}; "
            f"put back the one it began with, or start a new run with --init {folder.last}"
        )
    return hold_out_by_name(run_lists.splittable(dataset), dataset.path)


def _list_split(split: Split, dataset: Dataset, folder: RunFolder, under_way: bool) -> None:
    train, val = split
    if not under_way:
        write_outputs({folder.held_out: None, folder.trained_on: None})
    write_outputs({folder.trained_on: run_lists.trained_on_text(folder.path, train)})
    own_val = val is dataset.splits.get("val")
    if not own_val and not folder.held_out.path.exists():
        write_outputs({folder.held_out: run_lists.held_out_text(val)})
        log.info("There is no val split, so %d images are set aside: see held_out.txt.", len(val))
    if shared := run_lists.count_trained_on(folder.path, val):
        log.warning("%d validation images are trained on too, so the scores are too high.", shared)


def _stored(path: PathLike | None) -> str | None:
    return quote(os.fsencode(os.path.abspath(path))) if path else None


def _recalled(stored: str | None) -> str | None:
    return stored and os.fsdecode(unquote_to_bytes(stored))


def _finish(folder: RunFolder, run_state: RunState) -> Epoch:
    """Write the files that follow from a finished or stopped run, and return the best epoch."""
    best = folder.best_epoch()
    folder.write_metrics(run_state.history)
    write_outputs({folder.onnx: to_onnx(load_network(folder.best))})
    plot_history([row.model_dump() for row in run_state.history], folder.curves.path)
    if (best.AP50 or 0) < LEAST_USEFUL_AP50:
        log.warning(
            "The model has learnt next to nothing. Train for longer, lower learning_rate "
            "(now %g, by default %g), or look at the labels with `yolo-ghost check --out`.",
            run_state.recipe.learning_rate,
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
    on_epoch: EpochCallback | None = None,
) -> TrainResult:
    """`deadline` is a value of time.monotonic by which everything has to be done."""
    with init_distributed(device) as ranks, ExitStack() as stack:
        folder = RunFolder(ranks.broadcast(_out_folder(out, resume)))
        if ranks.is_main:
            stack.enter_context(folder.locked())
        else:
            logging.getLogger("yolo_ghost").setLevel(logging.ERROR)
        stack.enter_context(enough_memory("lower --batch or --size, in a new --out"))
        run_state = ranks.broadcast(folder.saved_state(resume) if ranks.is_main else None)
        recipe = load_recipe(cfg, settings)
        if run_state:
            check_same_run(run_state, cfg, settings, deadline is not None, folder)
            data, classes = (
                data or _recalled(run_state.data),
                classes or _recalled(run_state.classes),
            )
            if deadline is None and run_state.seconds_left is not None:
                deadline = time.monotonic() + run_state.seconds_left
        if not data:
            raise InputError("name the data set with --data")
        initial = None if run_state else find_initial_weights(recipe)
        dataset = open_dataset(data, classes, without_test)
        dataset.report()
        under_way = bool(run_state and (run_state.step or folder.held_out.path.exists()))
        train, val = _split(dataset, folder, under_way)
        require_boxes(train, "train", data)
        require_boxes(val, "val", data)
        data_loader.keep_freed_memory()
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True

        if run_state:
            network = _saved_network(folder, dataset)
            recipe = run_state.recipe.model_copy(update={"workers": recipe.workers})
            log.info("Resuming %s at %.0f%%.", folder.path, 100 * run_state.share_done)
        else:
            assert initial is not None
            recipe = resolve_defaults(recipe, initial, len(train), ranks)
            network = initial_network(initial, recipe, dataset, train)
            spec = network.spec
            resolved = {"size": spec.size, "tile": spec.tile or 0, "anchors": spec.anchors}
            recipe = recipe.model_copy(update=resolved | ({"epochs": None} if deadline else {}))
            counts = f"{len(train)} images, {len(val)} for validation, {len(dataset.names)} classes"
            log.info("Training from %s on %s: %s.", initial.source, ranks.device, counts)

        workers = recipe.workers
        if workers is None:
            workers = data_loader.loader_workers(ranks.device, ranks.local_world_size)
        cache_bytes = data_loader.image_cache_bytes(workers, ranks.local_world_size)
        batches = BatchDataset(
            train, network.spec, recipe, cache_bytes, ranks.rank, ranks.world_size
        )
        # A checkpoint's model is the EMA. `restore` then gives the network its own weights.
        trainer = Trainer(network, recipe, ranks)
        if run_state:
            trainer.state.restore(folder.last)
            if run_state.steps_an_epoch != batches.steps_an_epoch:
                log.warning(
                    "The images or processes differ from the run's; it keeps its number of steps."
                )
        else:
            trainer.fit_adapters(batches)
            run_state = RunState(recipe=recipe, steps_an_epoch=batches.steps_an_epoch)
            run_state.steps = recipe.epochs and recipe.epochs * batches.steps_an_epoch
        run_state.data, run_state.classes = _stored(data), _stored(classes)
        loop = EpochLoop(trainer, batches, val, folder, run_state, deadline, on_epoch)
        # Every process has read the folder before the main process writes to it.
        ranks.all_gather([None])
        # The checkpoint comes first, so that a folder with any file of a run can be resumed.
        if not resume:
            loop.save()
        if ranks.is_main:
            write_whole(folder.config, run_state.recipe.to_yaml())
            _list_split((train, val), dataset, folder, under_way)
        loop.run(workers)
        best = ranks.broadcast(_finish(folder, run_state) if ranks.is_main else None)
        assert best is not None and best.AP is not None and best.AP50 is not None
        return TrainResult(
            out=folder.path,
            best=folder.best,
            last=folder.last,
            epochs=len(run_state.history),
            ap=best.AP,
            ap50=best.AP50,
            skipped_files=dataset.skipped + len(loop.unreadable),
            best_epoch=best.epoch,
            onnx=folder.onnx.path,
            data=Path(data),
            classes=Path(classes) if classes else None,
            stopped=not loop.schedule.done,
        )

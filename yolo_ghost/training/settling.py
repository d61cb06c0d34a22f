"""Settling a run's recipe: what it leaves open, and whether a resumed run still has the same."""

import math
from collections.abc import Mapping
from typing import Any

from yolo_ghost.config import Recipe, load_recipe, overridden
from yolo_ghost.errors import InputError
from yolo_ghost.storage import PathLike
from yolo_ghost.training.batches import HARDENED
from yolo_ghost.training.run_folder import Progress, RunFolder
from yolo_ghost.training.start import Start
from yolo_ghost.training.team import Team

LEAST_STEPS = 500
MANY_IMAGES = 2000


def completed(recipe: Recipe, start: Start, images: int, team: Team) -> Recipe:
    """Fill in what the recipe leaves to the size of the data set and the first weights."""
    usual_batch = (8 if team.device.type == "cpu" else 16) * (2 if images >= MANY_IMAGES else 1)
    batch = min(recipe.batch or usual_batch, max(2, math.ceil(images / team.size)))
    steps_an_epoch = math.ceil(images / (batch * team.size))
    overfits = bool(start.state) and images < MANY_IMAGES
    left_open = not recipe.augment.model_fields_set & set(HARDENED)
    chosen = {
        "epochs": max(60 if start.state else 150, math.ceil(LEAST_STEPS / steps_an_epoch)),
        "freeze": 0.2 if start.state else 0.0,
        "frozen_stages": 1 if start.state else 0,
        "backbone_rate": 0.3 if start.state else 1.0,
        "hardening": 0.5 if overfits and left_open else 0.0,
    }
    filled: dict[str, Any] = {
        key: value for key, value in chosen.items() if getattr(recipe, key) is None
    }
    if "model" not in recipe.model_fields_set:
        filled["model"] = start.spec.architecture
    return recipe.model_copy(update=filled | {"batch": batch})


def _given_settings(cfg: PathLike | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key, those that the recipe's file or the command names."""
    given: dict[str, Any] = {}
    for key, value in load_recipe(cfg, settings).model_dump(exclude_unset=True).items():
        if isinstance(value, dict):
            given |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif value is not None:
            given[key] = value
    return given


def check_same_run(
    progress: Progress,
    cfg: PathLike | None,
    settings: Mapping[str, Any],
    timed: bool,
    folder: RunFolder,
) -> None:
    """Refuse what a resumed run would ignore. What the command leaves unsaid is the run's."""
    train_on = f"start a new run with --init {folder.best if folder.best.exists() else folder.last}"
    if progress.share_done >= 1 and (timed or "epochs" in settings):
        raise InputError(f"{folder.path}: that run is finished; to train on, {train_on}")
    if timed and progress.steps:
        raise InputError(f"{folder.path}: that run is set in epochs; resume it without --minutes")
    saved, given = progress.recipe, _given_settings(cfg, settings)
    given.pop("workers", None)
    if saved.init is None and given.get("init") == "bundled":
        del given["init"]
    if not progress.steps and "epochs" not in settings:
        given.pop("epochs", None)  # --minutes replaced those of the recipe's file.
    if progress.steps_an_epoch == 1 and given.get("batch", 0) > (saved.batch or 0):
        del given["batch"]  # It was cut to the size of the data set.
    for key, value in overridden(saved.model_dump(), given, "settings"):
        if (value or None) != (getattr(saved, key) or None):
            raise InputError(
                f"{folder.path}: that run has another {key} (see {folder.config.name}); "
                f"resume it as it was, or {train_on}"
            )

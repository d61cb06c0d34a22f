"""Checking that a command which resumes a run asks for nothing that the run would ignore."""

from collections.abc import Mapping
from typing import Any

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import PathLike
from yolo_ghost.training.recipe import load_recipe, overridden
from yolo_ghost.training.run_folder import RunFolder, RunState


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
    run_state: RunState,
    cfg: PathLike | None,
    settings: Mapping[str, Any],
    timed: bool,
    folder: RunFolder,
) -> None:
    """Refuse what a resumed run would ignore. What the command leaves unsaid is the run's."""
    train_on = f"start a new run with --init {folder.best if folder.best.exists() else folder.last}"
    if run_state.share_done >= 1 and (timed or "epochs" in settings):
        raise InputError(f"{folder.path}: that run is finished; to train on, {train_on}")
    if timed and run_state.steps:
        raise InputError(f"{folder.path}: that run is set in epochs; resume it without --minutes")
    saved, given = run_state.recipe, _given_settings(cfg, settings)
    given.pop("workers", None)
    if not run_state.steps and "epochs" not in settings:
        given.pop("epochs", None)  # --minutes replaced those of the recipe's file.
    if run_state.steps_an_epoch == 1 and given.get("batch", 0) > (saved.batch or 0):
        del given["batch"]  # It was cut to the size of the data set.
    for key, value in overridden(saved.model_dump(), given, "settings"):
        if value != getattr(saved, key):
            raise InputError(
                f"{folder.path}: that run has another {key} (see {folder.config.name}); "
                f"resume it as it was, or {train_on}"
            )

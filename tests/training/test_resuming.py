from pathlib import Path

import pytest

from yolo_ghost.core.errors import InputError
from yolo_ghost.training.resuming import check_same_run
from yolo_ghost.training.run_folder import RunFolder, RunState, migrated

# As 0.1.0 saved a run that was set in minutes: it had no frozen stages and no teacher.
SAVED = {"batch": 4, "size": [64, 64], "freeze": 0.2, "backbone_rate": 0.3, "init": None}


def resume(settings, steps_an_epoch=3, cfg=None):
    progress = RunState(
        **migrated({"recipe": dict(SAVED)}),
        steps=None,
        seconds_left=9,
        steps_an_epoch=steps_an_epoch,
    )
    return check_same_run(progress, cfg, settings, False, RunFolder(Path("run")))


def test_a_batch_that_was_cut_and_epochs_that_minutes_replaced_may_be_repeated():
    Path("recipe.yaml").write_text("epochs: 3")
    assert resume({"batch": 16}, steps_an_epoch=1, cfg="recipe.yaml") is None


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch": 4},
        {"init": "bundled"},
        {"workers": 2},
        {"frozen_stages": 0},
        {"freeze": "auto"},
    ],
)
def test_a_run_resumes_with_settings_that_do_not_change_it(settings):
    assert resume(settings) is None


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("batch", 2),
        ("batch", 64),
        ("epochs", 3),
        ("init", "scratch"),
        ("frozen_stages", 1),
        ("teacher", "resnet10t"),
        ("freeze", 0),
        ("seed", 1),
        ("kernels", False),
        ("augment.turn", 0.5),
    ],
)
def test_a_changed_setting_is_never_ignored_on_resuming(key, value):
    with pytest.raises(InputError, match=f"another {key.split('.')[0]}"):
        resume({key: value})

"""What goes wrong during and between runs."""

import json
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import yolo_ghost
from tests.support import QUICK, ROOT, receive_signal, write
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.initial_weights import find_initial_weights, initial_network
from yolo_ghost.training.recipe import Recipe
from yolo_ghost.training.run_folder import RunFolder, RunState, migrated
from yolo_ghost.training.trainer import Trainer

TRAIN = ("train", "--size", 64, "--init", "scratch", "--device", "cpu", "--out", "run")


def saved():
    return RunFolder(Path("run")).saved_state(resume=True)


@pytest.fixture
def during_first_step(monkeypatch):
    def install(action):
        step = EpochLoop.step

        def disturbed(loop, batch):
            if loop.schedule.step == 0:
                action()
            step(loop, batch)

        monkeypatch.setattr(EpochLoop, "step", disturbed)

    return install


def test_a_second_run_into_the_same_folder_is_refused(few, monkeypatch):
    def rival(*arguments):
        with pytest.raises(InputError, match="another run is using it now"):
            yolo_ghost.train(few, out="run", **QUICK)
        raise InputError("the first run has written nothing yet")

    monkeypatch.setattr("yolo_ghost.training.train.open_dataset", rival)
    with pytest.raises(InputError, match="written nothing yet"):
        yolo_ghost.train(few, out="run", **QUICK)
    assert not Path("run").exists()


def test_resuming_never_starts_a_run_or_ignores_a_length(trained, shapes):
    with pytest.raises(InputError, match="no run to resume; correct --out"):
        yolo_ghost.train(shapes, out="mistyped", resume=True)
    assert not Path("mistyped").exists()
    for length in ({"epochs": 30}, {"epochs": 40}, {"minutes": 1}):
        with pytest.raises(InputError, match=r"is finished; to train on.* --init \S*best"):
            yolo_ghost.train(out=trained.out, resume=True, **length)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_saves_the_step_under_way(cli, few, during_first_step, name):
    during_first_step(lambda: receive_signal(getattr(signal, name)))
    run = cli(*TRAIN, "--data", few)
    assert (run.status, saved().step) == (130, 1) and "--resume" in run.err


def test_a_signal_to_the_workers_too_still_saves(few):
    words = [*TRAIN, "--data", few, "--epochs", 1000, "--set", "workers=1"]
    with subprocess.Popen(
        [sys.executable, "-m", "yolo_ghost", *map(str, words)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        metrics = Path("run/metrics.csv")
        while process.poll() is None and not (metrics.exists() and "\n1," in metrics.read_text()):
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGTERM)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "Traceback" not in said and saved().step >= 2


def test_a_run_remembers_its_data_and_classes(cli, few, during_first_step, monkeypatch):
    (few / "data.yaml").unlink()
    write("names 100%.txt", "a\nb\nc\n")
    during_first_step(lambda: receive_signal(signal.SIGINT))
    assert cli(*TRAIN, "--data", "few", "--classes", "names 100%.txt", "--epochs", 1).status == 130
    monkeypatch.chdir("run")
    run = cli("train", "--resume", "--out", ".")
    assert run.status == 0 and f"--data {few} --classes" in run.out
    assert "name the data set" in cli("train").err


def test_a_step_that_is_not_finite_is_left_out_and_the_run_resumes(few, monkeypatch):
    step = Trainer.step

    def poisoned(trainer, pixels, targets, number, *rest):
        return step(trainer, pixels * (math.nan if number == 0 else 1), targets, number, *rest)

    monkeypatch.setattr(Trainer, "step", poisoned)
    result = yolo_ghost.train(few, out="run", **QUICK)
    assert 0 < saved().history[0].box_loss < math.inf
    assert yolo_ghost.train(out="run", resume=True) == result
    older = json.loads(saved().model_dump_json())
    older["current"]["box_loss"] = None
    assert math.isnan(RunState.model_validate(migrated(older)).current.box_loss)


@pytest.mark.parametrize("image", ["val/val0.jpg", "train/train0.jpg"])
def test_an_image_that_vanishes_is_named_and_the_run_goes_on(
    cli, few, during_first_step, image, monkeypatch
):
    monkeypatch.setattr("yolo_ghost.training.data_loader.image_cache_bytes", lambda *_: 0)
    during_first_step((few / "images" / image).unlink)
    run = cli(*TRAIN, "--data", few, "--epochs", 2)
    assert run.status == 1 and run.err.count(image) == 1 and Path("run/best.onnx").exists()


def test_when_many_images_vanish_the_run_is_saved_and_stops(cli, few, during_first_step):
    during_first_step(lambda: shutil.move(few / "images/val", "away"))
    run = cli(*TRAIN, "--data", few, "--epochs", 1)
    assert run.status == 2 and "the run is saved" in run.err and saved().share_done == 1
    shutil.move("away", few / "images/val")
    assert cli("train", "--resume", "--out", "run").status == 0


def test_a_run_that_learns_nothing_says_so(cli, few):
    run = cli(*TRAIN, "--data", few, "--epochs", 2, "--set", "learning_rate=1")
    assert "learnt next to nothing" in run.err and "(now 1, by default 0.008)" in run.err


@pytest.mark.parametrize(("first", "best"), [(0.6, 2), (0.7, 1)])
def test_an_early_model_needs_a_lead_beyond_chance(cli, few, monkeypatch, first, best):
    """On 3 images, that lead is 0.14."""
    scores = iter([(first, 0.9), (0.5, 0.9)])
    monkeypatch.setattr("yolo_ghost.training.epochs.LEAST_BETWEEN_VALIDATIONS", 0)
    monkeypatch.setattr("yolo_ghost.training.epochs.TRAINED_PER_VALIDATED", 0)
    monkeypatch.setattr(EpochLoop, "_validate", lambda _: next(scores))
    run = cli(*TRAIN, "--data", few, "--epochs", 2)
    assert f"(epoch {best} of 2)" in run.out and "learnt" not in run.err


def test_classes_without_boxes_are_said_to_be_lost(few, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("yolo_ghost"), "propagate", True)
    caplog.set_level("INFO", "yolo_ghost")
    write(few / "data.yaml", "train: images/train\nnames: [a, b, cat, person, dog]")
    dataset, initial = open_dataset(few), find_initial_weights(Recipe())
    initial_network(initial, Recipe(), dataset, dataset.splits["train"])
    assert "the model will not find them: person, dog" in caplog.text
    assert "1 keep their weights" in caplog.text


@pytest.mark.parametrize("mixed", [True, False])
def test_validation_follows_mixed_precision(few, monkeypatch, mixed):
    def runtime(network, half):
        sys.exit(str(half))

    monkeypatch.setattr("yolo_ghost.training.epochs.TorchRuntime", runtime)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    with pytest.raises(SystemExit, match=str(mixed)):
        yolo_ghost.train(few, **QUICK, set={"mixed_precision": mixed})

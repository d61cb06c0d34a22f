import csv
import errno
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import yolo_ghost
from tests.support import ROOT, truth, write
from yolo_ghost.config import Recipe, load_recipe
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.errors import InputError
from yolo_ghost.spec import ModelSpec
from yolo_ghost.synthetic import write_shapes
from yolo_ghost.training.batches import Batches, BatchKey
from yolo_ghost.training.host import load_ahead
from yolo_ghost.training.loop import Loop
from yolo_ghost.training.start import find_start, starting_network
from yolo_ghost.weights.file import read_spec, read_state

QUICK = {"size": 64, "epochs": 1, "init": "scratch", "device": "cpu"}


@pytest.fixture
def few(tmp_path):
    return write_shapes(tmp_path / "few", train=9, val=3)


def rows(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


def test_a_run_learns_and_writes_its_files(trained, shapes):
    assert trained.ap50 > 0.85
    history = rows(trained.out)
    assert [(int(row["epoch"]), int(row["images"])) for row in history] == [
        (epoch, 96) for epoch in range(1, 31)
    ]
    assert trained.ap == pytest.approx(max(float(row["AP"] or 0) for row in history), abs=1e-5)
    assert yolo_ghost.evaluate(shapes, model=trained.best).ap == pytest.approx(
        trained.ap, abs=0.003
    )
    assert load_recipe(trained.out / "config.yaml").size == (128, 128)
    assert (trained.out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_twenty_images_of_one_class_learn_with_default_settings(tmp_path):
    data = write_shapes(tmp_path / "twenty", train=20, val=12)
    for labels in data.glob("labels/*/*.txt"):
        labels.write_text("".join(f"0{line[1:]}\n" for line in labels.read_text().splitlines()))
    write(data / "data.yaml", "train: images/train\nval: images/val\nnames: [shape]")
    assert yolo_ghost.train(data, size=96, device="cpu").ap50 > 0.9


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 64},
        {"batch": 1, "size": 32},
        {"cfg": "g-ghostnet", "batch": 1},
        {"cfg": "ghostnet-classic", "size": "96x64"},
        {
            "set": {
                "kernels": False,
                "optimiser": "adamw",
                "assignment": "static",
                "augment.mixup": 1,
                "start_size": 0.5,
            }
        },
    ],
    ids=str,
)
def test_unusual_settings_give_a_model_that_runs(few, options):
    result = yolo_ghost.train(few, **QUICK | options)
    assert int(rows(result.out)[0]["images"]) >= 9
    assert yolo_ghost.evaluate(few, model=result.best, runtime="openvino").images == 3


def test_minutes_end_annealed_and_a_missing_val_is_set_aside(cli, few):
    write(few / "data.yaml", "train: images/train\nnames: [a, b, c]")
    run = cli("train", "--data", few, "--size", 64, "--minutes", 0.15, "--out", "run")
    assert run.status == 0 and "set aside" in run.err and "Next: yolo-ghost eval" in run.out
    assert float(rows(Path("run"))[-1]["learning_rate"]) < 0.2 * Recipe().learning_rate
    held_out = Path("run/held_out.txt").read_text().splitlines()
    assert yolo_ghost.evaluate(few, model="run", runtime="torch").images == len(held_out) > 0


def test_five_kills_end_in_the_weights_of_an_unbroken_run(few, random, trained):
    """Checkpoints come after every step here, so that kills also land in the middle of one."""
    script = (
        "import sys, yolo_ghost.cli.main as cli, yolo_ghost.training.loop as loop; "
        "loop.CHECKPOINT_SECONDS = 0; sys.exit(cli.main())"
    )
    options = [
        "train",
        "--data",
        few,
        "--size",
        "64",
        "--epochs",
        "24",
        "--batch",
        "4",
        "--init",
        trained.best,
        "--device",
        "cpu",
    ]
    command = [sys.executable, "-c", script, *options, "--out", "broken", "--resume"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    last = Path("broken/last.safetensors")
    for _ in range(5):
        before = last.exists() and last.stat().st_mtime_ns
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (last.exists() and last.stat().st_mtime_ns) == before:
                time.sleep(0.01)
            time.sleep(random.uniform(0.3, 1.5))
            assert process.poll() is None
            process.kill()
    subprocess.run(command, env=environment, check=True, timeout=300)
    yolo_ghost.train(few, size=64, epochs=24, batch=4, init=trained.best, device="cpu", out="whole")
    for name in ("last.safetensors", "best.safetensors"):
        whole, broken = (
            read_state(Path(folder, name), training=True) for folder in ("whole", "broken")
        )
        assert whole.keys() == broken.keys()
        assert all(torch.equal(whole[key], broken[key]) for key in whole)
    assert len(rows(Path("broken"))) == 24 and not list(Path("broken").glob(".*"))


def test_another_run_is_never_overwritten(trained, shapes):
    before = trained.best.read_bytes()
    with pytest.raises(InputError, match="holds another run"):
        yolo_ghost.train(shapes, out=trained.out)
    with pytest.raises(InputError, match="another size"):
        yolo_ghost.train(shapes, out=trained.out, resume=True, size=64)
    assert yolo_ghost.train(shapes, out=trained.out, resume=True) == trained
    assert trained.best.read_bytes() == before


def test_a_full_disk_leaves_the_earlier_files_intact(few, monkeypatch):
    def fill_up(descriptor):
        if Path("run/last.safetensors").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(InputError, match="cannot be written: No space left"):
            yolo_ghost.train(few, out="run", **QUICK)
    assert sorted(path.name for path in Path("run").iterdir()) == [
        "config.yaml",
        "last.safetensors",
    ]
    assert yolo_ghost.train(few, out="run", resume=True).epochs == 1


def test_unreadable_images_are_found_before_the_start(cli, few):
    image = few / "images/train/train0.jpg"
    write(image, image.read_bytes()[:900])
    run = cli("train", "--data", few, "--size", 64, "--epochs", 1)
    assert run.status == 1 and run.err.index("train0.jpg") < run.err.index("8 images")


def test_fine_tuning_keeps_the_rows_of_classes_with_the_same_name(trained, few):
    write(few / "data.yaml", "train: images/train\nnames: [Triangle, new, other, disc]")
    dataset, start = open_dataset(few), find_start(str(trained.best), Recipe().model)
    network = starting_network(start, Recipe(), dataset, dataset.splits["train"])
    new, old = (
        state["heads.1.conv.weight"].unflatten(0, (3, -1))
        for state in (network.state_dict(), start.state)
    )
    assert torch.equal(new[:, [0, 1, 2, 3, 4, 5, 8]], old[:, [0, 1, 2, 3, 4, 7, 5]])


def test_weights_that_do_not_fit_are_refused(trained, few):
    for change in ({"cfg": "g-ghostnet"}, {"set": ["model.width=0.5"]}):
        with pytest.raises(InputError, match=r"best.safetensors: the weights do not fit"):
            yolo_ghost.train(few, init=trained.best, **change)


def test_a_frozen_backbone_stays_as_it_was(trained, few):
    result = yolo_ghost.train(few, **QUICK | {"init": trained.best, "set": {"freeze": 1}})
    before, after = read_state(trained.best), read_state(result.best)
    assert {
        key.partition(".")[0] for key in before if not torch.equal(before[key], after[key])
    } == {"neck", "heads"}


def test_anchors_are_fitted_when_the_defaults_suit_badly(few, cli):
    for labels in few.glob("labels/*/*.txt"):
        labels.write_text("0 0.5 0.5 0.9 0.05\n1 0.5 0.2 0.8 0.04\n")
    anchors = read_spec(yolo_ghost.train(few, **QUICK).best).anchors
    assert all(width > 10 * height for width, height in anchors)
    assert cli("anchors", "--data", few, "--size", 64).out.startswith("51.2,2, ")


def test_batches_differ_by_epoch_and_not_by_workers_or_caching(few):
    records, spec, recipe = (
        open_dataset(few).splits["train"],
        ModelSpec(names=["a"], size=64),
        Recipe(batch=9),
    )
    keys = [BatchKey(step, 0) for step in range(4)]
    loaded = torch.utils.data.DataLoader(
        Batches(records, spec, recipe, 0), None, sampler=keys, num_workers=2
    )
    cached = Batches(records, spec, recipe, 2**30)
    seen = set()
    for key, (pixels, targets) in zip(keys, loaded, strict=True):
        assert torch.equal(pixels, cached[key][0]) and torch.equal(
            targets.xyxy, cached[key][1].xyxy
        )
        seen |= {image.numpy().tobytes() for image in pixels}
    assert len(seen) == 36


def test_distilling_lowers_the_loss_and_gives_weights_to_train_from(cli, few, monkeypatch):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    monkeypatch.setattr("yolo_ghost.training.distill.CROPS", ((0, 64),))
    monkeypatch.setattr("yolo_ghost.training.distill.BATCH", 8)
    monkeypatch.setattr("yolo_ghost.training.distill.CHECKPOINT_SECONDS", 0)
    options = [
        "distill",
        "--images",
        few,
        "--out",
        "b.safetensors",
        "--teacher",
        "resnet10t",
        "--minutes",
        0.2,
    ]
    with monkeypatch.context() as patch:
        patch.setattr(
            "yolo_ghost.training.distill.log.info",
            lambda *_: (_ for _ in ()).throw(KeyboardInterrupt),
        )
        assert cli(*options).status == 130
    assert cli(*options).status == 2
    monkeypatch.setattr("yolo_ghost.training.distill.CHECKPOINT_SECONDS", 60)
    run = cli(*options, "--resume")
    assert float(run.out.split("loss ")[1].split()[0]) < 1.5
    result = yolo_ghost.train(few, **QUICK | {"init": "b.safetensors", "set": {"freeze": 1}})
    key = "backbone.stem.conv.weight"
    assert torch.equal(read_state(result.best)[key], read_state(Path("b.safetensors"))[key])


def test_a_better_file_from_before_a_stop_is_kept(few, monkeypatch):
    """The run stops between writing its best and its last file, and never does as well again."""
    save = Loop._save
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_validate", lambda _: (0.9, 0.95))
        patch.setattr(
            Loop, "_save", lambda loop: sys.exit() if loop.folder.best.exists() else save(loop)
        )
        with pytest.raises(SystemExit):
            yolo_ghost.train(few, out="run", **QUICK)
    before = Path("run/best.safetensors").read_bytes()
    result = yolo_ghost.train(few, out="run", resume=True)
    assert (result.ap, result.best.read_bytes()) == (0.9, before)


def test_a_workers_failure_is_one_message(few):
    batches = Batches(
        open_dataset(few).splits["train"], ModelSpec(names=["a"], size=64), Recipe(batch=9), 0
    )
    (few / "images/train/train0.jpg").unlink()
    with pytest.raises(InputError, match=r"^\S*train0.jpg: No such file or directory$"):
        next(load_ahead(batches, [BatchKey(0, 0)], 1, torch.device("cpu")))


def test_workers_share_a_million_boxes_without_copying_them(few):
    """A forked worker copies each page on which it touches a Python object, and there are none."""
    record = open_dataset(few).splits["train"][0]
    crowded = replace(record, annotations=truth([(1, 1, 50, 50)] * 8))
    batches = Batches([crowded] * 120_000, ModelSpec(names=["a"], size=32), Recipe(batch=64), 0)
    assert len(batches.labels) == 960_000
    held = [*vars(batches).values(), *vars(batches.images).values()]
    assert all(value.dtype != object for value in held if isinstance(value, np.ndarray))
    assert not any(len(value) > 2 for value in held if isinstance(value, list | tuple | dict))

"""Whole runs: their files, their first weights and their stops."""

import csv
import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import yolo_ghost
from tests.support import QUICK, ROOT, write
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import bundled_backbone, bundled_model
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.data.synthetic import write_shapes
from yolo_ghost.models.weights.file import read_spec, read_state, under
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.initial_weights import find_initial_weights, initial_network
from yolo_ghost.training.recipe import Recipe, load_recipe


def rows(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


def test_a_run_learns_and_writes_its_files(trained, shapes):
    assert trained.ap50 > 0.85
    history = rows(trained.out)
    assert [(int(row["epoch"]), int(row["images"])) for row in history] == [
        (epoch, 96) for epoch in range(1, 31)
    ]
    assert trained.ap == pytest.approx(float(history[trained.best_epoch - 1]["AP"]), abs=1e-5)
    exported = yolo_ghost.evaluate(shapes, model=trained.onnx, runtime="onnxruntime")
    assert exported.ap == pytest.approx(trained.ap, abs=0.003)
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
    command = [sys.executable, "-c", script, *options, "--out", "broken"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    last = Path("broken/last.safetensors")
    for _ in range(5):
        before = last.exists() and last.stat().st_mtime_ns
        words = command + ["--resume"] * last.exists()
        with subprocess.Popen(words, env=environment, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (last.exists() and last.stat().st_mtime_ns) == before:
                time.sleep(0.01)
            time.sleep(random.uniform(0.3, 1.5))
            assert process.poll() is None
            process.kill()
    subprocess.run([*command, "--resume"], env=environment, check=True, timeout=300)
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
        if Path("run/config.yaml").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(InputError, match="cannot be written: No space left"):
            yolo_ghost.train(few, out="run", **QUICK)
    assert sorted(path.name for path in Path("run").iterdir()) == [
        "config.yaml",
        "last.safetensors",
        "metrics.csv",
    ]
    assert yolo_ghost.train(few, out="run", resume=True).epochs == 1


def test_unreadable_images_are_found_before_the_start(cli, few):
    image = few / "images/train/train0.jpg"
    write(image, image.read_bytes()[:900])
    run = cli("train", "--data", few, "--size", 64, "--epochs", 1)
    assert run.status == 1 and run.err.index("train0.jpg") < run.err.index("8 images")


def test_fine_tuning_keeps_the_rows_of_classes_with_the_same_name(trained, few):
    write(few / "data.yaml", "train: images/train\nnames: [Triangle, new, other, disc]")
    dataset, initial = open_dataset(few), find_initial_weights(Recipe(init=str(trained.best)))
    network = initial_network(initial, Recipe(), dataset, dataset.splits["train"])
    new, old = (
        state["heads.1.conv.weight"].unflatten(0, (3, -1))
        for state in (network.state_dict(), initial.state)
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


@pytest.mark.parametrize(
    ("settings", "learning"),
    [({}, "123"), ({"frozen_stages": 3}, "3"), ({"frozen_stages": 0}, "0123")],
)
def test_only_the_later_stages_of_a_trained_backbone_learn(trained, few, settings, learning):
    result = yolo_ghost.train(few, **QUICK | {"init": trained.best, "set": settings})
    before, after = (under("backbone", read_state(path)) for path in (trained.best, result.best))
    changed = [key.split(".") for key in before if not torch.equal(before[key], after[key])]
    assert {key[1] if key[0] == "stages" else "0" for key in changed} == set(learning)


@pytest.mark.parametrize(
    ("cfg", "source"),
    [
        ("ghostnet", bundled_model()),
        ("ghostnet-classic", bundled_model()),
        ("g-ghostnet", bundled_backbone()),
    ],
)
def test_every_network_recipe_starts_from_bundled_weights(few, cfg, source):
    recipe, dataset = load_recipe(cfg), open_dataset(few)
    initial = find_initial_weights(recipe)
    ours = initial_network(initial, recipe, dataset, dataset.splits["train"]).state_dict()
    theirs = under("backbone", read_state(source))
    assert all(torch.equal(ours[f"backbone.{key}"], value.float()) for key, value in theirs.items())


@pytest.mark.parametrize(("init", "classes"), [("coco", 80), ("voc", 20)])
def test_a_bundled_detector_is_chosen_by_name(init, classes):
    Path(init).mkdir()
    assert len(find_initial_weights(Recipe(init=init)).spec.names) == classes
    with pytest.raises(InputError, match=f"no {init} weights fit"):
        find_initial_weights(load_recipe("g-ghostnet", {"init": init}))


def test_anchors_are_fitted_when_the_defaults_suit_badly(few, cli):
    for labels in few.glob("labels/*/*.txt"):
        labels.write_text("0 0.5 0.5 0.9 0.05\n1 0.5 0.2 0.8 0.04\n")
    anchors = read_spec(yolo_ghost.train(few, **QUICK).best).anchors
    assert all(width > 10 * height for width, height in anchors)
    assert cli("anchors", "--data", few, "--size", 64).out.startswith("51.2,2, ")


def test_a_better_file_from_before_a_stop_is_kept(few, monkeypatch):
    """The run stops between writing its best and its last file, and never does as well again."""
    save = EpochLoop.save
    with monkeypatch.context() as patch:
        patch.setattr(EpochLoop, "_validate", lambda _: (0.9, 0.95))
        patch.setattr(
            EpochLoop, "save", lambda loop: sys.exit() if loop.folder.best.exists() else save(loop)
        )
        with pytest.raises(SystemExit):
            yolo_ghost.train(few, out="run", **QUICK)
    before = Path("run/best.safetensors").read_bytes()
    result = yolo_ghost.train(few, out="run", resume=True)
    assert (result.ap, result.best.read_bytes()) == (0.9, before)

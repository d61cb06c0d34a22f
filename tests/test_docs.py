"""The manual's `sh` and `python` examples, run as written but for the length of training."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolo_ghost
from tests.support import PORTRAIT, ROOT, write_video
from yolo_ghost import api
from yolo_ghost.data.synthetic import draw_shapes, write_shapes
from yolo_ghost.training.recipe import Recipe

PAGES = [ROOT / "README.md", ROOT / "model_data/README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SCRIPTS = {"train.py": "train", "predict.py": "predict", "eval_coco.py": "eval"}


@pytest.fixture
def workspace(trained, random, monkeypatch):
    write_shapes(Path("my-data"), train=16, val=4)
    shutil.copy("my-data/images/val/val0.jpg", "photo.jpg")
    write_video("clip.mp4", [draw_shapes(random, 160, 128)[0]] * 3)
    Path("runs/train").mkdir(parents=True)
    shutil.copy(trained.best, "runs/train")
    train, short = api.train, {"minutes": None, "epochs": 1, "size": 64}

    def shortened(data, **options):
        return train(data, **options if options.get("resume") else options | short)

    monkeypatch.setattr(api, "train", shortened)


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, cli):
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            program, command, *arguments = shlex.split(line, comments=True)
            assert program in ("yolo-ghost", "python")
            run = cli(SCRIPTS.get(command, command), *arguments)
            assert run.status == 0, run.err


def test_the_counting_example_counts_what_crosses_the_line():
    photo = np.asarray(Image.open(PORTRAIT).resize((128, 150)))
    frames = np.full((12, 432, 320, 3), 114, np.uint8)
    for index, frame in enumerate(frames):
        frame[24 * index : 24 * index + 150, 96:224] = photo
    write_video("clip.mp4", frames)
    blocks = BLOCK.findall((ROOT / "docs/tracking.md").read_text())
    (code,) = (code for _, code in blocks if "LineZone" in code)
    exec(code.replace('"car"', '"person"'), {})
    (row,) = csv.DictReader(Path("cars.csv").read_text().splitlines())
    assert (row["track"], row["direction"]) == ("1", "down")
    assert 0.2 <= float(row["time"]) <= 0.32


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-")
                for title in re.findall("^#+ (.*)", linked.read_text(), re.MULTILINE)
            ]


def test_every_setting_is_documented():
    manual = (ROOT / "docs/training.md").read_text()
    for key, value in Recipe().model_dump().items():
        for name in value if isinstance(value, dict) else [key]:
            assert re.search(rf"`(--|\w*\.)?{name}`", manual), name


def test_the_package_exports_what_the_manual_names():
    assert all(callable(getattr(yolo_ghost, name)) for name in yolo_ghost.__all__)

"""The split of a run, as resuming and `eval` find it again."""

import json
import shutil
from pathlib import Path

import pytest

import yolo_ghost
from tests.data.photos import add, panning, photo
from tests.support import QUICK, coco_json, write
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.data.splitting import hold_out_by_name
from yolo_ghost.evaluation.scoring import open_split
from yolo_ghost.training.run_folder import RunFolder
from yolo_ghost.training.train import _list_split, _split

RUN = RunFolder(Path("run"))


def names(records):
    return [Path(record.path).name for record in records]


def validated_on(data="set", under_way=True):
    dataset = open_dataset(data)
    split = _split(dataset, RUN, under_way)
    _list_split(split, dataset, RUN, under_way)
    return names(split[1])


def film(frames):
    for index, pixels in enumerate(panning(0, 30)[:frames]):
        add(f"{index}.jpg", pixels)


def test_a_lone_val_file_is_scored_on_what_was_held_out(cli):
    box = {"category_id": 3, "bbox": [10, 20, 40, 40]}
    images = [{"id": at, "file_name": add(f"{at}.jpg", photo(at)).name} for at in range(6)]
    for stray in Path("set").glob("*.txt"):
        stray.unlink()
    boxes = [box | {"id": at + 1, "image_id": at} for at in range(6)]
    data = write("set/instances_val.json", coco_json(images=images, annotations=boxes))
    yolo_ghost.train(data, out="run", **QUICK)
    held_out = Path("run/held_out.txt").read_text().splitlines()
    command = "eval", "--data", data, "--model", "run/best.onnx", "--runtime", "onnxruntime"
    run = cli(*command, "--split", "val", "--json", "-")
    assert json.loads(run.out)["images"] == len(held_out) < 6 and "trained on" not in run.err
    assert f"trained on {6 - len(held_out)} of these 6" in cli(*command, "--split", "trainval").err


@pytest.mark.parametrize("release", ["0.4.0", "this"])
def test_the_split_is_kept_when_the_data_grows_and_moves(release):
    film(20)
    assert validated_on(under_way=False) == ["18.jpg", "19.jpg"]
    if release == "0.4.0":
        RUN.trained_on.path.unlink()
    film(30)
    shutil.move("set", "moved")
    assert names(open_split("moved", None, "val", run=RUN.path)[2]) == ["18.jpg", "19.jpg"]
    assert validated_on("moved") == ["18.jpg", "19.jpg"]


def test_an_older_run_without_a_list_keeps_its_split_by_name():
    film(20)
    assert validated_on() == names(hold_out_by_name(open_dataset("set").splits["train"], "")[1])


def test_another_data_set_with_the_same_names_is_not_the_runs():
    film(20)
    validated_on(under_way=False)
    for index in range(20):
        add(f"val/{index}.jpg", photo(index), root="other")
    assert len(open_split("other", None, "val", run=RUN.path)[2]) == 20
    with pytest.raises(InputError, match="is not the data set that"):
        validated_on("other")

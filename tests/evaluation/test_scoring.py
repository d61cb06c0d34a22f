import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolo_ghost
from tests.data.photos import add, photo
from tests.support import coco_json, detections, truth, write, write_image
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.structures import Candidates, Record
from yolo_ghost.evaluation import reports
from yolo_ghost.evaluation.metrics import voc
from yolo_ghost.evaluation.metrics.caps import caps_for
from yolo_ghost.evaluation.metrics.coco import coco_scores
from yolo_ghost.evaluation.metrics.mistakes import find_mistakes
from yolo_ghost.media.images import read_image

GRID = np.array([(x, y, x + 12, y + 12) for x in range(0, 320, 16) for y in range(0, 320, 16)])


def result(bbox, category=0, image="a", score=0.9):
    return {"image_id": image, "category_id": category, "bbox": bbox, "score": score}


def scored(data, *results, **options):
    return yolo_ghost.evaluate(data, detections=write("found.json", json.dumps(results)), **options)


@pytest.fixture
def dense():
    objects = [result([x, y, 12, 12], 3, 1) for x, y, _, _ in GRID.tolist()]
    annotations = [
        entry | {"id": number, "area": 144, "iscrowd": 0} for number, entry in enumerate(objects, 1)
    ]
    images = [{"id": 1, "file_name": "a.jpg", "width": 320, "height": 320}]
    write_image("dense/a.jpg", (320, 320))
    write("dense/val.json", coco_json(images=images, annotations=annotations, info={}))
    return objects


class Perfect:
    """A runtime that answers to each box of the grid ten times."""

    name, streams, batch = "perfect", 1, 1
    spec = ModelSpec(names=("cat",), size=320)

    def __call__(self, images, side_by_side=False, conf=None):
        scores = np.linspace(0.9, 0.8, 4000)
        return [Candidates(GRID.repeat(10, 0).astype(float), scores, np.ones((4000, 1)))]


@pytest.fixture
def perfect(monkeypatch):
    monkeypatch.setattr("yolo_ghost.inference.detector.open_runtime", lambda *_, **__: Perfect())


@pytest.mark.parametrize(("given", "cap"), [(None, 800), (100, 100), (250, 250)])
def test_dense_results_equal_pycocotools_at_the_same_cap(dense, given, cap, caplog):
    ours = scored("dense/val.json", *dense, max_detections=given)
    oracle = COCO("dense/val.json")
    evaluator = COCOeval(oracle, oracle.loadRes("found.json"), "bbox")
    evaluator.params.maxDets, evaluator.params.iouThrs = [1, 10, cap], np.array([0.5])
    evaluator.evaluate()
    evaluator.accumulate()
    assert ours.ap == pytest.approx(evaluator.eval["precision"][..., 0, -1].mean())
    assert ours.settings["coco_max_detections"] == cap
    assert ("reach the cap" in caplog.text) == (cap < 400)


def test_a_model_and_training_score_dense_data_in_full(cli, dense, perfect):
    run = cli("eval", "--data", "dense/val.json")
    assert "COCO: AP 1.000" in run.out and "up to 800" in run.out and "cap" not in run.err
    assert "reach the cap" in cli("eval", "--data", "dense/val.json", "--max-detections", 300).err
    records, found = [Record("", 0, 320, 320, truth(GRID))], [detections(GRID, [0.9] * 400)]
    assert coco_scores(records, found, 1).stats[0] == pytest.approx(1)
    assert caps_for([Record("", 0, 320, 320, truth(GRID[:100]))]) == (300, 100)


def test_predict_says_when_it_reaches_its_cap(cli, dense, perfect):
    assert "cap of 300" in cli("predict", "dense/a.jpg", "--no-draw").err
    run = cli("predict", "dense/a.jpg", "--no-draw", "--max-detections", 500)
    assert "400 detections" in run.err and "cap" not in run.err


def test_memory_follows_the_boxes_and_not_images_by_classes():
    def peak(classes):
        labels = [[image % classes] for image in range(200)]
        records = [Record("", at, 9, 9, truth(GRID[0], own)) for at, own in enumerate(labels)]
        found = [detections(GRID[0], [0.9], own) for own in labels]
        tracemalloc.start()
        assert coco_scores(records, found, classes).stats[0] == pytest.approx(1)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(100) < 2 * peak(2)


@pytest.fixture
def labelled():
    """A block at 24, 24, 72, 72."""
    return add("val/a.png", photo(0), "0 0.5 0.5 0.5 0.5\n", names="block\nball\n").parent.parent


@pytest.mark.parametrize(
    ("entry", "ap", "said"),
    [
        (result([24, 24, 48, 48]), 1, ""),
        (result([24, 24, 48, 48], 1), 1, "count the classes from 1"),
        (result([72, 24, -48, 48]), 1, "negative width"),
        (result([24, 24, 72, 72]), 0, "x1, y1, x2, y2"),
        (result([48, 48, 48, 48]), 0, "centre and size"),
        (result([0.25, 0.25, 0.5, 0.5]), 0, "fractions"),
    ],
)
def test_results_in_another_convention(labelled, entry, ap, said, caplog):
    assert scored(labelled, entry).ap == pytest.approx(ap)
    warnings = "".join(line.message for line in caplog.records if line.levelname == "WARNING")
    assert said in warnings and bool(said) == bool(warnings)


def test_one_wrong_class_is_no_other_numbering(labelled):
    box = [24, 24, 48, 48]
    assert scored(labelled, result(box, 1), result([0, 0, 5, 5], 0, score=0.1)).ap == 0


def test_class_indices_in_place_of_cocos_ids_are_named():
    with pytest.raises(InputError, match=r"category_id 0 is not .* count the classes from 0"):
        scored(write("val.json", coco_json()), result([10, 20, 40, 40], 0, 1))


def test_a_mistake_in_a_reliable_class_comes_before_many_in_a_noisy_one():
    """Image 0 has a deleted label and image 1 a spurious one. Class 1 is half wrong everywhere."""
    truths = [truth(GRID[:5], [0, 1, 1, 1, 1]) for _ in range(10)]
    truths[:2] = truth(GRID[1:3], [1, 1]), truth(GRID[[0, 9]], [0, 0])
    found = [detections(GRID[[0, 1, 2, 7, 8]], [0.9] * 5, [0, 1, 1, 1, 1])] * 10
    mistakes = find_mistakes(truths, found, voc.curves(truths, found), 0.5)
    assert mistakes[0].false.tolist() == [True, False, False, True, True]
    assert mistakes[1].missed.tolist() == [False, True]
    assert mistakes[2].missed.tolist() == [False, False, False, True, True]
    confidences = [image.confidence for image in mistakes]
    assert confidences[:2] == pytest.approx([0.9**3] * 2) and max(confidences[2:]) < 0.3


def test_pictures_mark_the_missed_and_the_false_box(perfect, monkeypatch):
    boxes = np.array([[20.0, 40, 100, 120], [200, 200, 280, 280]])
    found = [Candidates(boxes, np.array([0.9, 0.8]), np.ones((2, 1)))]
    monkeypatch.setattr(Perfect, "__call__", lambda *_: found)
    labels = "0 0.1875 0.25 0.25 0.25\n0 0.1875 0.75 0.25 0.25\n0 0.75 0.25 0.25 0.25\n"
    add("val/a.png", np.zeros((320, 320, 3), np.uint8), labels)
    monkeypatch.setattr(voc, "best_f1", lambda _: (0.5, 0.5))
    yolo_ghost.evaluate("set", out="out")
    (row,) = csv.DictReader(Path("out/mistakes.csv").read_text("utf-8-sig").splitlines())
    assert (row["missed"], row["false"]) == ("2", "1")
    halves = np.hsplit(read_image("out/worst/worst-01.jpg").pixels[-720:], 2)

    def bottom_edge(half, x, y):
        return halves[half][round(y * 2.25), round(x * 2.25)].tolist()

    white = (255, 255, 255)
    places = {(0, 60, 120): white, (0, 60, 280): reports.MISSED, (1, 240, 280): reports.FALSE}
    for place, colour in places.items():
        assert bottom_edge(*place) == pytest.approx(colour, abs=70)

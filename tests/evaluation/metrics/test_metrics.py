import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolo_ghost
from tests.support import detections, random_boxes, truth, write
from yolo_ghost.core.structures import Record
from yolo_ghost.evaluation.metrics import voc
from yolo_ghost.evaluation.metrics.coco import coco_scores
from yolo_ghost.evaluation.metrics.confusion import BACKGROUND, confusions

A, B, C, NOWHERE = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10), (70, 70, 80, 80)


def test_both_voc_aps_on_paper():
    """Right, wrong, right, of three objects: precision 1 to recall 1/3, then 2/3 to 2/3."""
    curve = voc.curves([truth([A, B, C])], [detections([A, NOWHERE, B], [0.9, 0.8, 0.7])])[0]
    assert curve.all_point == pytest.approx(1 / 3 + 2 / 9)
    assert curve.eleven_point == pytest.approx((4 * 1 + 3 * 2 / 3) / 11)
    assert voc.best_f1([curve])[1] == pytest.approx(2 / 3)


def test_a_recall_of_exactly_three_tenths_reaches_its_level():
    boxes = [(20 * index, 0, 20 * index + 10, 10) for index in range(10)]
    assert voc.curves([truth(boxes)], [detections(boxes[:3], [0.9, 0.8, 0.7])])[
        0
    ].eleven_point == pytest.approx(4 / 11)


@pytest.mark.parametrize(
    ("objects", "boxes", "outcomes"),
    [
        (truth([A]), [A, A], [voc.RIGHT, voc.WRONG]),
        (truth([A], difficult=[1]), [A, A], [voc.IGNORED, voc.IGNORED]),
        (truth([A, (1, 0, 11, 10)]), [A, A], [voc.RIGHT, voc.WRONG]),
        (truth([A]), [(0, 0, 10, 5)], [voc.WRONG]),
        (truth([A], labels=[1]), [A], [voc.WRONG]),
        (truth([(0, 0, 60, 60)], crowd=[1]), [A, NOWHERE], [voc.IGNORED, voc.WRONG]),
    ],
    ids=[
        "duplicate",
        "difficult",
        "no second choice",
        "IoU of exactly a half",
        "other class",
        "crowd",
    ],
)
def test_voc_matching(objects, boxes, outcomes):
    assert voc.judge(objects, detections(boxes, [0.5] * len(boxes))).tolist() == outcomes


def test_difficult_objects_count_in_neither_protocol():
    objects, found = (
        truth([A, B, C], [0, 0, 1], difficult=[0, 1, 1]),
        detections([B, A], [0.9, 0.8]),
    )
    curves = voc.curves([objects], [found])
    assert list(curves) == [0] and curves[0].all_point == 1
    assert coco_scores([Record("", 0, 99, 99, objects)], [found], 2).per_class == {
        0: pytest.approx((1, 1))
    }


def test_no_detections_score_zero():
    objects, nothing = truth([A]), detections([], [])
    assert coco_scores([Record("", 0, 99, 99, objects)], [nothing], 1).stats[:3] == [0, 0, 0]
    assert voc.curves([objects], [nothing])[0].eleven_point == 0


def test_confusions():
    objects, found = (
        truth([A, B, C], [0, 0, 1]),
        detections([A, B, NOWHERE], [0.9, 0.8, 0.7], [0, 1, 2]),
    )
    assert confusions([objects], [found]) == {
        (0, 0): 1,
        (0, 1): 1,
        (BACKGROUND, 2): 1,
        (1, BACKGROUND): 1,
    }


@pytest.mark.parametrize("seed", range(5))
def test_coco_numbers_equal_pycocotools(seed):
    random = np.random.default_rng(seed)
    image_ids, objects, results = random.permutation(50)[:12].tolist(), [], []
    for image_id in image_ids:
        for x1, y1, x2, y2 in random_boxes(random, random.integers(6), 150).tolist():
            entry = {
                "image_id": image_id,
                "category_id": int(random.choice([2, 7, 9])),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            objects.append(
                entry
                | {
                    "id": len(objects) + 1,
                    "area": 0.7 * (x2 - x1) * (y2 - y1),
                    "iscrowd": int(random.random() < 0.15),
                }
            )
            for _ in range(random.integers(4)):
                results.append(
                    entry
                    | {
                        "bbox": (entry["bbox"] * random.uniform(0.85, 1.15, 4)).tolist(),
                        "score": round(random.random(), 1),
                    }
                )
    content = {
        "info": {},
        "images": [
            {"id": image_id, "file_name": "x.jpg", "width": 400, "height": 400}
            for image_id in image_ids
        ],
        "annotations": objects,
        "categories": [{"id": number, "name": f"c{number}"} for number in (2, 7, 9, 11)],
    }
    oracle = COCO(write("truth.json", json.dumps(content)))
    evaluator = COCOeval(
        oracle, oracle.loadRes(str(write("found.json", json.dumps(results)))), "bbox"
    )
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert yolo_ghost.evaluate("truth.json", detections="found.json").stats == pytest.approx(
        evaluator.stats, abs=1e-9
    )


def test_the_published_coco_numbers(shared):
    folder = shared / "data/coco-scores"
    expected = (
        "0.503647 0.696973 0.571667 0.593252 0.557991 0.489363 0.386813 0.593680 0.595353 "
        "0.654764 0.603130 0.553744"
    )
    stats = yolo_ghost.evaluate(folder / "truth.json", detections=folder / "detections.json").stats
    assert stats == pytest.approx(list(map(float, expected.split())), abs=1e-6)

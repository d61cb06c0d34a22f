"""Shapes other than plain boxes, the formats that have them, and boxes as scores see them."""

import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import yolo_ghost
from tests.data.folders import CAT, FORMATS, YOLO_CAT, boxes, dataset_of, problems
from tests.support import coco_json, voc_object, voc_xml, write
from yolo_ghost.core.errors import InputError

TURN = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
ROLABELIMG = "<cx>50</cx><cy>40</cy><w>60</w><h>10</h><angle>1.5707963268</angle>"
LYING = {"image_id": 1, "category_id": 3, "bbox": [20, 35, 60, 10]}
CVAT_CAT = 'xtl="10" ytl="20" xbr="50" ybr="60"'


def cvat(shapes):
    return (
        f'<annotations><image name="a.jpg" width="100" height="80">{shapes}</image></annotations>'
    )


def shape(kind, *points, **more):
    return {"label": "cat", "shape_type": kind, "points": points} | more


@pytest.mark.parametrize(
    "files",
    [
        {"t.json": coco_json(annotations=[LYING | {"attributes": {"rotation": 90.0}}])},
        {"a.xml": voc_xml(voc_object(box=(21, 36, 80, 45), extra=TURN))},
        {"a.xml": voc_xml(f"<object><name>cat</name><robndbox>{ROLABELIMG}</robndbox></object>")},
        {"t.xml": cvat('<box label="cat" xtl="20" ytl="35" xbr="80" ybr="45" rotation="270"/>')},
    ],
)
def test_a_rotated_box_becomes_its_enclosing_box(files):
    dataset = dataset_of(files)
    assert boxes(dataset) == [("cat", 45, 10, 55, 70)] and "rotated" in problems(dataset)


@pytest.mark.parametrize(
    "xml",
    [
        voc_xml(f"<objects>{voc_object()}</objects>"),
        voc_xml(voc_object().replace("object>", "item>")),
        voc_xml(voc_object().replace("object>", "Object>")),
        voc_xml().replace("<annotation>", '<annotation xmlns="urn:x">'),
    ],
)
def test_voc_objects_however_they_are_wrapped(xml):
    assert boxes(dataset_of({"a.xml": xml})) == [CAT]


@pytest.mark.parametrize("rest", ["0", "17", "0.9 17", "0.2 0.4 2 0.4 0.6 2", "0 0 0 0.4 0.6 1"])
def test_tracks_scores_and_keypoints_after_a_yolo_box(rest):
    dataset = dataset_of(FORMATS["yolo"] | {"a.txt": f"{YOLO_CAT.strip()} {rest}"})
    assert boxes(dataset) == [CAT] and "ignored" in problems(dataset)


@pytest.mark.parametrize(
    ("setting", "box"), [("kpt_shape: [2, 2]", CAT), ("task: segment", ("cat", 20, 32, 40, 48))]
)
def test_a_yaml_tells_keypoints_from_polygons(setting, box):
    files = {"a.txt": "0 .3 .5 .4 .5 .2 .4 .4 .6", "data.yaml": f"names: [cat]\n{setting}"}
    assert boxes(dataset_of(files)) == [box]


def test_labelmes_shapes():
    shapes = [
        shape("rectangle", (50, 20), (10, 60)),
        shape("circle", (30, 40), (42, 56)),
        shape("polygon", (10, 20), (20, 20), (20, 30), group_id=1),
        shape("polygon", (40, 50), (50, 50), (50, 60), group_id=1),
        shape("point", (5, 5)),
    ]
    dataset = dataset_of({"a.json": json.dumps({"shapes": shapes, "imagePath": "C:\\b.jpg"})})
    assert boxes(dataset) == [CAT] * 3 and dataset.format == "labelme"
    assert "the point 'cat' is no object" in problems(dataset)


def test_cvats_shapes():
    shapes = f'<box label="cat" {CVAT_CAT}/><polygon label="cat" points="10,20;50,30;20,60"/>'
    shapes += '<ellipse label="cat" cx="30" cy="40" rx="20" ry="20" rotation="45"/><tag label="x"/>'
    shapes += '<mask label="cat" rle="0, 1600" left="10" top="20" width="40" height="40"/>'
    dataset = dataset_of({"annotations.xml": cvat(shapes)}, ["images/a.jpg"])
    assert boxes(dataset) == [CAT] * 4 and "<tag> has no box" in problems(dataset)


def test_cvats_tracks():
    shapes = "".join(f'<box frame="{n}" outside="{int(n == 2)}" {CVAT_CAT}/>' for n in (1, 2))
    files = {"annotations.xml": f'<annotations><track label="cat">{shapes}</track></annotations>'}
    with pytest.raises(InputError, match="export from CVAT with the images"):
        dataset_of(files, [])
    dataset = dataset_of(files, [f"images/frame_00000{n}.PNG" for n in range(3)])
    assert [len(record.annotations) for record in dataset.splits["train"]] == [0, 1, 0]
    assert boxes(dataset) == [CAT]


def test_scores_are_on_the_boxes_as_labelled_and_training_gets_repaired_ones():
    labelled = [[70, 20, 70, 40], [10, 20, 40, 40], [5, 5, 0, 10]]
    common = {"image_id": 1, "category_id": 3, "iscrowd": 0}
    truth = [common | {"id": n, "bbox": b, "area": b[2] * b[3]} for n, b in enumerate(labelled, 1)]
    dataset = dataset_of({"val.json": coco_json(annotations=truth, info={})})
    assert boxes(dataset, "val") == [("cat", 70, 20, 100, 60), CAT]
    found = write("found.json", json.dumps([entry | {"score": 0.9} for entry in truth[:2]]))
    theirs = COCO("set/val.json")
    reference = COCOeval(theirs, theirs.loadRes(str(found)), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    stats = yolo_ghost.evaluate("set", detections=found).stats
    assert stats == pytest.approx(reference.stats.tolist()) and stats[0] == pytest.approx(67 / 101)

"""Label files as people really save them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.folders import CAT, FORMATS, YOLO_CAT, boxes, dataset_of, problems
from tests.support import (
    coco_json,
    random_boxes,
    voc_object,
    voc_xml,
    write,
    write_image,
    write_turned,
)
from yolo_ghost.core.errors import InputError
from yolo_ghost.data.dataset import open_dataset


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        str.strip,
    ],
    ids=["clean", "BOM", "CRLF", "blank lines", "no last newline"],
)
def test_every_format_in_every_way_of_saving(kind, change):
    dataset = dataset_of({name: change(text) for name, text in FORMATS[kind].items()})
    assert boxes(dataset) == [CAT]
    assert dataset.format == kind.replace("described", "yolo")
    assert not dataset.problems


@pytest.mark.parametrize("name", ["a.txt", "classes.txt"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_an_encoding_that_cannot_be_read_is_named(name, encoding):
    with pytest.raises(InputError, match=f"{name}.*encoding"):
        dataset_of(FORMATS["yolo"] | {name: "0 café".encode(encoding)}).require_usable()


@pytest.mark.parametrize("seed", range(3))
def test_the_same_boxes_come_back_from_every_format(seed):
    drawn = random_boxes(np.random.default_rng(seed), 6, 39).round(2).tolist()
    annotations = [
        {"image_id": 1, "category_id": 3, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for x1, y1, x2, y2 in drawn
    ]
    versions = [
        {"a.xml": voc_xml(*(voc_object(box=(x1 + 1, y1 + 1, x2, y2)) for x1, y1, x2, y2 in drawn))},
        FORMATS["yolo"]
        | {
            "a.txt": "".join(
                f"0 {(x1 + x2) / 200} {(y1 + y2) / 160} {(x2 - x1) / 100} {(y2 - y1) / 80}\n"
                for x1, y1, x2, y2 in drawn
            )
        },
        {"train.json": coco_json(annotations=annotations)},
        FORMATS["lines"]
        | {"2007_train.txt": "a.jpg " + " ".join(",".join(map(str, [*box, 0])) for box in drawn)},
    ]
    for files in versions:
        assert boxes(dataset_of(files)) == [("cat", *box) for box in drawn]
        shutil.rmtree("set")


@pytest.mark.parametrize(
    "xml",
    [
        voc_xml(voc_object(box=("11.0", " 21.00 ", "5e1", "60,0"))),
        voc_xml(voc_object(extra="<difficult>Unspecified</difficult>")),
        voc_xml(
            "<object><bndbox><ymax>60</ymax><xmax>50</xmax><ymin>21</ymin><xmin>11</xmin></bndbox><name>cat</name></object>"
        ),
        voc_xml(voc_object(extra=voc_object("head", (1, 1, 5, 5)).replace("object>", "part>"))),
        voc_xml("<size><width>0</width><height>0</height></size>", voc_object()),
        voc_xml("<size><width>640</width><height>480</height></size>", voc_object()),
        voc_xml(r"<filename>other.png</filename><path>C:\photos\other.png</path>", voc_object()),
    ],
    ids=[
        "decimals",
        "difficult unspecified",
        "tag order",
        "part first",
        "size 0",
        "size wrong",
        "foreign path",
    ],
)
def test_voc_as_tools_write_it(xml):
    dataset = dataset_of({"a.xml": xml})
    record = dataset.splits["train"][0]
    assert boxes(dataset) == [CAT]
    assert (record.width, record.height, record.annotations.difficult.tolist()) == (
        100,
        80,
        [False],
    )


def test_jpeg_bytes_named_png():
    write_image("set/a.png", kind="JPEG")
    assert boxes(dataset_of(FORMATS["voc"], [])) == [CAT]


def test_boxes_are_repaired_or_dropped_with_their_lines():
    objects = [
        (50, 60, 11, 21),
        (91, 21, 130, 60),
        (5, 5, 5, 9),
        ("nan", 1, 5, 5),
        (200, 1, 300, 5),
        (11, 21, 50, 60),
    ]
    dataset = dataset_of({"a.xml": voc_xml(*(voc_object(box=box) for box in objects))})
    assert boxes(dataset) == [CAT, ("cat", 90, 20, 100, 60), CAT]
    for line, words in enumerate(
        ["swapped", "partly outside", "no area", "not finite", "lies outside"], 2
    ):
        assert any(
            f"a.xml: line {line}:" in text and words in text
            for text in problems(dataset).splitlines()
        )


def test_pixels_in_a_yolo_file_are_dropped_and_an_error_as_the_rule():
    dataset = dataset_of(
        FORMATS["yolo"] | {"a.txt": YOLO_CAT * 2 + "0 30 40 40 40\n0 nan 0.5 0.1 0.1"}
    )
    assert boxes(dataset) == [CAT, CAT]
    assert "a.txt: line 3" in problems(dataset) and "a.txt: line 4" in problems(dataset)
    with pytest.raises(InputError, match=r"a.txt: line 1.*pixels"):
        boxes(dataset_of({"a.txt": "0 30 40 40 40\n"}))


def test_a_polygon_becomes_its_enclosing_box():
    dataset = dataset_of(FORMATS["yolo"] | {"a.txt": "0 0.1 0.5 0.3 0.25 0.5 0.75"})
    assert boxes(dataset) == [CAT] and "polygon" in problems(dataset)


@pytest.mark.parametrize(
    "line",
    [
        "0\t0.3\t0.5\t0.4\t0.5",
        "0.0 .3 5e-1 0.4 0.5",
        "0,0.3,0.5,0.4,0.5",
        "0 0,3 0,5 0,4 0,5",
        "0, 0.3, 0.5, 0.4, 0.5",
        "0;0,3;0,5;0,4;0,5",
    ],
)
def test_yolo_rows_as_people_type_them(line):
    assert boxes(dataset_of(FORMATS["yolo"] | {"a.txt": line})) == [CAT]


def test_labels_are_never_silently_background():
    spellings = {
        "a.xml": voc_xml(voc_object(), voc_object(), voc_object("Cat "), voc_object("c at"))
    }
    dataset = dataset_of(spellings)
    assert boxes(dataset) == [CAT] * 4 and "'Cat'" in problems(dataset)
    with pytest.raises(
        InputError, match=r"a.xml: the label 'cat' is not in the class list; did you mean 'cats'"
    ):
        dataset = dataset_of({"a.xml": voc_xml(), "classes.txt": "cats\n"})
        dataset.require_usable()
    shutil.rmtree("set")
    with pytest.raises(InputError, match=r"a.txt: line 2: class 2 is not"):
        boxes(dataset_of(FORMATS["yolo"] | {"a.txt": YOLO_CAT + "2 0.5 0.5 0.1 0.1"}))


def test_images_without_labels_are_background_but_broken_labels_are_not():
    dataset = dataset_of(
        {"a.xml": voc_xml(), "b.xml": "", "d.xml": "<annotation><obj"},
        ["a.jpg", "b.jpg", "c.jpg", "d.jpg"],
    )
    assert [(record.id, len(record.annotations)) for record in dataset.splits["train"]] == [
        ("a", 1),
        ("b", 0),
        ("c", 0),
    ]
    assert dataset.skipped == 1 and "d.xml" in problems(dataset)


@pytest.mark.parametrize(("image_id", "category_id"), [(0, 0), (2**70, 90), ("a-1", "cats")])
def test_coco_ids_of_any_kind(image_id, category_id):
    annotation = {
        "id": 0,
        "image_id": image_id,
        "category_id": category_id,
        "bbox": [10, 20, 40, 40],
    }
    content = coco_json(
        images=[{"id": image_id, "file_name": "a.jpg"}],
        annotations=[annotation, annotation | {"iscrowd": 1, "area": 7}],
        categories=[{"id": 5, "name": "unused"}, {"id": category_id, "name": "cat"}],
    )
    dataset = dataset_of({"annotations/instances_val2017.json": content}, ["val2017/a.jpg"])
    record = dataset.splits["val"][0]
    assert boxes(dataset, "val") == [CAT, CAT]
    assert (record.id, dataset.category_ids[dataset.names.index("cat")]) == (image_id, category_id)
    assert (record.annotations.crowd.tolist(), record.annotations.area.tolist()) == (
        [False, True],
        [1600, 7],
    )


@pytest.mark.parametrize("name", [None, " "])
def test_a_coco_category_needs_a_name(name):
    with pytest.raises(InputError, match="category 3 has no name"):
        dataset_of({"train.json": coco_json(categories=[{"id": 3, "name": name}])})


def test_edited_labels_are_read_afresh_and_the_folder_is_never_written():
    assert boxes(dataset_of(FORMATS["voc"])) == [CAT]
    assert boxes(dataset_of({"a.xml": voc_xml(voc_object("dog"))}, [])) == [("dog", *CAT[1:])]
    assert sorted(path.name for path in Path("set").iterdir()) == ["a.jpg", "a.xml"]


@pytest.mark.parametrize("orientation", range(5, 9))
def test_labels_drawn_before_or_after_an_exif_turn_line_up(orientation):
    from PIL import Image

    pixels = np.zeros((80, 100, 3), np.uint8)
    pixels[20:60, 10:50] = 255
    stored = Image.open(write_turned("set/a.jpg", pixels, orientation))
    assert boxes(dataset_of(FORMATS["voc"], [])) == [CAT]
    x1, y1, x2, y2 = stored.convert("L").point(lambda value: 255 * (value > 128)).getbbox()
    xml = voc_xml(
        "<size><width>80</width><height>100</height></size>",
        voc_object(box=(x1 + 1, y1 + 1, x2, y2)),
    )
    assert boxes(dataset_of({"a.xml": xml}, [])) == [CAT]


@pytest.mark.parametrize("kind", FORMATS)
def test_fuzzed_labels_give_a_result_or_a_clear_error(kind, random):
    dataset_of(FORMATS[kind])
    pieces = [
        b"",
        b"-1",
        b"1e999",
        b"nan",
        b"null",
        b"[]",
        b"{}",
        b'"',
        b"\0",
        b"\xff",
        b"\n",
        b"<",
        b"&",
        b"*a",
        b",",
        b":",
        b"9" * 400,
        b"..",
    ]
    results = 0
    for _ in range(400):
        name = random.choice(list(FORMATS[kind]))
        original = FORMATS[kind][name].encode()
        begin = random.integers(len(original))
        write(
            f"set/{name}",
            original[:begin]
            + pieces[random.integers(len(pieces))]
            + original[begin + random.integers(4) :],
        )
        try:
            found = boxes(open_dataset("set"))
        except InputError as error:
            assert "set" in str(error)
        else:
            results += 1
            assert all(0 <= x1 < x2 <= 100 and 0 <= y1 < y2 <= 80 for _, x1, y1, x2, y2 in found)
        write(f"set/{name}", original)
    assert 0 < results < 400

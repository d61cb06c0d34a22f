import cv2
import numpy as np
import pytest

from tests.data.photos import BOX, add, photo
from yolo_ghost.data.audit import audit
from yolo_ghost.data.dataset import open_dataset


def findings():
    return [problem.message.replace("\\", "/") for problem in audit(open_dataset("set"))]


def row_of(label, count):
    return "".join(f"{label} {(at + 0.5) / count} 0.{label + 1} 0.02 0.1\n" for at in range(count))


@pytest.mark.parametrize(
    "change",
    [
        lambda pixels: pixels,
        lambda pixels: cv2.resize(pixels, (200, 150)),
        lambda pixels: pixels // 2 + 60,
        lambda pixels: pixels[1:, :-1],
    ],
    ids=["recompressed", "resized", "paler", "cropped"],
)
def test_check_reports_copies_across_splits(cli, change):
    for index in range(8):
        add(f"{'train' if index < 5 else 'val'}/{index}.png", photo(index))
    assert findings() == []
    add("val/copy.jpg", change(photo(2)), quality=60)
    (finding,) = findings()
    assert finding.startswith("1 images in val") and finding.endswith("val/copy.jpg = train/2.png")
    run = cli("check", "--data", "set")
    assert run.status == 0 and "near-copy in train" in run.out


def test_images_that_share_only_their_lighting_are_not_copies():
    light = np.linspace(0, 200, 96).astype(np.uint8)[:, None]
    for index in range(6):
        add(f"{('train', 'val')[index % 2]}/{index}.png", photo(index) // 16 + light)
    assert findings() == []


def test_a_blank_image_is_a_copy_only_under_the_same_name():
    blank = np.full((40, 40, 3), 90, np.uint8)
    for name in ("train/a.png", "val/a.png", "val/b.png"):
        add(name, blank)
    (finding,) = findings()
    assert finding.endswith(": val/a.png = train/a.png")


@pytest.mark.parametrize(
    ("common", "rare", "boxes", "reported"),
    [
        ("raccoon", "racoon", 3, True),
        ("helmet", "hemlet", 3, True),
        ("person", "persom", 3, True),
        ("dog", "dgo", 1, True),
        ("car", "cat", 3, False),
        ("grade1", "grade2", 1, False),
        ("mouse", "house", 15, False),
        ("raccoon", "baboon", 1, False),
    ],
)
def test_misspelt_classes(common, rare, boxes, reported):
    add("a.png", photo(0), row_of(0, 20))
    add("b.png", photo(1), row_of(1, boxes), names=f"{common}\n{rare}\n")
    expected = f"the class {rare!r} ({boxes} boxes) may be a misspelling of {common!r} (20 boxes)"
    assert findings() == [f"{expected}: in b.png"] * reported


def test_doubled_boxes():
    add("a.png", photo(0), BOX + "0 0.301 0.5 0.4 0.5\n")
    add("b.png", photo(1), BOX + "0 0.35 0.5 0.4 0.5\n")
    add("c.png", photo(2), BOX + "1" + BOX[1:], names="cat\ndog\n")
    assert findings() == [
        "1 boxes are doubled: cat in a.png",
        "1 boxes are doubled under another class: cat and dog in c.png",
    ]


def test_classes_missing_from_a_split():
    add("train/a.png", photo(0), row_of(0, 1) + row_of(1, 1))
    add("val/b.png", photo(1), row_of(0, 1) + row_of(2, 1), names="cat\ndog\nfox\nunused\n")
    assert [finding.partition(";")[0] for finding in findings()] == [
        "train has no box of 'fox'",
        "val has no box of 'dog'",
    ]

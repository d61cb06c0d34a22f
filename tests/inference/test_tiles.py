import json
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from tests.inference.blobs import BlobRuntime, painted
from tests.support import PORTRAIT, PORTRAIT_BOX, json_lines, write
from yolo_ghost import Detector, InputError
from yolo_ghost.core.boxes import pairwise_iou, sizes
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.media.images import DecodedImage
from yolo_ghost.media.tiles import tile_shapes, tile_windows


@pytest.mark.parametrize("seed", range(20))
def test_whatever_fits_in_the_overlap_is_whole_in_a_fine_tile(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(30, 2000, 2).tolist()
    spec = ModelSpec(names=["a"], size=[(128, 128), (256, 128)][seed % 2], tile=200 + seed)
    windows = tile_windows(DecodedImage(None, width, height), spec, "")
    assert windows[-1].tolist() == [0, 0, width, height]
    assert (windows >= 0).all() and (windows <= windows[-1, [2, 3, 2, 3]]).all()
    fine = windows[(sizes(windows) == sizes(windows[0])).all(1)]
    side = sizes(windows[0]) // 4 - 1
    for corner in random.uniform(0, (width, height) - side, (200, 2)):
        assert ((fine[:, :2] <= corner) & (corner + side <= fine[:, 2:])).all(1).any()
    assert sizes(windows).prod(1).sum() <= 2.5 * width * height * len(set(sizes(windows).max(1)))


def test_tiles_double_up_to_the_whole_and_are_square_as_shown():
    spec = ModelSpec(names=["a"]).tiled(True)
    assert tile_shapes(4000, 3000, spec) == [(624, 624), (1248, 1248), (4000, 3000)]
    assert tile_shapes(640, 480, spec) == [(640, 480)]
    assert tile_shapes(1000, 200, spec, float(Fraction(2))) == [(312, 200), (1000, 200)]


@pytest.mark.parametrize("seed", range(12))
def test_each_object_comes_back_once_wherever_the_seams_cut_it(seed):
    random = np.random.default_rng(seed)
    boxes = np.empty((0, 4), int)
    # Thin ones that span several tiles, large ones, and many that only a fine tile can see.
    for side in [(700, 14), (14, 500), *random.integers(60, 260, (6, 2)), *[(12, 12)] * 80]:
        corner = random.integers(0, np.subtract((1100, 800), side))
        box = np.append(corner, corner + side)
        if not pairwise_iou(boxes, box[None] + [-20, -20, 20, 20]).any():
            boxes = np.vstack([boxes, box])
    labels = random.integers(2, size=len(boxes))
    image = painted(1100, 800, boxes, labels)
    found = Detector(BlobRuntime(), tile=True)(image)
    overlaps = pairwise_iou(boxes, found.xyxy)
    assert len(found) == len(boxes) > 3 * len(Detector(BlobRuntime())(image))
    assert overlaps.max(1).min() > 0.75
    assert (found.labels[overlaps.argmax(1)] == labels).all()
    assert (np.diff(found.scores) <= 0).all()


def test_neighbours_and_overlapping_classes_stay_apart():
    boxes = [(left, 140, left + 20, 200) for left in range(4, 570, 26)] + [(134, 140, 154, 200)]
    image = painted(600, 400, boxes, [0] * (len(boxes) - 1) + [1])
    assert len(Detector(BlobRuntime(), tile_size=128)(image)) == len(boxes)


def test_the_cap_is_for_the_image_and_higher_with_tiles():
    boxes = [(x, y, x + 10, y + 10) for x in range(5, 600, 24) for y in range(5, 400, 24)]
    detector, image = Detector(BlobRuntime(), tile_size=128), painted(600, 400, boxes)
    assert len(detector(image)) == len(boxes) == 425
    assert len(detector(image, max_detections=7)) == 7
    assert len(detector(image, max_detections=50_000)) == 425
    assert not len(detector(image, conf=0.95)) and not len(detector(image, only="green"))


def test_memory_follows_the_tile():
    runtime, image = BlobRuntime(size=256), np.zeros((2000, 3000, 3), np.uint8)
    tracemalloc.start()
    Detector(runtime, tile=True)(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 2 and max(map(max, runtime.shapes)) == 256


def test_a_model_remembers_its_tiles_until_told_otherwise():
    assert Detector(BlobRuntime()).spec.tile is None
    for options, side in [({}, 200), ({"tile": True}, 200), ({"tile_size": 99}, 99)]:
        assert Detector(BlobRuntime(tile=200), **options).spec.tile == side
    assert Detector(BlobRuntime(tile=200), tile=False).spec.tile is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 640}, "tile_size sets the side"),
        ({"tile_size": 0}, "cannot be 0"),
        ({"tile": False, "tile_size": 64}, "not both"),
        ({"tile_size": 32}, "above the limit of 20,000; raise --tile-size"),
    ],
)
def test_wrong_tiles_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Detector(BlobRuntime(), **options)(np.zeros((3000, 4000, 3), np.uint8))


@pytest.mark.parametrize(
    ("width", "side", "tile", "hints"),
    [(1000, 9, None, 1), (1000, 600, None, 0), (500, 9, None, 0), (1000, 9, False, 0)],
)
def test_tiles_are_advised_once_where_they_may_help(width, side, tile, hints, caplog):
    Detector(BlobRuntime(), tile=tile)([painted(width, width, [(0, 0, side, side)])] * 2)
    assert caplog.text.count("tile=True") == hints


def test_the_commands_find_small_people_in_a_large_image(cli):
    image, corners = Image.new("RGB", (2100, 900), "grey"), [(100, 60), (540, 500), (1900, 700)]
    for corner in corners:
        image.paste(Image.open(PORTRAIT).resize((128, 150)), corner)
    image.save("a.jpg")
    boxes = PORTRAIT_BOX / 4 + np.tile(corners, 2)
    write("broken.jpg", "no image")
    run = cli("predict", "--tile", "a.jpg", "broken.jpg", "--model", "voc", "--json", "-")
    (line,) = json_lines(run.out)
    found = [entry["box"] for entry in line["detections"] if entry["label"] == "person"]
    assert run.status == 1 and len(found) == 3
    assert pairwise_iou(boxes, np.array(found)).max(1).min() > 0.6

    objects = [
        {"id": row, "image_id": 1, "category_id": 1, "bbox": [*box[:2], *sizes(box)]}
        for row, box in enumerate(boxes)
    ]
    images = [{"id": 1, "file_name": "a.jpg", "width": 2100, "height": 900}]
    content = {"images": images, "annotations": objects}
    write("val.json", json.dumps(content | {"categories": [{"id": 1, "name": "person"}]}))
    run = cli("eval", "--data", "val.json", "--model", "voc", "--tile", "--json", "-")
    scores = json.loads(run.out)
    assert scores["coco"]["AP50"] > 0.9 and scores["settings"]["tile"] == 624
    assert "--tile-size 624" in run.err


def test_iou_holds_between_tiles():
    image = painted(600, 400, [(50, 50, 550, 350)])
    image[80:320, 80:520] = 0
    image[195:205, 295:305, 0] = 200
    detector = Detector(BlobRuntime(), tile_size=128)
    for iou, overlapping in (0.5, True), (0, False):
        boxes = detector(image, iou=iou).xyxy
        assert np.triu(pairwise_iou(boxes, boxes), 1).any() == overlapping

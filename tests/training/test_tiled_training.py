from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image

import yolo_ghost
from tests.inference.blobs import painted
from tests.support import QUICK, truth, write
from yolo_ghost.core.boxes import sizes
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.structures import Record
from yolo_ghost.data.synthetic import write_shapes
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.initial_weights import find_initial_weights, initial_network
from yolo_ghost.training.recipe import Recipe, load_recipe, parse_settings

STILL = dict.fromkeys(("mosaic", "scale", "shift", "hue", "saturation", "value"), 0)


@pytest.mark.parametrize(
    ("width", "side", "settings", "size", "tile"),
    [
        (4000, 48, {}, 416, 832),
        (4000, 10, {}, 416, 416),
        (4000, 48, {"size": 640}, 640, 1280),
        (4000, 110, {}, 640, None),
        (800, 10, {}, 640, None),
        (4000, 48, {"tile": 0}, 640, None),
        (800, 200, {"tile": 500}, 416, 500),
    ],
)
def test_tiles_are_for_boxes_that_a_larger_input_leaves_small(width, side, settings, size, tile):
    recipe = Recipe(init="scratch", **settings)
    records = [Record("", 0, width, width // 2, truth([(0, 0, side, side)]))]
    dataset = SimpleNamespace(names=("a",), category_ids=None)
    spec = initial_network(find_initial_weights(recipe), recipe, dataset, records).spec
    assert (spec.size, spec.tile) == ((size, size), tile)


def test_crops_show_each_object_at_the_scale_of_its_tiles():
    boxes, labels = [(900, 100, 924, 124), (100, 200, 400, 500)], [0, 1]
    Image.fromarray(painted(1024, 768, boxes, labels)).save("a.png")
    records = [Record("a.png", 0, 1024, 768, truth(boxes, labels))] * 2
    spec, recipe = ModelSpec(names=["a", "b"], size=64, tile=128), Recipe(batch=7, augment=STILL)
    cached, uncached = (BatchDataset(records, spec, recipe, room) for room in (2**24, 0))
    assert cached.steps_an_epoch == 2 and cached.images[1].shape == (384, 512, 3)
    assert cached[BatchKey(0, 0)].pixels.equal(uncached[BatchKey(0, 0)].pixels)
    sides = {0: [], 1: []}
    for step in range(10):
        batch = cached[BatchKey(step, 0)]
        for owner, box, label in zip(*(column.numpy() for column in batch.targets), strict=True):
            sides[label].append(sizes(box).max())
            pixels = batch.pixels[owner].numpy().astype(int)
            rows, columns = np.nonzero(pixels[..., label] - pixels[..., 2] > 60)
            shown = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert box == pytest.approx(shown, abs=1.1)
    assert np.median(sides[0]) == pytest.approx(12) and len(sides[0]) > 20
    assert np.median(sides[1]) == pytest.approx(300 / 8) and len(sides[1]) > 20


def test_the_model_and_its_export_remember_to_tile(tmp_path):
    data = write_shapes(tmp_path / "data", train=4, val=2)
    run = yolo_ghost.train(data, out="run", set=["tile=96"], **QUICK)
    assert yaml.safe_load((run.out / "config.yaml").read_text())["tile"] == 96
    assert yolo_ghost.Detector(run.onnx, "onnxruntime").spec.tile == 96
    scores = yolo_ghost.evaluate(data, model=run.best, runtime="torch")
    assert scores.settings["tile"] == 96 and scores.ap == pytest.approx(run.ap)
    recipe = Recipe(init=str(run.best))
    dataset, records = (
        SimpleNamespace(names=("a",), category_ids=None),
        [Record("", 0, 99, 99, truth([(0, 0, 50, 50)]))],
    )
    assert initial_network(find_initial_weights(recipe), recipe, dataset, records).spec.tile == 96


@pytest.mark.parametrize(("text", "tile"), [("0", 0), ("640", 640), ("auto", None)])
def test_a_tile_is_read_as_it_is_typed_and_as_a_run_writes_it(text, tile):
    recipe = load_recipe(None, parse_settings(f"tile={text}"))
    assert recipe.tile == load_recipe(write("config.yaml", recipe.to_yaml())).tile == tile

from types import SimpleNamespace

import pytest

from tests.support import truth
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.storage import bundled_backbone, bundled_model
from yolo_ghost.core.structures import Record
from yolo_ghost.data.anchors import box_shapes, size_for_boxes
from yolo_ghost.data.dataset import require_boxes
from yolo_ghost.training.initial_weights import find_initial_weights, initial_network
from yolo_ghost.training.recipe import Recipe


def suited(records, size):
    return size_for_boxes(box_shapes(records, size), size)


def images(sides, width=416, crowd=False):
    """Each has one square box."""
    return [
        Record("", index, width, width // 2, truth([(0, 0, side, side)], crowd=[crowd]))
        for index, side in enumerate(sides)
    ]


@pytest.mark.parametrize(
    ("records", "size"),
    [
        (images([24]), 416),
        (images([200]), 416),
        (images([19.5]), 512),
        (images([195], width=4160), 512),
        (images([2]), 640),
        (images([4] * 2 + [80] * 8), 416),
        (images([4] * 4 + [80] * 6), 640),
        (images([80]) + images([4] * 9, crowd=True), 416),
    ],
)
def test_the_size_grows_until_three_quarters_of_the_boxes_span_24_pixels(records, size):
    assert suited(records, (416, 416)) == (size, size)


def test_a_size_keeps_its_shape_and_never_shrinks():
    assert suited(images([2]), (320, 160)) == (640, 320)
    assert suited(images([2]), (800, 800)) == (800, 800)


def test_a_rare_labelled_image_is_not_lost_in_the_sample(monkeypatch):
    monkeypatch.setattr("yolo_ghost.data.anchors.MOST_BOXES", 2)
    backgrounds = [Record("", 0, 416, 416, truth([]))] * 500
    assert suited(backgrounds + images([19.5]), (416, 416)) == (512, 512)


def test_crowd_regions_alone_are_refused():
    with pytest.raises(InputError, match="crowd regions do not count"):
        require_boxes(images([50], crowd=True), "train", "data")


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({}, 512),
        ({"init": "scratch"}, 512),
        ({"init": str(bundled_backbone())}, 512),
        ({"init": str(bundled_model())}, 416),
        ({"size": 320}, 320),
        ({"anchors": ModelSpec(names=["a"]).anchors}, 416),
    ],
)
def test_only_a_size_that_the_user_left_open_grows(settings, size, caplog):
    caplog.set_level("INFO", "yolo_ghost")
    recipe = Recipe(**settings)
    initial = find_initial_weights(recipe)
    recipe = recipe.model_copy(update={"model": initial.spec.architecture})
    dataset = SimpleNamespace(names=("a",), category_ids=None)
    assert initial_network(initial, recipe, dataset, images([19.5])).spec.size == (size, size)
    assert ("add --size 416" in caplog.text) == (size == 512)

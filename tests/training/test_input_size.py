from types import SimpleNamespace

import pytest

from tests.support import truth
from yolo_ghost.config import Recipe
from yolo_ghost.errors import InputError
from yolo_ghost.spec import ModelSpec
from yolo_ghost.storage import bundled_backbone, bundled_model
from yolo_ghost.structures import Record
from yolo_ghost.training.input_size import size_for_boxes
from yolo_ghost.training.start import find_start, starting_network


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
    assert size_for_boxes(records, (416, 416)) == (size, size)


def test_a_size_keeps_its_shape_and_never_shrinks():
    assert size_for_boxes(images([2]), (320, 160)) == (640, 320)
    assert size_for_boxes(images([2]), (800, 800)) == (800, 800)


def test_a_rare_labelled_image_is_not_lost_in_the_sample(monkeypatch):
    monkeypatch.setattr("yolo_ghost.anchors.MOST_BOXES", 2)
    backgrounds = [Record("", 0, 416, 416, truth([]))] * 500
    assert size_for_boxes(backgrounds + images([19.5]), (416, 416)) == (512, 512)


def test_crowd_regions_alone_are_refused():
    with pytest.raises(InputError, match="crowd regions do not count"):
        size_for_boxes(images([50], crowd=True), (416, 416))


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
    start = find_start(recipe.init, recipe.model)
    recipe = recipe.model_copy(update={"model": start.spec.architecture})
    dataset = SimpleNamespace(names=("a",), category_ids=None)
    assert starting_network(start, recipe, dataset, images([19.5])).spec.size == (size, size)
    assert ("add --size 416" in caplog.text) == (size == 512)

from types import SimpleNamespace

import pytest
import torch

from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.training.batches import BatchDataset, BatchKey, augmentation_at
from yolo_ghost.training.defaults import resolve_defaults
from yolo_ghost.training.initial_weights import find_initial_weights
from yolo_ghost.training.recipe import Recipe, load_recipe


@pytest.mark.parametrize(
    ("epoch", "mixup", "aspect"), [(0, 0, 0.3), (30, 0, 0.3), (36, 0.2, 0.3), (900, 0.5, 0.5)]
)
def test_mixup_and_aspect_rise_and_never_fall(epoch, mixup, aspect):
    settings = augmentation_at(epoch, Recipe(hardening=0.5, augment={"aspect": 0.3}))
    assert (settings.mixup, settings.aspect) == pytest.approx((mixup, aspect))


@pytest.mark.parametrize(
    ("settings", "images", "hardening"),
    [
        ({}, 400, 0.5),
        ({"augment.flip": 0}, 400, 0.5),
        ({}, 2000, 0),
        ({"init": "scratch"}, 400, 0),
        ({"augment.mixup": 0}, 400, 0),
        ({"augment.aspect": 0}, 400, 0),
        ({"hardening": 0.2}, 2000, 0.2),
    ],
)
def test_only_fine_tuning_on_few_images_hardens_by_itself(settings, images, hardening):
    recipe = load_recipe(None, settings)
    ranks = SimpleNamespace(device=torch.device("cpu"), world_size=1)
    initial = find_initial_weights(recipe)
    assert resolve_defaults(recipe, initial, images, ranks).hardening == hardening


def test_only_late_batches_hold_the_objects_of_two_mosaics(few):
    records, spec = open_dataset(few).splits["train"], ModelSpec(names=list("abc"), size=64)

    def objects(hardening, epochs):
        batches = BatchDataset(records, spec, Recipe(batch=9, hardening=hardening), 10**8)
        return sum(len(batches[BatchKey(step, 0.5)][1].labels) for step in epochs)

    # A checkpoint from before this setting holds None.
    assert objects(1, range(20, 30)) == objects(None, range(20, 30))
    assert objects(1, range(45, 65)) / objects(None, range(45, 65)) == pytest.approx(2, abs=0.2)

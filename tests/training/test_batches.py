"""Which images a batch has, and its shape."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support import truth
from yolo_ghost.core.concurrency import FORKS
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.core.structures import Record
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.recipe import Recipe


def test_batches_differ_by_epoch_and_not_by_workers_or_caching(few):
    records, spec, recipe = (
        open_dataset(few).splits["train"],
        ModelSpec(names=["a"], size=64),
        Recipe(batch=9),
    )
    keys = [BatchKey(step, 0) for step in range(4)]
    loaded = torch.utils.data.DataLoader(
        BatchDataset(records, spec, recipe, 0), None, sampler=keys, num_workers=2
    )
    cached = BatchDataset(records, spec, recipe, 2**30)
    seen = set()
    for key, (pixels, targets, *_) in zip(keys, loaded, strict=True):
        assert torch.equal(pixels, cached[key][0]) and torch.equal(
            targets.xyxy, cached[key][1].xyxy
        )
        seen |= {image.numpy().tobytes() for image in pixels}
    assert len(seen) == 36


@pytest.mark.parametrize(
    ("progress", "resize", "shapes"),
    [
        (0, "letterbox", [(128, 128)] * 3),
        (1, "letterbox", [(64, 128), (64, 128), (128, 96)]),
        (1, "stretch", [(128, 128)] * 3),
    ],
)
def test_batches_without_mosaic_are_as_wide_or_tall_as_their_images(progress, resize, shapes):
    records = []
    for index, (width, height) in enumerate([(200, 100), (150, 200), (200, 100)] * 3):
        Image.new("RGB", (width, height)).save(path := f"{index}.png")
        records.append(Record(path, index, width, height, truth([(40, 40, 90, 90)], [index])))
    spec = ModelSpec(names=list("abcdefghi"), size=128, resize=resize)
    batches = BatchDataset(records, spec, Recipe(batch=3), 0)
    epoch = [batches[BatchKey(step, progress)] for step in range(3)]
    assert sorted(pixels.shape[1:3] for pixels, *_ in epoch) == shapes
    if progress:
        assert sorted(torch.cat([batch.targets.labels for batch in epoch])) == list(range(9))


def test_an_image_of_a_rare_shape_has_room_in_its_batch():
    records = []
    for index, size in enumerate([(400, 40)] * 6 + [(100, 100), (40, 400)]):
        Image.new("RGB", size).save(path := f"{index}.png")
        records.append(Record(path, index, *size, truth([(5, 5, 35, 35)])))
    batches = BatchDataset(records, ModelSpec(names=["a"], size=320), Recipe(batch=8), 0)
    assert batches[BatchKey(0, 1)][0].shape == (8, 288, 320, 3)


def test_images_of_rare_classes_are_drawn_more_often(few):
    record = open_dataset(few).splits["train"][0]
    labels = [[0]] * 96 + [[0, 1, 1]] * 4
    records = [replace(record, annotations=truth([(1, 1, 9, 9)] * len(row), row)) for row in labels]
    recipe = Recipe(batch=100, repeat_threshold=0.36)
    batches = BatchDataset(records, ModelSpec(names=["a", "b"], size=32), recipe, 0)
    # The rare class is in 4% of the images, which then count (0.36 / 0.04) ** 0.5 = 3 times.
    drawn = np.array([batches._indices(epoch) for epoch in range(50)])
    assert (drawn >= 96).mean() == pytest.approx(12 / 108, abs=0.01)
    assert len(np.unique(drawn)) == 100


@pytest.mark.parametrize(
    ("compiled", "sides"), [(False, [64, 96, 128, 128]), (True, [64, 64, 64, 128])]
)
def test_images_grow_and_then_the_teacher_leaves(few, compiled, sides):
    recipe = Recipe(batch=2, start_size=0.5, compile=compiled)
    spec = ModelSpec(names=["a"], size=128)
    batches = BatchDataset(open_dataset(few).splits["train"], spec, recipe, 0)
    seen = [batches[BatchKey(0, progress)] for progress in (0, 0.35, 0.69, 0.7)]
    assert [batch.pixels.shape[1] for batch in seen] == sides
    assert [batch.taught for batch in seen] == [True, True, True, False]


@pytest.mark.skipif(not FORKS, reason="only forked workers share the cache")
def test_an_image_that_a_worker_decoded_is_not_read_again(random):
    pixels = random.integers(256, size=(20, 30, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("a.png")
    images = ImageStore(["a.png"], (64, 64), 2**20)
    list(torch.utils.data.DataLoader(images, None, num_workers=1, multiprocessing_context="fork"))
    Path("a.png").unlink()
    assert np.array_equal(images[0], pixels)

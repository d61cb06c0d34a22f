"""The workers that make batches, and their memory."""

import os
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch

from tests.support import truth
from yolo_ghost.core.concurrency import FORKS
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ModelSpec
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.training import data_loader
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.data_loader import load_batches
from yolo_ghost.training.distill.backbone import CropDataset
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.recipe import Recipe


def test_a_workers_failure_is_one_message():
    crops = CropDataset(ImageStore(["gone.jpg"], (64, 64), 0))
    with pytest.raises(InputError, match=r"^gone.jpg: No such file or directory$"):
        next(load_batches(crops, [(0, 64)], 1, torch.device("cpu")))


class Watched:
    """Tells what a worker has copied of its parent's memory in making a batch."""

    def __init__(self, batches):
        self.batches, self.most_bytes = batches, batches.most_bytes

    def __getitem__(self, key):
        self.batches[key]
        return os.getpid(), psutil.Process().memory_full_info().uss


@pytest.mark.skipif(not FORKS, reason="only forked workers share memory")
def test_workers_share_a_million_boxes_without_copying_them(few):
    """A forked worker copies each page on which it touches a Python object."""
    record = open_dataset(few).splits["train"][0]
    records = [replace(record, annotations=truth([(1, 1, 50, 50)] * 25)) for _ in range(40_000)]
    recipe = Recipe(batch=64, augment={"mosaic": 0})
    batches = BatchDataset(records, ModelSpec(names=["a"], size=32), recipe, 0)
    keys = [BatchKey(step, 0) for step in range(48)]
    workers, own_bytes = zip(
        *load_batches(Watched(batches), keys, 1, torch.device("cpu")), strict=True
    )
    assert len(batches.labels) == 1_000_000 and os.getpid() not in workers
    # Touching the 3,000 records themselves would copy a page each, 12 MB, or more.
    assert own_bytes[-1] - own_bytes[1] < 8_000_000


@pytest.mark.parametrize(("free", "workers"), [(2**30, 16), (64 * 2**20, 1), (2**24, 0)])
def test_workers_fit_in_the_shared_memory(free, workers, monkeypatch):
    monkeypatch.setattr(data_loader, "SHARED_MEMORY", ".")
    monkeypatch.setattr(data_loader, "usable_memory", lambda: 2**40)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    assert data_loader.workers_with_room(16, 16 * 3 * 416**2) == workers


def test_the_image_cache_follows_the_containers_memory(monkeypatch):
    monkeypatch.setattr("yolo_ghost.core.cgroups.memory_headrooms", lambda: [3 * 2**20])
    assert data_loader.image_cache_bytes(0) == 2**20

"""Training batches. Each depends only on its key, so workers and resuming cannot change it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_ghost.config import Recipe
from yolo_ghost.data.augment import Augmenter, Example
from yolo_ghost.spec import STRIDES, ModelSpec
from yolo_ghost.structures import Record
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.loss import Targets

# The share of a run over which images grow from `start_size` to the full size.
GROWTH = 0.7


class BatchKey(NamedTuple):
    step: int
    progress: float


class Batches(torch.utils.data.Dataset[tuple[Tensor, Targets]]):
    """Labels lie in a few flat arrays, which forked workers share without copying."""

    def __init__(
        self,
        records: Sequence[Record],
        spec: ModelSpec,
        recipe: Recipe,
        cache_bytes: int,
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        assert recipe.batch is not None
        self.spec, self.recipe, self.batch = spec, recipe, recipe.batch
        self.rank, self.processes = rank, processes
        self.steps_an_epoch = -(-len(records) // (self.batch * processes))
        self.images = ImageStore([record.path for record in records], spec.size, cache_bytes)
        truths = [record.annotations for record in records]
        owners = np.repeat(np.arange(len(records)), [len(truth) for truth in truths])
        kept = ~np.concatenate([truth.crowd for truth in truths])
        sizes = np.array([(record.width, record.height) * 2 for record in records])
        self.fractions = (np.concatenate([truth.xyxy for truth in truths]) / sizes[owners])[kept]
        self.labels = np.concatenate([truth.labels for truth in truths])[kept]
        self.starts = np.searchsorted(owners[kept], np.arange(len(records) + 1))
        self._order = -1, np.empty(0, int)

    def example(self, index: int) -> Example:
        pixels, rows = self.images[index], slice(*self.starts[index : index + 2])
        return Example(pixels, self.fractions[rows] * (pixels.shape[1::-1] * 2), self.labels[rows])

    def _indices(self, step: int) -> list[int]:
        """An epoch's last batch is filled up with images from its first."""
        epoch, position = divmod(step, self.steps_an_epoch)
        if self._order[0] != epoch:
            self._order = (
                epoch,
                np.random.default_rng([self.recipe.seed, 0, epoch]).permutation(len(self.images)),
            )
        first = (position * self.processes + self.rank) * self.batch
        return self._order[1].take(range(first, first + self.batch), mode="wrap").tolist()

    def __getitem__(self, key: BatchKey) -> tuple[Tensor, Targets]:
        recipe, stride = self.recipe, STRIDES[-1]
        share = recipe.start_size + (1 - recipe.start_size) * min(key.progress / GROWTH, 1)
        width, height = (max(1, round(side * share / stride)) * stride for side in self.spec.size)
        calm = key.progress >= 1 - recipe.augment.calm_ending
        examples = []
        for slot, index in enumerate(self._indices(key.step), self.rank * self.batch):
            random = np.random.default_rng([recipe.seed, 1, key.step, slot])
            augment = Augmenter(
                self.example,
                len(self.images),
                recipe.augment,
                (width, height),
                self.spec.resize == "stretch",
                random,
            )
            examples.append(augment(index, calm))
        pixels, xyxy, labels = zip(*examples, strict=True)
        owners = np.repeat(np.arange(len(examples)), list(map(len, labels)))
        columns = owners, np.concatenate(xyxy).astype(np.float32), np.concatenate(labels)
        return torch.from_numpy(np.stack(pixels)), Targets(*map(torch.from_numpy, columns))

"""Training batches. Each depends only on its key, so workers and resuming cannot change it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolo_ghost.core.boxes import Floats, Integers
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import STRIDES, ModelSpec
from yolo_ghost.core.structures import Record
from yolo_ghost.media.preprocess import PADDING, Placement
from yolo_ghost.media.tiles import tile_shapes
from yolo_ghost.training.augment import Augmenter, Example, Framing
from yolo_ghost.training.image_store import ImageStore
from yolo_ghost.training.loss import Targets
from yolo_ghost.training.recipe import Augmentation, Recipe
from yolo_ghost.training.tile_crops import crops_an_epoch, random_tile

# The share of a run over which images grow from `start_size` to the full size.
GROWTH = 0.7
# The least share of an image's width or height that its batch has room for.
LEAST_ROOM = 0.85
# Over these epochs, as a network starts to know its images by heart, these settings rise.
HARDENING_EPOCHS = (30, 45)
HARDENED = ("mixup", "aspect")


class BatchKey(NamedTuple):
    step: int
    progress: float


class Batch(NamedTuple):
    pixels: Tensor
    targets: Targets
    # Why images could not be read. Each is replaced by a blank.
    unreadable: list[str]
    # A teacher leaves once the images are full-grown, and the network attends to its own task.
    taught: bool


def _room_for(shares: Floats) -> Floats:
    """Most images get no more padding than they do in prediction."""
    return np.maximum(np.median(shares, 0), LEAST_ROOM * shares.max(0))


def repeat_factors(owners: Integers, labels: Integers, images: int, threshold: float) -> Floats:
    """Repeat factor sampling (Gupta et al., 2019): an image counts for its rarest class."""
    pairs = np.unique(labels * images + owners)
    frequencies = np.bincount(pairs // images)[labels] / images
    factors = np.ones(images)
    np.maximum.at(factors, owners, np.sqrt(threshold / frequencies))
    return factors


def augmentation_at(epoch: float, recipe: Recipe) -> Augmentation:
    least = float(np.interp(epoch, HARDENING_EPOCHS, (0, recipe.hardening or 0)))
    return recipe.augment.model_copy(
        update={name: max(getattr(recipe.augment, name), least) for name in HARDENED}
    )


class BatchDataset(torch.utils.data.Dataset[Batch]):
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
        self.sizes = np.array([(record.width, record.height) for record in records])
        # What the network sees of each image at once: all of it, or a tile.
        views = np.array([tile_shapes(r.width, r.height, spec)[0] for r in records])
        across = self.sizes / views
        # An epoch's images. A tiled one comes several times.
        self.members = np.repeat(np.arange(len(records)), crops_an_epoch(across))
        self.steps_an_epoch = -(-len(self.members) // (self.batch * processes))
        rooms = np.ceil(spec.size * across).astype(int)
        self.images = ImageStore([record.path for record in records], rooms, cache_bytes)
        truths = [record.annotations for record in records]
        owners = np.repeat(np.arange(len(records)), [len(truth) for truth in truths])
        kept = ~np.concatenate([truth.crowd for truth in truths])
        sizes = np.tile(self.sizes, 2)
        self.fractions = (np.concatenate([truth.xyxy for truth in truths]) / sizes[owners])[kept]
        self.labels = np.concatenate([truth.labels for truth in truths])[kept]
        self.starts = np.searchsorted(owners[kept], np.arange(len(records) + 1))
        factors = repeat_factors(owners[kept], self.labels, len(records), recipe.repeat_threshold)
        # How often an epoch draws each image, on average.
        self.draws = factors / factors[self.members].mean()
        placed = np.array([Placement.of(w, h, spec).resized for w, h in views.tolist()])
        # The share of the input's width and height that each image fills.
        self.shares = placed / spec.size
        self._order = -1, np.empty(0, int)

    @property
    def most_bytes(self) -> int:
        return 3 * self.batch * math.prod(self.spec.size)

    def example(self, index: int, unreadable: list[str]) -> Example:
        try:
            pixels, rows = self.images[index], slice(*self.starts[index : index + 2])
        except InputError as error:
            unreadable.append(str(error))
            pixels, rows = np.full((1, 1, 3), PADDING, np.uint8), slice(0)
        return Example(pixels, self.fractions[rows] * (pixels.shape[1::-1] * 2), self.labels[rows])

    def _source(
        self, index: int, random: np.random.Generator, unreadable: list[str]
    ) -> Callable[[int], Example]:
        """With tiles, all parts of an example are from one image, so that only one is decoded."""
        if not self.spec.tile:
            return partial(self.example, unreadable=unreadable)
        whole = self.example(index, unreadable)
        return lambda _: random_tile(whole, self.sizes[index], self.spec, random)

    def _indices(self, step: int) -> list[int]:
        """Tall images share their batches. The last is filled up with images from the first."""
        epoch, position = divmod(step, self.steps_an_epoch)
        if self._order[0] != epoch:
            random = np.random.default_rng([self.recipe.seed, 0, epoch])
            order = random.permutation(self.members)
            if self.recipe.repeat_threshold:
                picks = np.searchsorted(self.draws[order].cumsum(), np.arange(len(order)) + 0.5)
                order = random.permutation(order[picks])
            order = order[np.argsort(np.less(*self.shares[order].T), kind="stable")]
            rows = np.resize(order, (self.steps_an_epoch, self.processes, self.batch))
            self._order = epoch, random.permutation(rows)
        return self._order[1][position, self.rank].tolist()

    def __getitem__(self, key: BatchKey) -> Batch:
        recipe, stride, indices = self.recipe, STRIDES[-1], self._indices(key.step)
        # torch.compile starts again for each shape, so it gets two.
        grown = min(key.progress / GROWTH, 1)
        share = recipe.start_size + (1 - recipe.start_size) * (
            grown // 1 if recipe.compile else grown
        )
        size = np.maximum(np.round(np.multiply(self.spec.size, share / stride)), 1) * stride
        calm = key.progress >= 1 - recipe.augment.calm_ending
        draw = np.random.default_rng([recipe.seed, 2, key.step]).random()
        mosaic = not calm and draw < recipe.augment.mosaic
        filled = 1 if mosaic or recipe.compile else _room_for(self.shares[indices])
        canvas = (np.ceil(np.round(size * filled) / stride).clip(1) * stride).astype(int)
        settings = augmentation_at(key.step / self.steps_an_epoch, recipe)
        examples = []
        unreadable: list[str] = []
        framing = Framing(size, canvas, self.spec.resize == "stretch")
        for slot, index in enumerate(indices, self.rank * self.batch):
            random = np.random.default_rng([recipe.seed, 1, key.step, slot])
            source = self._source(index, random, unreadable)
            augment = Augmenter(source, len(self.images), settings, framing, random)
            examples.append(augment(index, mosaic, calm))
        pixels, xyxy, labels = zip(*examples, strict=True)
        owners = np.repeat(np.arange(len(examples)), list(map(len, labels)))
        columns = owners, np.concatenate(xyxy).astype(np.float32), np.concatenate(labels)
        targets = Targets(*map(torch.from_numpy, columns))
        return Batch(torch.from_numpy(np.stack(pixels)), targets, unreadable, grown < 1)

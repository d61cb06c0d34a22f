"""One process of the tests in test_distributed.py."""

import sys
from pathlib import Path

import torch

import yolo_ghost
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.models.weights.file import load_network
from yolo_ghost.training.batches import BatchDataset, BatchKey
from yolo_ghost.training.distributed import init_distributed
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.recipe import Recipe
from yolo_ghost.training.trainer import Trainer


def gradients(data, model):
    with init_distributed("cpu") as ranks:
        recipe = Recipe(batch=8 // ranks.world_size)
        trainer = Trainer(load_network(Path(model)), recipe, ranks)
        trainer.network.eval()
        trainer.optimiser.step = lambda loss, _: loss.backward()
        batches = BatchDataset(
            open_dataset(data).splits["train"],
            trainer.network.spec,
            recipe,
            0,
            ranks.rank,
            ranks.world_size,
        )
        trainer.step(*batches[BatchKey(0, 0)][:2], 0, 1, frozen=False)
        if ranks.is_main:
            torch.save(
                torch.cat([p.grad.flatten() for p in trainer.network.parameters()]),
                f"gradients{ranks.world_size}.pt",
            )


def train(data, model, stop=None):
    detect, end_epoch = EpochLoop._detect, EpochLoop._end_epoch

    def logged(self, records):
        with open("validated.txt", "a") as file:
            file.write("".join(f"{record.path}\n" for record in records))
        return detect(self, records)

    def stopped(self):
        end_epoch(self)
        self.save()
        raise SystemExit(0)

    EpochLoop._detect = logged
    if stop:
        EpochLoop._end_epoch = stopped
    yolo_ghost.train(
        data, init=model, size=64, epochs=2, batch=4, device="cpu", out="run", resume=not stop
    )


if __name__ == "__main__":
    {"gradients": gradients, "train": train}[sys.argv[1]](*sys.argv[2:])

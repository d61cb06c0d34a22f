"""One process of the tests in test_team.py."""

import sys
from pathlib import Path

import torch

import yolo_ghost
from yolo_ghost.config import Recipe
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.training.batches import Batches, BatchKey
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.learner import Learner
from yolo_ghost.training.team import join_team
from yolo_ghost.weights.file import load_network


def gradients(data, model):
    with join_team("cpu") as team:
        recipe = Recipe(batch=8 // team.size)
        learner = Learner(load_network(Path(model)), recipe, team)
        learner.network.eval()
        learner.optimiser.step = lambda loss, _: loss.backward()
        batches = Batches(
            open_dataset(data).splits["train"],
            learner.network.spec,
            recipe,
            0,
            team.rank,
            team.size,
        )
        learner.step(*batches[BatchKey(0, 0)][:2], 0, 1, frozen=False)
        if team.leads:
            torch.save(
                torch.cat([p.grad.flatten() for p in learner.network.parameters()]),
                f"gradients{team.size}.pt",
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

"""The processes that `torchrun` started, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from yolo_ghost.devices import choose_device

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    on_this_machine: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files."""
        return self.rank == 0

    def agree(self, value: T) -> T:
        """The leader's value. It travels by the CPU, so no GPU waits for it."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, device=torch.device("cpu"))
        return values[0]

    def copy_leaders_buffers(self, module: nn.Module) -> None:
        for buffer in module.buffers() if self.size > 1 else ():
            distributed.broadcast(buffer, 0)

    def share(self, items: list[T]) -> list[T]:
        return items[self.rank :: self.size]

    def collect(self, share: list[T]) -> list[T]:
        """The reverse of `share`, on every process."""
        if self.size == 1:
            return share
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, share)
        return [
            shares[index % self.size][index // self.size] for index in range(sum(map(len, shares)))
        ]

    def parallel(self, model: nn.Module) -> nn.Module:
        if self.size == 1:
            return model
        return nn.parallel.DistributedDataParallel(model)


@contextmanager
def join_team(device_name: str | None) -> Iterator[Team]:
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(device)
    # The others wait while the leader scores a large validation set.
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=1)
    )
    try:
        yield Team(
            device,
            distributed.get_rank(),
            distributed.get_world_size(),
            int(os.environ.get("LOCAL_WORLD_SIZE", "1")),
        )
    finally:
        distributed.destroy_process_group()

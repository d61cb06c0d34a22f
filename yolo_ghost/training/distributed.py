"""The processes that `torchrun` started, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn

from yolo_ghost.models.devices import choose_device


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    local_world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes files."""
        return self.rank == 0

    def broadcast[T](self, value: T) -> T:
        """The main process's value. It travels by the CPU, so no GPU waits for it."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values, device=torch.device("cpu"))
        return values[0]

    def broadcast_buffers(self, module: nn.Module) -> None:
        for buffer in module.buffers() if self.world_size > 1 else ():
            distributed.broadcast(buffer, 0)

    def shard[T](self, items: list[T]) -> list[T]:
        return items[self.rank :: self.world_size]

    def all_gather[T](self, shard: list[T]) -> list[T]:
        """The reverse of `shard`, on every process."""
        if self.world_size == 1:
            return shard
        shards: list[Any] = [None] * self.world_size
        distributed.all_gather_object(shards, shard)
        return [
            shards[index % self.world_size][index // self.world_size]
            for index in range(sum(map(len, shards)))
        ]

    def wrap_ddp(self, model: nn.Module) -> nn.Module:
        if self.world_size == 1:
            return model
        return nn.parallel.DistributedDataParallel(model)


@contextmanager
def init_distributed(device_name: str | None) -> Iterator[DistributedContext]:
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(device)
    # The others wait while the main process scores a large validation set.
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=1)
    )
    try:
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        yield DistributedContext(device, rank, world_size, local_world_size)
    finally:
        distributed.destroy_process_group()

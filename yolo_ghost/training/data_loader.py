"""The data loader's workers and image cache, sized to the machine's cores and memory."""

import ctypes
import os
import platform
import shutil
from collections.abc import Generator, Iterable
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from yolo_ghost.core.concurrency import FORKS, usable_cores, usable_memory
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.signals import outlast_stop

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# Batches travel from workers through this folder, which Docker limits to 64 MB.
SHARED_MEMORY = "/dev/shm"
PREFETCHED = 2


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def loader_workers(device: torch.device, processes: int = 1) -> int:
    """On a CPU the loader is a few percent of a step, and workers would take the step's cores."""
    if device.type == "cuda":
        return min(max(usable_cores() // processes - 1, 1), 16)
    return torch.get_num_threads() // 8 if FORKS else 0


def image_cache_bytes(workers: int, processes: int = 1) -> int:
    """Forked workers share the parent's images; any others would each need a copy."""
    return usable_memory() // (3 * processes) if FORKS or not workers else 0


def workers_with_room(workers: int, batch_bytes: int, processes: int = 1) -> int:
    """As many as can keep their batches in half of this process's part of the shared memory."""
    room = usable_memory()
    if os.path.isdir(SHARED_MEMORY):
        room = min(room, shutil.disk_usage(SHARED_MEMORY).free)
    batches = room // (2 * processes * batch_bytes)
    return max(0, min(workers, (batches - 1) // PREFETCHED))


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    outlast_stop()


class _Attempts(Dataset[Any]):
    """torch would add a worker's traceback to the message of an error that is raised in it."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.batches[key]
        except InputError as error:
            return error


def load_batches(
    batches: Any, keys: Iterable[Any], workers: int, device: torch.device, processes: int = 1
) -> Generator[Any]:
    """`batches` gives a whole batch for each key, of at most `batches.most_bytes`."""
    workers = workers_with_room(workers, batches.most_bytes, processes)
    loader = DataLoader(
        _Attempts(batches),
        None,
        sampler=keys,
        num_workers=workers,
        prefetch_factor=PREFETCHED if workers else None,
        pin_memory=device.type == "cuda",
        worker_init_fn=_start_worker,
        multiprocessing_context="fork" if FORKS and workers else None,
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield batch

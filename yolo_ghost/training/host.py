"""Fitting a training process to the machine's memory and cores."""

import ctypes
import platform
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import psutil
import torch
from torch.utils.data import DataLoader, Dataset

from yolo_ghost.concurrency import FORKS, usable_cores
from yolo_ghost.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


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
    return psutil.virtual_memory().available // (3 * processes) if FORKS or not workers else 0


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


class _Attempts(Dataset[Any]):
    """torch would add a worker's traceback to the message of an error that is raised in it."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches

    def __getitem__(self, key: Any) -> Any:
        try:
            return self.batches[key]
        except InputError as error:
            return error


def load_ahead(
    batches: Any, keys: Iterable[Any], workers: int, device: torch.device
) -> Iterator[Any]:
    """`batches` gives a whole batch for each key."""
    loader = DataLoader(
        _Attempts(batches),
        None,
        sampler=keys,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        worker_init_fn=_start_worker,
        multiprocessing_context="fork" if FORKS and workers else None,
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield batch

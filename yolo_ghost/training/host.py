"""Fitting a training process to the machine's memory and cores."""

import ctypes
import multiprocessing
import platform
from collections.abc import Iterable
from typing import Any

import cv2
import psutil
import torch
from torch.utils.data import DataLoader

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def loader_workers(device: torch.device, processes: int = 1) -> int:
    """On a CPU the loader is a few percent of a step, and workers would take the step's cores."""
    cores = (
        torch.get_num_threads() if device.type == "cpu" else (psutil.cpu_count() or 1) // processes
    )
    return cores // 8 if device.type == "cpu" else min(max(cores - 1, 1), 16)


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)


def load_ahead(
    batches: Any, keys: Iterable[Any], workers: int, device: torch.device
) -> Iterable[Any]:
    """`batches` gives a whole batch for each key."""
    pinned = device.type == "cuda"
    return DataLoader(
        batches,
        None,
        sampler=keys,
        num_workers=workers,
        pin_memory=pinned,
        worker_init_fn=_start_worker,
    )


def image_cache_bytes(workers: int, processes: int = 1) -> int:
    """Forked workers share the parent's images; any others would each need a copy."""
    if workers and multiprocessing.get_start_method() != "fork":
        return 0
    return psutil.virtual_memory().available // (3 * processes)

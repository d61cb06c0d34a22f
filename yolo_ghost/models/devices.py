"""Choosing a torch device and its precision, and moving networks and tensors to it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import nn

from yolo_ghost.core.cuda import cuda_works
from yolo_ghost.core.errors import InputError


def choose_device(name: str | None) -> torch.device:
    if name is None or name == "auto":
        return torch.device("cuda" if cuda_works() else "cpu")
    try:
        device = torch.device(f"cuda:{name}" if name.isdigit() else name)
    except RuntimeError:
        raise InputError(f"device {name!r} is unknown; use cpu, cuda, cuda:N or mps") from None
    present = {
        "cpu": 1,
        "cuda": torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available(),
    }
    if (device.index or 0) >= present.get(device.type, 0):
        raise InputError(f"device {name!r} is not available on this machine")
    return device


def network_to_device(network: nn.Module, device: torch.device) -> None:
    """In channels_last, except on MPS, where batch norm's gradient would be wrong."""
    layout: Any = {} if device.type == "mps" else {"memory_format": torch.channels_last}
    network.to(device, **layout)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Non-blocking only on CUDA: other devices may free the source before they have read it."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def mixed_precision(device: torch.device) -> torch.dtype | None:
    """The reduced type that the hardware computes in natively, if it has one."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float16
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bf16 else None


def autocast(device: torch.device, precision: torch.dtype | None) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, precision, enabled=precision is not None)


@contextmanager
def enough_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(f"the GPU is out of memory; {advice}") from None

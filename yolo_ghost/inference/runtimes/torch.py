"""torch: half precision on CUDA, and the float32 reference on a CPU."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from yolo_ghost.core import limits
from yolo_ghost.core.concurrency import usable_cores
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.runtimes.base import Compute, unbatched
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.models.decode import decode
from yolo_ghost.models.devices import autocast, choose_device, network_to_device
from yolo_ghost.models.layers import fold_norms
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import load_network


def _strongest(*outputs: torch.Tensor, conf: float) -> tuple[torch.Tensor, ...]:
    """The candidates that `select` can pick, in their order, so that only those leave the device.

    Each image keeps as many as the batch's fullest one needs.
    """
    boxes, objectness, classes = outputs
    count = min(int((objectness >= conf).sum(1).max()), limits.CANDIDATES)
    rows = objectness.topk(count, sorted=False).indices.sort().values
    images = torch.arange(len(rows), device=rows.device)[:, None]
    return boxes[images, rows], objectness[images, rows], classes[images, rows]


@contextmanager
def _using_threads(count: int | None) -> Iterator[None]:
    """The caller's own torch code keeps its number of threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class TorchRuntime:
    name = "torch"

    def __init__(self, network: Network, half: bool = True, threads: int | None = None) -> None:
        """The network is in eval mode, on its device. `half` lets CUDA compute in fp16."""
        self.spec = network.spec
        self.network = network
        self.device = next(network.parameters()).device
        on_cuda = self.device.type == "cuda"
        self._autocast = torch.float16 if half and on_cuda else None
        self._threads = threads
        self.streams, self.batch = (min(threads or usable_cores(), 8), 16) if on_cuda else (1, 8)
        # cuDNN keeps its plans for each thread, so one thread drives the GPU.
        self._thread = ThreadPoolExecutor(1) if on_cuda else None

    @classmethod
    def load(cls, path: Path, compute: Compute) -> TorchRuntime:
        network, device = load_network(path), choose_device(compute.device)
        fold_norms(network)
        network_to_device(network, device)
        half = device.type == "cuda" and compute.precision == "auto"
        if half:
            for part in (network.backbone, network.neck, network.heads):
                part.half()
        return cls(network, half, compute.threads and compute.cores)

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        pixels = torch.from_numpy(np.stack(images))
        outputs = (
            self._thread.submit(self._run, pixels).result() if self._thread else self._run(pixels)
        )
        if conf is not None:
            outputs = _strongest(*outputs, conf=conf)
        return unbatched(*(output.cpu().numpy() for output in outputs))

    def _run(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with torch.no_grad(), _using_threads(self._threads):
            with autocast(self.device, self._autocast):
                heads = self.network(pixels.to(self.device))
            return decode(heads, self.spec)

"""torch: half precision on CUDA, and the float32 reference on a CPU."""

import threading
from pathlib import Path

import numpy as np
import torch

from yolo_ghost.concurrency import usable_cores
from yolo_ghost.devices import autocast, choose_device, lay_out
from yolo_ghost.media.pixels import Pixels
from yolo_ghost.models.decode import decode
from yolo_ghost.models.layers import fold_norms
from yolo_ghost.models.network import Network
from yolo_ghost.runtimes.base import unbatched
from yolo_ghost.structures import Candidates
from yolo_ghost.weights.file import load_network


class TorchRuntime:
    name = "torch"

    def __init__(self, network: Network) -> None:
        """The network is in eval mode, on its device."""
        self.spec = network.spec
        self.network = network
        self.device = next(network.parameters()).device
        on_cpu = self.device.type == "cpu"
        self.lanes, self.batch = (1, 8) if on_cpu else (min(usable_cores(), 8), 16)
        self._lock = threading.Lock()

    @classmethod
    def load(cls, path: Path, device_name: str | None) -> "TorchRuntime":
        network, device = load_network(path), choose_device(device_name)
        fold_norms(network)
        lay_out(network, device, kernels=False)
        if device.type == "cuda":
            for part in (network.backbone, network.neck, network.heads):
                part.half()
        return cls(network)

    def __call__(self, images: list[Pixels], side_by_side: bool = False) -> list[Candidates]:
        pixels = torch.from_numpy(np.stack(images))
        precision = torch.float16 if self.device.type == "cuda" else None
        with self._lock, torch.no_grad():
            with autocast(self.device, precision):
                heads = self.network(pixels.to(self.device))
            outputs = decode(heads, self.spec)
        return unbatched(*(output.cpu().numpy() for output in outputs))

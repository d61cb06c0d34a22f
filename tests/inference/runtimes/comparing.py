"""Seeded models, and the comparison of two runtimes on them."""

from pathlib import Path

import numpy as np
import pytest
import torch

from yolo_ghost.core.boxes import sizes
from yolo_ghost.core.spec import STRIDES, Architecture, ModelSpec
from yolo_ghost.inference.runtimes.choice import runtimes_for
from yolo_ghost.models.network import Network
from yolo_ghost.models.weights.file import write_weights
from yolo_ghost.models.weights.importers import CLASSIC

SPECS = {
    "lean": {},
    "classic": {
        "architecture": CLASSIC.model_copy(update={"width": 0.5, "neck_widths": (16, 32, 64)}),
        "decoding": "exponential",
    },
    "odd ghosts": {
        "architecture": Architecture(width=0.35, ghost_ratio=3, primary_kernel=3, cheap_kernel=5)
    },
    "g-ghostnet": {
        "architecture": Architecture(backbone="g-ghostnet", regnet="regnetx_002", neck="plain")
    },
}
HAS_NATIVE = "native" in runtimes_for(Path("a.safetensors"))
FASTEST = "native" if HAS_NATIVE else "openvino"
needs_native = pytest.mark.skipif(not HAS_NATIVE, reason="needs x86-64 Linux with AVX2")
# The most that a score may be off, or a corner as a share of its box's longer side.
FLOAT32, FLOAT16, INTEGERS = 1e-4, 0.01, 0.15


def seeded_model(name, path):
    """Random weights, with the norms' statistics settled so that every layer matters."""
    torch.manual_seed(0)
    network = Network(ModelSpec(names=list("abcdefg"), **SPECS[name]))
    with torch.no_grad():
        for _ in range(30):
            network(torch.rand(4, 96, 96, 3) * 255)
        for head in network.heads:
            head.conv.weight.normal_(std=0.05)
            head.conv.bias.normal_()
    write_weights(path, network.spec, network.state_dict())
    return path


def assert_same_candidates(runtime, reference, random, tolerance, shapes=((32, 32), (256, 160))):
    """Every candidate counts, and each box is measured by its own size."""
    for shape in shapes:
        image = random.integers(0, 256, (*shape, 3), np.uint8)
        (wanted,) = reference([image])
        sides = np.maximum(sizes(wanted.xyxy).max(1, keepdims=True), STRIDES[0])
        for side_by_side in (False, True):
            (got,) = runtime([image], side_by_side)
            for ours, theirs, scale in zip(got, wanted, (sides, 1, 1), strict=True):
                assert ours.shape == theirs.shape
                assert (np.abs(ours - theirs) / scale).max() < tolerance

"""The whole detector: pixels in, three raw head outputs out."""

import torch
from torch import Tensor, nn

from yolo_ghost.core.spec import STRIDES, Architecture, BackboneSpec, ModelSpec
from yolo_ghost.models.g_ghost import g_ghostnet
from yolo_ghost.models.ghostnet import ghostnet
from yolo_ghost.models.head import Head
from yolo_ghost.models.layers import Backbone
from yolo_ghost.models.neck import build_neck


def build_backbone(shape: Architecture) -> Backbone:
    return ghostnet(shape) if shape.backbone == "ghostnet" else g_ghostnet(shape)


class Normalise(nn.Module):
    """Batch x height x width x RGB pixels of 0 to 255, to the backbone's NCHW input."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(spec.mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(spec.std)[:, None, None], persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        normalised = (pixels.permute(0, 3, 1, 2) - self.mean).div_(self.std)
        # The layout of the input spreads through the network, and MPS needs the plain one.
        return normalised.contiguous() if self.mean.is_mps else normalised


class Network(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.normalise = Normalise(spec)
        self.backbone = build_backbone(spec.architecture)
        self.neck = build_neck(spec.architecture, self.backbone.channels[1:])
        self.heads = nn.ModuleList(
            Head(channels, len(spec.names), stride)
            for channels, stride in zip(self.neck.channels, STRIDES, strict=True)
        )

    def features(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """From a normalised input, the backbone's four stage outputs and the neck's three maps."""
        stages = self.backbone(x)
        return stages, self.neck(stages[1:])

    def forward(self, pixels: Tensor) -> list[Tensor]:
        _, maps = self.features(self.normalise(pixels))
        return [head(x) for head, x in zip(self.heads, maps, strict=True)]

"""The whole detector: pixels in, three raw head outputs out."""

import math

import torch
from torch import Tensor, nn

from yolo_ghost.models.g_ghost import g_ghostnet
from yolo_ghost.models.ghostnet import ghostnet
from yolo_ghost.models.layers import Backbone, ConvUnit
from yolo_ghost.models.neck import build_neck
from yolo_ghost.spec import (
    ANCHORS_PER_LEVEL,
    BOX_FIELDS,
    STRIDES,
    Architecture,
    BackboneSpec,
    ModelSpec,
)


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
        return (pixels.permute(0, 3, 1, 2) - self.mean).div_(self.std)


class Network(nn.Module):
    """Channel a(5 + C) + j of a head is field j of anchor a: x, y, w, h, objectness, classes."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.normalise = Normalise(spec)
        self.backbone = build_backbone(spec.architecture)
        self.neck = build_neck(spec.architecture, self.backbone.channels[1:])
        outputs = ANCHORS_PER_LEVEL * (BOX_FIELDS + len(spec.names))
        heads = [
            ConvUnit(width, outputs, activation=None, norm=False) for width in self.neck.channels
        ]
        for head, stride in zip(heads, STRIDES, strict=True):
            _start_from_priors(head, stride, len(spec.names))
        self.heads = nn.ModuleList(heads)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.neck(self.backbone(self.normalise(pixels))[1:])
        return [head(x) for head, x in zip(self.heads, maps, strict=True)]


def _start_from_priors(head: ConvUnit, stride: int, classes: int) -> None:
    """Anchor-shaped boxes, a few objects an image and even odds among the classes."""
    assert head.conv.bias is not None
    nn.init.normal_(head.conv.weight, std=0.01)
    bias = head.conv.bias.data.view(ANCHORS_PER_LEVEL, -1).zero_()
    bias[:, 4] = math.log(8 / (640 / stride) ** 2)
    bias[:, BOX_FIELDS:] = -math.log(max(classes - 1, 0.1))

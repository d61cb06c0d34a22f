"""The layers that every network here is made of.

The CPU kernels and the exporters know these classes, so a network built from them needs no
code of its own in either.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["relu", "relu6"] | None


class ConvUnit(nn.Module):
    """A same-size convolution, batch norm (or a bias) and an activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: Activation = "relu",
        norm: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=not norm
        )
        self.norm = nn.BatchNorm2d(outputs) if norm else None
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if (norm := self.norm) is not None:
            if x.numel() > x.shape[1]:
                x = norm(x)
            else:  # One value a channel has no batch statistics.
                x = functional.batch_norm(
                    x, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps
                )
        if self.activation is None:
            return x
        return functional.relu_(x) if self.activation == "relu" else functional.relu6(x, True)

    def affine(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that follow the convolution at inference."""
        if (norm := self.norm) is None:
            assert self.conv.bias is not None
            return torch.ones_like(self.conv.bias), self.conv.bias
        assert norm.running_var is not None and norm.running_mean is not None
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return scale, norm.bias - norm.running_mean * scale

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that does the work of both at inference."""
        scale, shift = self.affine()
        return (self.conv.weight * scale[:, None, None, None]).detach(), shift.detach()


def depthwise(
    channels: int, kernel: int, stride: int = 1, activation: Activation = "relu"
) -> ConvUnit:
    return ConvUnit(channels, channels, kernel, stride, channels, activation)


def fold_norms(network: nn.Module) -> None:
    """Merge every batch norm into its convolution, in place. For inference only."""
    for unit in network.modules():
        if isinstance(unit, ConvUnit):
            unit.conv.weight, unit.conv.bias = (nn.Parameter(part, False) for part in unit.folded())
            unit.norm = None


class GhostModule(nn.Module):
    """A few channels from a real convolution, and the rest as cheap depthwise maps of them."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        ratio: int = 2,
        primary_kernel: int = 1,
        cheap_kernel: int = 3,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        real = math.ceil(outputs / ratio)
        self.outputs = outputs
        self.primary = ConvUnit(inputs, real, primary_kernel, activation=activation)
        self.cheap = ConvUnit(real, real * (ratio - 1), cheap_kernel, 1, real, activation)

    def forward(self, x: Tensor) -> Tensor:
        real = self.primary(x)
        return torch.cat([real, self.cheap(real)], 1)[:, : self.outputs]


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.reduce = ConvUnit(channels, squeezed, norm=False)
        self.expand = ConvUnit(squeezed, channels, activation=None, norm=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * functional.hardsigmoid(self.expand(self.reduce(x.mean((2, 3), keepdim=True))))


class Upsample(nn.Module):
    """Nearest neighbour, to twice the size."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(x, scale_factor=2.0)


class Concatenate(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, 1)


class PyramidPool(nn.Module):
    """SPP: the maxima of 13, 9 and 5 pixel windows, then the input. Chained 5s give all three."""

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for _ in range(3):
            maps.insert(0, functional.max_pool2d(maps[0], 5, 1, 2))
        return torch.cat(maps, 1)


class Backbone(nn.Module):
    """A stem and four stages, which end at strides 4, 8, 16 and 32."""

    def __init__(self, stem: nn.Module, stages: list[nn.Module], channels: list[int]) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.ModuleList(stages)
        self.channels = channels

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        return [x := stage(x) for stage in self.stages]

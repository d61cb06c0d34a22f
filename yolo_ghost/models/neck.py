"""SPP + PANet in three shapes. Each takes and gives three maps, fine to coarse."""

import operator
from collections.abc import Callable, Sequence

from torch import Tensor, nn

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import Architecture
from yolo_ghost.models.layers import (
    Activation,
    Concatenate,
    ConvUnit,
    PyramidPool,
    Upsample,
    depthwise,
)


class Neck(nn.Module):
    """The wiring that all shapes share. Lists run fine to coarse."""

    def __init__(
        self,
        top: nn.Module,
        lateral: Sequence[nn.Module],
        up: Sequence[nn.Module],
        merge_up: Sequence[nn.Module],
        down: Sequence[nn.Module],
        merge_down: Sequence[nn.Module],
        towers: Sequence[nn.Module],
        channels: Sequence[int],
        concatenate: bool,
    ) -> None:
        super().__init__()
        self.top = top
        self.lateral = nn.ModuleList(lateral)
        self.up = nn.ModuleList(nn.Sequential(reduce, Upsample()) for reduce in up)
        self.merge_up = nn.ModuleList(merge_up)
        self.down = nn.ModuleList(down)
        self.merge_down = nn.ModuleList(merge_down)
        self.towers = nn.ModuleList(towers)
        self.channels = list(channels)
        self.join: Callable[[Tensor, Tensor], Tensor] = (
            Concatenate() if concatenate else operator.add
        )

    def forward(self, taps: list[Tensor]) -> list[Tensor]:
        maps = [taps[0], taps[1], self.top(taps[2])]
        for level in (1, 0):
            joined = self.join(self.lateral[level](maps[level]), self.up[level](maps[level + 1]))
            maps[level] = self.merge_up[level](joined)
        for level in (0, 1):
            joined = self.join(self.down[level](maps[level]), maps[level + 1])
            maps[level + 1] = self.merge_down[level](joined)
        return [tower(x) for tower, x in zip(self.towers, maps, strict=True)]


def build_neck(shape: Architecture, taps: Sequence[int]) -> Neck:
    if shape.neck == "classic":
        return _classic(taps, shape.neck_widths)
    return _slim(taps, shape.neck_widths, separable=shape.neck == "lean")


def _separable(
    inputs: int, outputs: int, kernel: int, stride: int, activation: Activation
) -> nn.Module:
    return nn.Sequential(
        depthwise(inputs, kernel, stride, activation),
        ConvUnit(inputs, outputs, activation=activation),
    )


def _slim(taps: Sequence[int], widths: Sequence[int], separable: bool) -> Neck:
    """One block at each join and head. Joins add, which costs half of what concatenating does."""

    def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        if separable:
            return _separable(inputs, outputs, 5, stride, "relu")
        return ConvUnit(inputs, outputs, 3, stride)

    pooled = widths[2] // 2
    top = ConvUnit(taps[2], pooled), PyramidPool(), ConvUnit(4 * pooled, widths[2])
    return Neck(
        top=nn.Sequential(*top),
        lateral=[ConvUnit(taps[level], widths[level]) for level in (0, 1)],
        up=[ConvUnit(widths[level + 1], widths[level]) for level in (0, 1)],
        merge_up=[block(width, width) for width in widths[:2]],
        down=[block(widths[level], widths[level + 1], 2) for level in (0, 1)],
        merge_down=[block(width, width) for width in widths[1:]],
        towers=[block(width, width) for width in widths],
        channels=widths,
        concatenate=False,
    )


def _classic(taps: Sequence[int], widths: Sequence[int]) -> Neck:
    """The neck of bubbliiiing/mobilenet-yolov4-pytorch, whose widths are 128, 256 and 512."""

    def point(inputs: int, outputs: int) -> nn.Module:
        return ConvUnit(inputs, outputs, activation="relu6")

    def doubling(width: int, stride: int = 1) -> nn.Module:
        return _separable(width, 2 * width, 3, stride, "relu6")

    def alternating(inputs: int, width: int, pairs: int) -> nn.Module:
        units = nn.Sequential(point(inputs, width))
        for _ in range(pairs):
            units.extend([doubling(width), point(2 * width, width)])
        return units

    if widths[1] != 2 * widths[0] or widths[2] != 2 * widths[1]:
        raise InputError(f"the classic neck's widths double at each level, unlike {list(widths)}")
    return Neck(
        top=nn.Sequential(
            alternating(taps[2], widths[2], 1),
            PyramidPool(),
            alternating(4 * widths[2], widths[2], 1),
        ),
        lateral=[point(taps[level], widths[level]) for level in (0, 1)],
        up=[point(widths[level + 1], widths[level]) for level in (0, 1)],
        merge_up=[alternating(2 * width, width, 2) for width in widths[:2]],
        down=[doubling(width, 2) for width in widths[:2]],
        merge_down=[alternating(2 * width, width, 2) for width in widths[1:]],
        towers=[doubling(width) for width in widths],
        channels=[2 * width for width in widths],
        concatenate=True,
    )

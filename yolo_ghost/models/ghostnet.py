"""GhostNet (Han et al., CVPR 2020), without its classifier."""

from functools import partial

from torch import Tensor, nn

from yolo_ghost.core.spec import Architecture
from yolo_ghost.models.layers import Backbone, ConvUnit, GhostModule, SqueezeExcite, depthwise

# For each bottleneck: kernel, hidden width, output width, squeeze-and-excite, stride.
STAGES = (
    ((3, 16, 16, False, 1), (3, 48, 24, False, 2), (3, 72, 24, False, 1)),
    ((5, 72, 40, True, 2), (5, 120, 40, True, 1)),
    (
        (3, 240, 80, False, 2),
        (3, 200, 80, False, 1),
        (3, 184, 80, False, 1),
        (3, 184, 80, False, 1),
        (3, 480, 112, True, 1),
        (3, 672, 112, True, 1),
    ),
    (
        (5, 672, 160, True, 2),
        (5, 960, 160, False, 1),
        (5, 960, 160, True, 1),
        (5, 960, 160, False, 1),
        (5, 960, 160, True, 1),
    ),
)


def rounded_width(request: float) -> int:
    nearest = max(4, int(request / 4 + 0.5) * 4)
    return nearest + 4 if nearest < 0.9 * request else nearest


class Bottleneck(nn.Module):
    def __init__(
        self,
        inputs: int,
        hidden: int,
        outputs: int,
        kernel: int,
        stride: int,
        excite: bool,
        shape: Architecture,
    ) -> None:
        super().__init__()
        ghost = partial(
            GhostModule,
            ratio=shape.ghost_ratio,
            primary_kernel=shape.primary_kernel,
            cheap_kernel=shape.cheap_kernel,
        )
        self.widen = ghost(inputs, hidden)
        self.shrink = depthwise(hidden, kernel, stride, None) if stride > 1 else nn.Identity()
        self.excite = SqueezeExcite(hidden, rounded_width(hidden / 4)) if excite else nn.Identity()
        self.narrow = ghost(hidden, outputs, activation=None)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1 or inputs != outputs:
            self.shortcut = nn.Sequential(
                depthwise(inputs, kernel, stride, None), ConvUnit(inputs, outputs, activation=None)
            )

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(self.excite(self.shrink(self.widen(x)))) + self.shortcut(x)


def ghostnet(shape: Architecture) -> Backbone:
    inputs = rounded_width(16 * shape.width)
    stem = ConvUnit(3, inputs, 3, 2)
    stages: list[nn.Module] = []
    channels = []
    for rows in STAGES:
        stage = nn.Sequential()
        for kernel, hidden, outputs, excite, stride in rows:
            widths = rounded_width(hidden * shape.width), rounded_width(outputs * shape.width)
            stage.append(Bottleneck(inputs, *widths, kernel, stride, excite, shape))
            inputs = widths[1]
        stages.append(stage)
        channels.append(inputs)
    return Backbone(stem, stages, channels)

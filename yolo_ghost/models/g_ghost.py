"""G-GhostNet on RegNetX (Han et al., IJCV 2022), without its classifier."""

import torch
from torch import Tensor, nn

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import Architecture, RegNet
from yolo_ghost.models.layers import Backbone, ConvUnit

STEM_WIDTH = 32
# Blocks a stage, widths a stage, group width.
SIZES: dict[RegNet, tuple[tuple[int, ...], tuple[int, ...], int]] = {
    "regnetx_002": ((1, 1, 4, 7), (24, 56, 152, 368), 8),
    "regnetx_004": ((1, 2, 7, 12), (32, 64, 160, 384), 16),
    "regnetx_006": ((1, 3, 5, 7), (48, 96, 240, 528), 24),
    "regnetx_008": ((1, 3, 7, 5), (64, 128, 288, 672), 16),
    "regnetx_016": ((2, 4, 10, 2), (72, 168, 408, 912), 24),
    "regnetx_032": ((2, 6, 15, 2), (96, 192, 432, 1008), 48),
    "regnetx_040": ((2, 5, 14, 2), (80, 240, 560, 1360), 40),
    "regnetx_080": ((2, 5, 15, 1), (80, 240, 720, 1920), 120),
    "regnetx_160": ((2, 6, 13, 1), (256, 512, 896, 2048), 128),
}


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, group_width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            ConvUnit(inputs, width),
            ConvUnit(width, width, 3, stride, width // min(width, group_width)),
            ConvUnit(width, width, activation=None),
        )
        reshapes = stride > 1 or inputs != width
        self.shortcut = (
            ConvUnit(inputs, width, 1, stride, activation=None) if reshapes else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


class GhostStage(nn.Module):
    """Thin middle blocks, beside a cheap linear map that supplies the other channels."""

    def __init__(
        self, inputs: int, width: int, blocks: int, group_width: int, shape: Architecture
    ) -> None:
        super().__init__()
        thin_group = int(0.75 * group_width)
        self.thin_width = int(width * (1 - shape.stage_ghost_share) / thin_group) * thin_group
        if self.thin_width == 0:
            raise InputError(
                f"stage_ghost_share {shape.stage_ghost_share} leaves {shape.regnet} no thin "
                "channels; lower it"
            )
        ghost_width = width - self.thin_width
        self.first = Block(inputs, width, 2, group_width)
        self.thin = nn.ModuleList(
            Block(self.thin_width, self.thin_width, 1, thin_group) for _ in range(blocks - 2)
        )
        self.cheap = ConvUnit(ghost_width, ghost_width, shape.stage_cheap_kernel, activation=None)
        self.mix = None
        if shape.stage_mix:
            self.mix = nn.Sequential(
                ConvUnit(width + self.thin_width * (blocks - 2), ghost_width),
                ConvUnit(ghost_width, ghost_width, activation=None),
            )
        self.last = Block(width, width, 1, group_width)

    def forward(self, x: Tensor) -> Tensor:
        full = self.first(x)
        thin = full[:, : self.thin_width]
        maps = [full] + [thin := block(thin) for block in self.thin]
        ghost = self.cheap(full[:, self.thin_width :])
        if self.mix is not None:
            ghost = ghost + self.mix(torch.cat([m.mean((2, 3), keepdim=True) for m in maps], 1))
        return self.last(torch.cat([thin, torch.relu(ghost)], 1))


def g_ghostnet(shape: Architecture) -> Backbone:
    depths, widths, group_width = SIZES[shape.regnet]
    stages: list[nn.Module] = []
    for inputs, width, blocks in zip((STEM_WIDTH, *widths), widths, depths, strict=False):
        if blocks > 2:
            stages.append(GhostStage(inputs, width, blocks, group_width, shape))
        else:
            rest = (Block(width, width, 1, group_width) for _ in range(blocks - 1))
            stages.append(nn.Sequential(Block(inputs, width, 2, group_width), *rest))
    backbone = Backbone(ConvUnit(3, STEM_WIDTH, 3, 2), stages, list(widths))
    for module in backbone.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return backbone

"""The layers again, with only their forward passes replaced by the kernels."""

import numba
import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_ghost.models.ghostnet import Bottleneck
from yolo_ghost.models.head import Head
from yolo_ghost.models.layers import (
    Concatenate,
    ConvUnit,
    GhostModule,
    PyramidPool,
    SqueezeExcite,
    Upsample,
)
from yolo_ghost.models.network import Normalise
from yolo_ghost.training.kernels.functions import (
    Excite,
    Pointwise,
    channelwise,
    memory_order,
    nchw_order,
    normalised,
)

COLOURS = 3


def _is_depthwise(unit: ConvUnit) -> bool:
    return unit.conv.groups == unit.conv.in_channels == unit.conv.out_channels


def _windows(x: Tensor, size: int, stride: int) -> Tensor:
    """im2col: each value of a window becomes a channel."""
    padded = functional.pad(memory_order(x), (0, 0, *[size // 2] * 4))
    windows = padded.unfold(1, size, stride).unfold(2, size, stride)
    return nchw_order(windows.permute(0, 4, 5, 1, 2, 3).flatten(0, 2))


def _convolve(unit: ConvUnit, x: Tensor) -> Tensor:
    conv = unit.conv
    if conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1:
        return Pointwise.apply(x, conv.weight)
    if conv.in_channels == COLOURS and conv.groups == 1:
        return Pointwise.apply(_windows(x, conv.kernel_size[0], conv.stride[0]), conv.weight)
    return functional.conv2d(x, conv.weight, None, conv.stride, conv.padding, 1, conv.groups)


class FastConvUnit(ConvUnit):
    def forward(self, x: Tensor) -> Tensor:
        if _is_depthwise(self):
            return channelwise(x, None, self)
        return channelwise(_convolve(self, x), self, None)


class FastHead(FastConvUnit, Head):
    def _project(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return Pointwise.apply(x, weight.contiguous()) + bias[:, None, None]

    def _features_at(self, x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        # Indexed in this order, the gradient has the kernels' layout too.
        return memory_order(x)[:, rows, columns, images].movedim(0, -1)


class FastNormalise(Normalise):
    def forward(self, pixels: Tensor) -> Tensor:
        return normalised(pixels, self.mean, self.std)


class FastBottleneck(Bottleneck):
    def forward(self, x: Tensor) -> Tensor:
        # No kernel keeps its output for the backward pass, so that can be added to.
        return self.narrow(self.excite(self.shrink(self.widen(x)))).add_(self.shortcut(x))


class FastGhostModule(GhostModule):
    def forward(self, x: Tensor) -> Tensor:
        if not _is_depthwise(self.cheap) or self.outputs % 2:
            return super().forward(x)
        return channelwise(_convolve(self.primary, x), self.primary, self.cheap)


class FastSqueezeExcite(SqueezeExcite):
    def forward(self, x: Tensor) -> Tensor:
        return Excite.apply(x, self._gate, *(p for p in self.parameters() if p.requires_grad))

    def _gate(self, means: Tensor) -> Tensor:
        reduce, expand = self.reduce.conv, self.expand.conv
        hidden = functional.linear(means, reduce.weight.flatten(1), reduce.bias).relu()
        return functional.hardsigmoid(
            functional.linear(hidden, expand.weight.flatten(1), expand.bias)
        )


class FastUpsample(Upsample):
    def forward(self, x: Tensor) -> Tensor:
        # The gradient of `expand` is several times slower than that of `stack`.
        wide = torch.stack([memory_order(x)] * 2, 3).flatten(2, 3)
        return nchw_order(torch.stack([wide] * 2, 2).flatten(1, 2))


class FastConcatenate(Concatenate):
    def forward(self, *maps: Tensor) -> Tensor:
        return nchw_order(torch.cat([memory_order(x) for x in maps]))


class FastPyramidPool(PyramidPool):
    def forward(self, x: Tensor) -> Tensor:
        # torch vectorises pooling across channels that lie innermost, as the images do here.
        maps = [x.transpose(0, 1)]
        for _ in range(3):
            maps.insert(0, functional.max_pool2d(maps[0], 5, 1, 2))
        return torch.cat(maps).transpose(0, 1)


FAST_LAYERS: dict[type, type] = {
    ConvUnit: FastConvUnit,
    Head: FastHead,
    Bottleneck: FastBottleneck,
    Normalise: FastNormalise,
    GhostModule: FastGhostModule,
    SqueezeExcite: FastSqueezeExcite,
    Upsample: FastUpsample,
    Concatenate: FastConcatenate,
    PyramidPool: FastPyramidPool,
}


def use_kernels(network: nn.Module) -> None:
    """Switch a float32 network on the CPU to the kernels. Its parameters and keys stay."""
    # Numba shares torch's OpenMP pool, and starting it would reset the number of threads.
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)
    for module in network.modules():
        module.__class__ = FAST_LAYERS.get(type(module), type(module))

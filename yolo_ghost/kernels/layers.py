"""The layers again, with only their forward passes replaced by the kernels."""

import numba
import torch
from torch import Tensor, nn
from torch.nn import functional

from yolo_ghost.kernels.functions import Excite, Pointwise, channelwise
from yolo_ghost.models.layers import (
    Concatenate,
    ConvUnit,
    GhostModule,
    PyramidPool,
    SqueezeExcite,
    Upsample,
)


def _is_depthwise(unit: ConvUnit) -> bool:
    return unit.conv.groups == unit.conv.in_channels == unit.conv.out_channels


def _convolve(unit: ConvUnit, x: Tensor) -> Tensor:
    conv = unit.conv
    if conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1:
        return Pointwise.apply(x, conv.weight)
    return functional.conv2d(x, conv.weight, None, conv.stride, conv.padding, 1, conv.groups)


class FastConvUnit(ConvUnit):
    def forward(self, x: Tensor) -> Tensor:
        if _is_depthwise(self):
            return channelwise(x, None, self)
        return channelwise(_convolve(self, x), self, None)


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
        return super().forward(x.transpose(0, 1)).transpose(0, 1)


class FastConcatenate(Concatenate):
    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat([x.transpose(0, 1) for x in maps]).transpose(0, 1)


class FastPyramidPool(PyramidPool):
    def forward(self, x: Tensor) -> Tensor:
        # torch vectorises pooling only across channels.
        return super().forward(x.contiguous(memory_format=torch.channels_last))


FAST_LAYERS: dict[type, type] = {
    ConvUnit: FastConvUnit,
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

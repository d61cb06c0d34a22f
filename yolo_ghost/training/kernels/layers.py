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
    memory_order,
    nchw_order,
    normalised,
    run_units,
    windows,
)
from yolo_ghost.training.kernels.simd import LANES

COLOURS = 3


def _is_depthwise(unit: ConvUnit) -> bool:
    return unit.conv.groups == unit.conv.in_channels == unit.conv.out_channels


def _pointwise_form(unit: ConvUnit, x: Tensor) -> tuple[Tensor, Tensor | None]:
    """The input and weight of an equal 1x1 convolution, or else the result and None."""
    conv = unit.conv
    if conv.kernel_size == conv.stride == (1, 1) and conv.groups == 1:
        return x, conv.weight
    if conv.in_channels == COLOURS and conv.groups == 1 and not x.requires_grad:
        return windows(x, conv.kernel_size[0], conv.stride[0]), conv.weight
    return functional.conv2d(x, conv.weight, None, conv.stride, conv.padding, 1, conv.groups), None


class FastConvUnit(ConvUnit):
    def forward(self, x: Tensor) -> Tensor:
        if _is_depthwise(self):
            return run_units(x, [self], None, self.conv.weight)
        x, mixing = _pointwise_form(self, x)
        return run_units(x, [self], mixing, None)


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
        cheap, primary = self.cheap, self.primary
        usual = _is_depthwise(cheap) and cheap.conv.kernel_size == (3, 3) and self.outputs % 2 == 0
        if not usual or len(x) * x.shape[3] % LANES:
            halves = [real := primary(x), cheap(real)]
            return nchw_order(torch.cat([memory_order(half) for half in halves])[: self.outputs])
        x, mixing = _pointwise_form(primary, x)
        return run_units(x, [primary, cheap], mixing, cheap.conv.weight)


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

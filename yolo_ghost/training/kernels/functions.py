"""The kernels as torch operations with gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_ghost.models.layers import ConvUnit
from yolo_ghost.training.kernels import channel, gates, ghost, inputs, norm, pointwise
from yolo_ghost.training.kernels.depthwise import geometry
from yolo_ghost.training.kernels.simd import LINE

BOUNDS = {
    None: (-norm.UNBOUNDED, norm.UNBOUNDED),
    "relu": (np.float32(0), norm.UNBOUNDED),
    "relu6": (np.float32(0), np.float32(6)),
}
NO_TAPS = np.empty((0, 1), np.float32)


def memory_order(x: Tensor) -> Tensor:
    """A view of an NCHW tensor with its axes in the order in which the kernels store them."""
    return x.permute(1, 2, 3, 0)


def nchw_order(x: Tensor) -> Tensor:
    return x.permute(3, 0, 1, 2)


def _values(x: Tensor) -> Any:
    return x.numpy(force=True)


def _rows(x: Tensor) -> Any:
    """A row for each channel. It copies only a tensor that is not yet in the kernels' layout."""
    stored = _values(x).transpose(1, 2, 3, 0)
    if not stored.flags.c_contiguous:
        stored = _values(memory_order(x).contiguous())
    return stored.reshape(len(stored), -1)


def _empty(channels: int, count: int) -> Any:
    """Rows that start on a cache line. Unlike torch, NumPy asks the system for huge pages."""
    room = np.empty(channels * count + LINE, np.float32)
    return room[-room.ctypes.data // 4 % LINE :][: channels * count].reshape(channels, count)


def _maps(rows: Any, shape: Sequence[int]) -> Tensor:
    """The rows as maps of that NCHW shape, whatever their number."""
    images, _, height, width = shape
    return torch.from_numpy(rows.reshape(-1, height, width, images).transpose(3, 0, 1, 2))


def normalised(pixels: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    images, height, width, colours = pixels.shape
    out = _empty(colours, height * width * images)
    stored = out.reshape(colours, height, width, images)
    inputs.normalise(pixels.contiguous().numpy(), mean.numpy().ravel(), std.numpy().ravel(), stored)
    return _maps(out, (images, colours, height, width))


def windows(x: Tensor, size: int, stride: int) -> Tensor:
    """Each value of a window becomes a channel. There is no gradient."""
    images, colours, height, width = x.shape
    rows, columns = -(-height // stride), -(-width // stride)
    out = _empty(colours * size * size, rows * columns * images)
    stored = _rows(x).reshape(colours, height, width, images)
    inputs.windows(stored, size, stride, out.reshape(colours, -1, rows, columns, images))
    return _maps(out, (images, colours, rows, columns))


def _multiply(matrix: Any, rows: Any) -> Any:
    out = _empty(len(matrix), rows.shape[1])
    pointwise.multiply(np.ascontiguousarray(matrix), rows, out, torch.get_num_threads())
    return out


def _pointwise_gradients(rows: Any, weight: Any, upstream: Any, needs_dx: bool) -> tuple[Any, Any]:
    dweight = np.ascontiguousarray(pointwise.correlation(upstream, rows, torch.get_num_threads()))
    dx = _multiply(weight.reshape(len(weight), -1).T, upstream) if needs_dx else None
    return dx, dweight.reshape(weight.shape)


class Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        rows, context.weight = _rows(x), _values(weight)
        context.save_for_backward(torch.from_numpy(rows))
        return _maps(_multiply(context.weight.reshape(-1, len(rows)), rows), x.shape)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor]:
        rows, needs_dx = context.saved_tensors[0].numpy(), context.needs_input_grad[0]
        dx, dweight = _pointwise_gradients(rows, context.weight, _rows(upstream), needs_dx)
        return _maps(dx, upstream.shape) if needs_dx else None, torch.from_numpy(dweight)


def _step(unit: ConvUnit, gain: Any, bias: Tensor, count: int) -> norm.NormAct:
    states = np.empty((len(bias), norm.STATE_SIZE))
    states[:, norm.BIAS] = _values(bias)
    layer: Any = unit.norm
    if layer is None:
        states[:, [norm.GAIN, norm.MEAN, norm.VARIANCE]] = 1, 0, 1
        return norm.NormAct(states, 0.0, *BOUNDS[unit.activation], False)
    states[:, norm.GAIN] = _values(gain)
    if not (measured := layer.training and count > 1):
        states[:, norm.MEAN] = layer.running_mean.numpy()
        states[:, norm.VARIANCE] = layer.running_var.numpy()
    return norm.NormAct(states, layer.eps, *BOUNDS[unit.activation], measured)


def _track_statistics(layer: Any, states: Any, count: int) -> None:
    mean, variance = layer.running_mean.numpy(), layer.running_var.numpy()
    mean += layer.momentum * (states[:, norm.MEAN] - mean)
    variance += layer.momentum * (states[:, norm.VARIANCE] * (count / (count - 1)) - variance)


class _Units(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, units: Sequence[ConvUnit], mixing: Any, spatial: Any, *affine: Any
    ) -> Tensor:
        images, _, height, width = x.shape
        size, stride = (1, 1) if spatial is None else (spatial.shape[2], units[-1].conv.stride[0])
        shape = geometry(size, stride, images, height, width)
        count = shape.out_height * shape.out_row
        rows = z = _rows(x)
        if mixing is not None:
            mixing = _values(mixing)
            z = _multiply(mixing.reshape(len(mixing), -1), rows)
        taps = NO_TAPS if spatial is None else _values(spatial).reshape(len(z), -1)
        pairs = zip(units, affine[::2], affine[1::2], strict=True)
        steps = [_step(unit, gain, bias, count) for unit, gain, bias in pairs]
        kernels: Any = ghost if len(units) == 2 else channel
        settings = *map(tuple, steps), taps, tuple(shape)
        out = _empty(len(units) * len(z), count)
        kernels.forward(z, *settings, out, torch.get_num_threads())
        for unit, step in zip(units, steps, strict=True):
            if step.batch_statistics:
                _track_statistics(unit.norm, step.states, count)
        context.save_for_backward(torch.from_numpy(rows), torch.from_numpy(z))
        context.rest = x.shape, kernels, settings, steps, mixing, taps, size
        return _maps(out, (images, -1, shape.out_height, shape.out_row // images))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        input_shape, kernels, settings, steps, mixing, taps, size = context.rest
        (rows, z), needed = (
            (saved.numpy() for saved in context.saved_tensors),
            context.needs_input_grad,
        )
        for step in steps:
            step.states[:, norm.GAIN_GRADIENT :] = 0
        dx, dtaps, dmixing = _empty(*z.shape), np.empty_like(taps), None
        kernels.backward(z, *settings, _rows(upstream), dx, dtaps, torch.get_num_threads())
        if mixing is not None:
            dx, dmixing = _pointwise_gradients(rows, mixing, dx, needed[0])
        arrays = [dmixing, dtaps.reshape(-1, 1, size, size)]
        for step in steps:
            arrays += list(step.states[:, norm.GAIN_GRADIENT :].T.astype(np.float32, "C"))
        wanted = zip(arrays, needed[2:], strict=True)
        gradients = (torch.from_numpy(array) if wants else None for array, wants in wanted)
        return _maps(dx, input_shape) if needed[0] else None, None, *gradients


def run_units(
    x: Tensor, units: Sequence[ConvUnit], mixing: Tensor | None, spatial: Tensor | None
) -> Tensor:
    """One unit, or the two of a Ghost module, as a single operation.

    `mixing` is the weight of a 1x1 convolution and `spatial` that of a depthwise one. With
    neither, x is the result of the unit's convolution.
    """
    affine: list[Tensor | None] = []
    for unit in units:
        layer = unit.norm
        affine += (None, unit.conv.bias) if layer is None else (layer.weight, layer.bias)
    return _Units.apply(x, units, mixing, spatial, *affine)


def _planes(x: Tensor) -> Any:
    return _rows(x).reshape(*x.shape[1:3], -1)


def _by_image(sums: Any, images: int) -> Tensor:
    """Add up a row of sums for each channel, into image x channel."""
    return torch.from_numpy(sums).view(len(sums), -1, images).sum(1).T


def _scale(x: Tensor, factors: Any, terms: Any) -> Tensor:
    """x * factors + terms, where both are image x channel."""
    planes = _planes(x)
    out = _empty(len(planes), planes[0].size).reshape(planes.shape)
    rows = (np.tile(values.T.copy(), x.shape[3]) for values in (factors, terms))
    gates.scale_rows(planes, *rows, out)
    return _maps(out, x.shape)


class Excite(torch.autograd.Function):
    """x times a gate made from its means. Both gradients of x are written in one pass."""

    @staticmethod
    def forward(context: Any, x: Tensor, gating: Any, *parameters: Tensor) -> Tensor:
        images, channels, height, width = x.shape
        sums = np.zeros((channels, width * images), np.float32)
        gates.add_rows(_planes(x), sums)
        means = (_by_image(sums, images) / (height * width)).requires_grad_()
        with torch.enable_grad():
            gate = gating(means)
        context.save_for_backward(x)
        context.rest = means, gate, parameters
        return _scale(x, _values(gate), np.zeros(gate.shape, np.float32))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (means, gate, parameters) = context.saved_tensors, context.rest
        images, channels, height, width = x.shape
        sums = np.zeros((channels, width * images), np.float32)
        gates.add_row_products(_planes(x), _planes(upstream), sums)
        dgate = _by_image(sums, images)
        dmeans, *dparameters = torch.autograd.grad(gate, (means, *parameters), dgate)
        dx = _scale(upstream, _values(gate), _values(dmeans) / (height * width))
        return dx, None, *dparameters

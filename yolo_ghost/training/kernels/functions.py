"""The kernels as torch operations with gradients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_ghost.models.layers import ConvUnit
from yolo_ghost.training.kernels import channel, gates, inputs, norm, pointwise
from yolo_ghost.training.kernels.depthwise import geometry
from yolo_ghost.training.kernels.simd import LINE

BOUNDS = {
    None: (-norm.UNBOUNDED, norm.UNBOUNDED),
    "relu": (np.float32(0), norm.UNBOUNDED),
    "relu6": (np.float32(0), np.float32(6)),
}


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
    inputs.normalise(
        _values(pixels.contiguous()), _values(mean).ravel(), _values(std).ravel(), stored
    )
    return _maps(out, (images, colours, height, width))


def _multiply(matrix: Any, rows: Any, like: Tensor) -> Tensor:
    out = _empty(len(matrix), rows.shape[1])
    pointwise.multiply(np.ascontiguousarray(matrix), rows, out, torch.get_num_threads())
    return _maps(out, like.shape)


class Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        rows, context.weight = _rows(x), _values(weight)
        context.save_for_backward(torch.from_numpy(rows))
        return _multiply(context.weight.reshape(-1, len(rows)), rows, x)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor]:
        rows, gradient, weight = context.saved_tensors[0].numpy(), _rows(upstream), context.weight
        dweight = np.ascontiguousarray(
            pointwise.correlation(gradient, rows, torch.get_num_threads())
        )
        dx = None
        if context.needs_input_grad[0]:
            dx = _multiply(weight.reshape(len(weight), -1).T, gradient, upstream)
        return dx, torch.from_numpy(dweight.reshape(weight.shape))


def _step(unit: ConvUnit | None, count: int) -> channel.NormAct:
    if unit is None:
        return channel.NormAct(
            np.empty((0, norm.STATE_SIZE), np.float32), 0.0, *BOUNDS[None], False
        )
    states = np.empty((unit.conv.out_channels, norm.STATE_SIZE), np.float32)
    if (layer := unit.norm) is None:
        states[:, : norm.VARIANCE + 1] = 1, 0, 0, 1
        states[:, norm.BIAS] = _values(_affine_parameters(unit)[1])
        return channel.NormAct(states, 0.0, *BOUNDS[unit.activation], False)
    sources: Any = layer.weight, layer.bias, layer.running_mean, layer.running_var
    for column, source in enumerate(sources):
        states[:, column] = _values(source)
    return channel.NormAct(
        states, layer.eps, *BOUNDS[unit.activation], layer.training and count > 1
    )


def _affine_parameters(unit: ConvUnit | None) -> tuple[Any, Any]:
    if unit is None:
        return None, None
    return (None, unit.conv.bias) if unit.norm is None else (unit.norm.weight, unit.norm.bias)


def _track_statistics(unit: ConvUnit | None, step: channel.NormAct, count: int) -> None:
    if unit is not None and step.batch_statistics:
        layer: Any = unit.norm
        mean, variance = layer.running_mean.numpy(), layer.running_var.numpy()
        mean += layer.momentum * (step.states[:, norm.MEAN] - mean)
        variance += layer.momentum * (
            step.states[:, norm.VARIANCE] * (count / (count - 1)) - variance
        )


class _Channelwise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        lead: ConvUnit | None,
        tail: ConvUnit | None,
        weight: Tensor | None,
        *affine: Tensor | None,
    ) -> Tensor:
        images, channels, height, width = x.shape
        size, stride = (tail.conv.kernel_size[0], tail.conv.stride[0]) if tail else (1, 1)
        shape = tuple(geometry(size, stride, images, height, width))
        out_shape = images, channels, -(-height // stride), -(-width // stride)
        count = math.prod(out_shape) // channels
        out = _empty(channels * (2 if lead and tail else 1), count)
        rows, steps = _rows(x), (_step(lead, count), _step(tail, count))
        taps = (
            np.empty((0, 1), np.float32)
            if weight is None
            else _values(weight).reshape(channels, -1)
        )
        channel.forward(
            rows, tuple(steps[0]), taps, tuple(steps[1]), shape, out, torch.get_num_threads()
        )
        _track_statistics(lead, steps[0], count)
        _track_statistics(tail, steps[1], count)
        context.save_for_backward(torch.from_numpy(rows))
        context.rest = x.shape, steps, taps, shape, size
        return _maps(out, out_shape)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        input_shape, (lead, tail), taps, shape, size = context.rest
        rows = context.saved_tensors[0].numpy()
        dx, dtaps = _empty(*rows.shape), np.empty_like(taps)
        steps, threads = (tuple(lead), taps, tuple(tail)), torch.get_num_threads()
        channel.backward(rows, *steps, shape, _rows(upstream), dx, dtaps, threads)
        columns = norm.GAIN_GRADIENT, norm.BIAS_GRADIENT
        arrays = [dtaps.reshape(-1, 1, size, size)]
        arrays += [step.states[:, column].copy() for step in (lead, tail) for column in columns]
        wanted = zip(arrays, context.needs_input_grad[3:], strict=True)
        gradients = (torch.from_numpy(array) if needed else None for array, needed in wanted)
        return _maps(dx, input_shape), None, None, *gradients


def channelwise(x: Tensor, lead: ConvUnit | None, tail: ConvUnit | None) -> Tensor:
    """Finish `lead`, whose convolution gave x, and run the depthwise unit `tail` on that."""
    weight = tail.conv.weight if tail else None
    return _Channelwise.apply(
        x, lead, tail, weight, *_affine_parameters(lead), *_affine_parameters(tail)
    )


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
        return (
            _scale(upstream, _values(gate), _values(dmeans) / (height * width)),
            None,
            *dparameters,
        )

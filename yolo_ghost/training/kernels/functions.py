"""The kernels as torch operations with gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from yolo_ghost.models.layers import ConvUnit
from yolo_ghost.training.kernels import channel, gates, norm, pointwise
from yolo_ghost.training.kernels.depthwise import geometry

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


def _rows(x: Tensor) -> Any:
    """A row for each channel. It copies only a tensor that is not yet in the kernels' layout."""
    stored = x.detach().numpy().transpose(1, 2, 3, 0)
    if not stored.flags.c_contiguous:
        stored = memory_order(x.detach()).contiguous().numpy()
    return stored.reshape(len(stored), -1)


def _empty(images: int, channels: int, height: int, width: int) -> Tensor:
    strides = 1, height * width * images, width * images, images
    return torch.empty_strided((images, channels, height, width), strides)


def _multiply(matrix: Any, rows: Any, like: Tensor) -> Tensor:
    out = _empty(like.shape[0], len(matrix), *like.shape[2:])
    pointwise.multiply(np.ascontiguousarray(matrix), rows, _rows(out), torch.get_num_threads())
    return out


class Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        rows = _rows(x)
        context.save_for_backward(torch.from_numpy(rows), weight)
        return _multiply(weight.detach().flatten(1).numpy(), rows, x)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor]:
        inputs, weight = (saved.detach().numpy() for saved in context.saved_tensors)
        gradient = _rows(upstream)
        widens = len(gradient) >= len(inputs)
        left, right = (gradient, inputs) if widens else (inputs, gradient)
        shares = np.zeros((torch.get_num_threads(), len(left), len(right)), np.float32)
        pointwise.correlate(left, right, shares)
        dweight = np.ascontiguousarray(shares.sum(0) if widens else shares.sum(0).T)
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
        states[:, norm.BIAS] = _affine_parameters(unit)[1].detach().numpy()
        return channel.NormAct(states, 0.0, *BOUNDS[unit.activation], False)
    sources: Any = layer.weight, layer.bias, layer.running_mean, layer.running_var
    for column, source in enumerate(sources):
        states[:, column] = source.detach().numpy()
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
        out_channels = channels * (2 if lead and tail else 1)
        out = _empty(images, out_channels, -(-height // stride), -(-width // stride))
        count = out.numel() // out.shape[1]
        rows, steps = _rows(x), (_step(lead, count), _step(tail, count))
        taps = (
            np.empty((0, 1), np.float32) if weight is None else weight.detach().flatten(1).numpy()
        )
        channel.forward(
            rows, tuple(steps[0]), taps, tuple(steps[1]), shape, _rows(out), torch.get_num_threads()
        )
        _track_statistics(lead, steps[0], count)
        _track_statistics(tail, steps[1], count)
        context.save_for_backward(torch.from_numpy(rows))
        context.rest = x.shape, steps, taps, shape, size
        return out

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        input_shape, (lead, tail), taps, shape, size = context.rest
        rows = context.saved_tensors[0].numpy()
        dx, dtaps = _empty(*input_shape), np.empty_like(taps)
        steps, threads = (tuple(lead), taps, tuple(tail)), torch.get_num_threads()
        channel.backward(rows, *steps, shape, _rows(upstream), _rows(dx), dtaps, threads)
        columns = norm.GAIN_GRADIENT, norm.BIAS_GRADIENT
        arrays = [dtaps.reshape(-1, 1, size, size)]
        arrays += [step.states[:, column].copy() for step in (lead, tail) for column in columns]
        wanted = zip(arrays, context.needs_input_grad[3:], strict=True)
        gradients = (torch.from_numpy(array) if needed else None for array, needed in wanted)
        return dx, None, None, *gradients


def channelwise(x: Tensor, lead: ConvUnit | None, tail: ConvUnit | None) -> Tensor:
    """Finish `lead`, whose convolution gave x, and run the depthwise unit `tail` on that."""
    weight = tail.conv.weight if tail else None
    return _Channelwise.apply(
        x, lead, tail, weight, *_affine_parameters(lead), *_affine_parameters(tail)
    )


def _planes(x: Tensor) -> Any:
    return _rows(x).reshape(*x.shape[1:3], -1)


def _by_image(sums: Tensor, images: int) -> Tensor:
    """Add up a row of sums for each channel, into image x channel."""
    return sums.view(len(sums), -1, images).sum(1).T


def _scale(x: Tensor, factors: Tensor, terms: Tensor) -> Tensor:
    """x * factors + terms, where both have a value for each image and channel."""
    out, width = _empty(*x.shape), x.shape[3]
    rows = (values.detach().T.repeat(1, width).numpy() for values in (factors, terms))
    gates.scale_rows(_planes(x), *rows, _planes(out))
    return out


class Excite(torch.autograd.Function):
    """x times a gate made from its means. Both gradients of x are written in one pass."""

    @staticmethod
    def forward(context: Any, x: Tensor, gating: Any, *parameters: Tensor) -> Tensor:
        images, channels, height, width = x.shape
        sums = torch.zeros(channels, width * images)
        gates.add_rows(_planes(x), sums.numpy())
        means = (_by_image(sums, images) / (height * width)).requires_grad_()
        with torch.enable_grad():
            gate = gating(means)
        context.save_for_backward(x)
        context.rest = means, gate, parameters
        return _scale(x, gate, torch.zeros_like(gate))

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (means, gate, parameters) = context.saved_tensors, context.rest
        images, channels, height, width = x.shape
        sums = torch.zeros(channels, width * images)
        gates.add_row_products(_planes(x), _planes(upstream), sums.numpy())
        dgate = _by_image(sums, images)
        dmeans, *dparameters = torch.autograd.grad(gate, (means, *parameters), dgate)
        return _scale(upstream, gate, dmeans / (height * width)), None, *dparameters

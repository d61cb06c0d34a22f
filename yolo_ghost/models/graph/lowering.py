"""The network as a builder's operations, with the exact rewrites that all formats share.

Batch norm is folded into the convolutions. A concatenation is put off, and its parts kept
apart, until something needs it whole. Each part is padded with zero channels to a multiple of the
CPU's vector, so that runtimes skip their slow edge loops.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn
from torch.nn import functional

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import CHANNEL_GRAIN
from yolo_ghost.models.graph.builder import Builder
from yolo_ghost.models.graph.decoding import lower_heads
from yolo_ghost.models.layers import ConvUnit, SqueezeExcite, Upsample
from yolo_ghost.models.network import Network


class Part(NamedTuple):
    """A tensor of `width` channels. Those listed in `live` hold values; the rest are padding."""

    name: str
    width: int
    live: tuple[int, ...]


Feature = tuple[Part, ...]


def _padded(channels: int) -> int:
    return -(-channels // CHANNEL_GRAIN) * CHANNEL_GRAIN


def _plain(channels: int, width: int) -> Part:
    return Part("", width, tuple(range(channels)))


def _folded(unit: ConvUnit) -> tuple[Floats, Floats]:
    weight, bias = unit.folded()
    return weight.cpu().numpy(), bias.cpu().numpy()


def _spread(values: Floats, part: Part, axis: int) -> Floats:
    """Values for the live channels, with zeros for the others."""
    spread = np.zeros((part.width, *np.moveaxis(values, axis, 0).shape[1:]), np.float32)
    spread[list(part.live)] = np.moveaxis(values, axis, 0)
    return np.ascontiguousarray(np.moveaxis(spread, 0, axis))


def _split_by_part(values: Floats, x: Feature, axis: int) -> list[Floats]:
    pieces = np.split(values, np.cumsum([len(part.live) for part in x])[:-1], axis)
    return [_spread(piece, part, axis) for piece, part in zip(pieces, x, strict=True)]


class _Tracer(fx.Tracer):
    traced_func_name = "features"

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, ConvUnit | SqueezeExcite | Upsample | nn.Identity)


class _Lowering(fx.Interpreter):
    def __init__(self, body: nn.Module, builder: Builder) -> None:
        super().__init__(body, graph=_Tracer().trace(body))
        self.builder = builder
        self.wholes: dict[Feature, Part] = {}
        self.wanted: Part | None = None

    def whole(self, x: Feature) -> Part:
        if len(x) > 1 and x not in self.wholes:
            starts = np.cumsum([0] + [part.width for part in x]).tolist()
            placed = zip(starts, x, strict=False)
            live = tuple(start + channel for start, part in placed for channel in part.live)
            name = self.builder.concatenate([part.name for part in x])
            self.wholes[x] = Part(name, starts[-1], live)
        return self.wholes.get(x, x[0])

    def arranged(self, x: Feature, like: Part) -> str:
        """x with its channels where `like` has them."""
        part = self.whole(x)
        if part[1:] == like[1:]:
            return part.name
        weight = np.zeros((like.width, part.width, 1, 1), np.float32)
        weight[like.live, part.live] = 1
        return self.builder.conv(part.name, weight, np.zeros(like.width, np.float32))

    def run_node(self, node: fx.Node) -> Any:
        """A value that will be added to one already made is given that one's channel layout."""
        sums = [user for user in node.users if user.target is operator.add]
        terms = (term for user in sums for term in user.all_input_nodes)
        made = [self.env[term] for term in terms if term in self.env]
        self.wanted = self.whole(made[0]) if made else None
        return super().run_node(node)

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Feature:
        module, x = self.fetch_attr(target), args[0]
        self.builder.scope = target
        if isinstance(module, ConvUnit):
            return self.conv(module, x, self.wanted)
        if isinstance(module, SqueezeExcite):
            return self.excite(module, x)
        if isinstance(module, Upsample):
            return self.each(self.builder.upsample, x)
        return x

    def each(self, operation: Any, x: Feature) -> Feature:
        return tuple(part._replace(name=operation(part.name)) for part in x)

    def conv(self, unit: ConvUnit, x: Feature, like: Part | None = None) -> Feature:
        x = self.linear(x, *_folded(unit), unit.conv.stride[0], unit.conv.groups, like)
        function = unit.activation
        return self.each(lambda name: self.builder.apply(function, name), x) if function else x

    def linear(
        self,
        x: Feature,
        weight: Floats,
        bias: Floats,
        stride: int = 1,
        groups: int = 1,
        like: Part | None = None,
    ) -> Feature:
        builder, inputs, outputs = self.builder, weight.shape[1] * groups, len(weight)
        if groups == inputs == outputs:
            shares = zip(x, _split_by_part(weight, x, 0), _split_by_part(bias, x, 0), strict=True)
            return tuple(
                part._replace(name=builder.conv(part.name, w, b, stride, part.width))
                for part, w, b in shares
            )
        if groups > 1:
            plain = self.arranged(x, _plain(inputs, inputs))
            name = builder.conv(plain, weight, bias, stride, groups)
            return (_plain(outputs, outputs)._replace(name=name),)
        out = like or _plain(outputs, _padded(outputs))
        weight, bias = _spread(weight, out, 0), _spread(bias, out, 0)
        # Summing a convolution of each part writes the output again, so it suits narrow outputs.
        if len(x) != 2 or outputs >= inputs:
            x = (self.whole(x),)
        terms = zip(x, _split_by_part(weight, x, 1), (bias, 0 * bias), strict=False)
        total = reduce(builder.add, (builder.conv(part.name, w, b, stride) for part, w, b in terms))
        return (out._replace(name=total),)

    def excite(self, module: SqueezeExcite, x: Feature) -> Feature:
        builder = self.builder
        means = self.whole(self.each(builder.mean, x))
        hidden = self.conv(module.reduce, (means,))
        gate = builder.apply("hard_sigmoid", self.conv(module.expand, hidden, means)[0].name)
        ends = np.cumsum([part.width for part in x]).tolist()
        gates = (
            builder.channels(gate, end - part.width, end) for part, end in zip(x, ends, strict=True)
        )
        return self.each(lambda name: builder.multiply(name, next(gates)), x)

    def add(self, x: Feature, y: Feature) -> Feature:
        part = self.whole(x)
        return (part._replace(name=self.builder.add(part.name, self.arranged(y, part))),)

    def cut(self, x: Feature, wanted: slice) -> Feature:
        channels = range(sum(len(part.live) for part in x))
        if channels[wanted] == channels:
            return x
        part = self.whole(x)
        return (part._replace(live=part.live[wanted]),)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Feature:
        if target is operator.add:
            return self.add(*args)
        if target is torch.cat:
            return tuple(part for x in args[0] for part in x)
        if target is operator.getitem:
            return self.cut(args[0], args[1][1])
        if target is torch.relu:
            return self.each(lambda name: self.builder.apply("relu", name), args[0])
        if target is functional.max_pool2d:
            return self.each(lambda name: self.builder.max_pool(name, args[1]), args[0])
        raise NotImplementedError(f"no export for {target}")

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Feature:
        if target != "mean":
            raise NotImplementedError(f"no export for {target}")
        return self.each(self.builder.mean, args[0])


def lower(network: Network, builder: Builder) -> None:
    spec = network.spec
    mean, std = np.array(spec.mean, np.float32), np.array(spec.std, np.float32)
    builder.scope = "normalise"
    x = builder.affine(builder.pixels(), 1 / std, -mean / std)
    lowering = _Lowering(network, builder)
    _, features = lowering.run((Part(x, 3, (0, 1, 2)),))
    levels = []
    for head, feature in zip(network.heads, features, strict=True):
        assert isinstance(head, ConvUnit)
        part = lowering.whole(feature)
        weight, bias = _folded(head)
        levels.append((part.name, _spread(weight, part, 1), bias))
    lower_heads(levels, spec, builder)

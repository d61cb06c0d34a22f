"""One of our own ONNX graphs, as the steps that the compiler emits and the memory that they use."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yolo_ghost.boxes import Floats
from yolo_ghost.spec import CHANNEL_GRAIN, INPUT, OUTPUTS

POOLED = 0
Kind = Literal[
    "pixels", "stem", "pointwise", "depthwise", "pool", "mean", "upsample", "copy", "x", "y"
]


class UnsupportedError(Exception):
    """The graph has an operator that there is no kernel for."""


@dataclass(eq=False)
class Map:
    """`stride` input pixels to a cell, or POOLED. It may be a range of another map's channels."""

    channels: int
    stride: int
    parent: "Map | None" = None
    offset: int = 0
    # Part of an output, whose rows have no padding.
    exposed: bool = False

    @property
    def root(self) -> "Map":
        return self.parent.root if self.parent else self

    @property
    def start(self) -> int:
        return self.offset + (self.parent.start if self.parent else 0)

    @property
    def padded(self) -> int:
        return -(-self.channels // CHANNEL_GRAIN) * CHANNEL_GRAIN

    @property
    def pitch(self) -> int:
        return (
            self.root.channels
            if self.exposed or (self.channels == 3 and self.stride == 1)
            else self.root.padded
        )


@dataclass(eq=False)
class Step:
    kind: Kind
    source: Map
    out: Map
    weight: Floats | None = None
    bias: Floats | None = None
    size: int = 1
    # Element-wise operators on the result: an ONNX name, and a map, an array or None.
    tail: list[tuple[str, Any]] = field(default_factory=list)

    @property
    def reads(self) -> list[Map]:
        return [self.source, *(operand for _, operand in self.tail if isinstance(operand, Map))]


class Plan:
    def __init__(self, content: bytes) -> None:
        model = onnx.load_from_string(content)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self.steps: list[Step] = []
        self.outputs: dict[str, list[Map]] = {}
        self._uses = Counter(name for node in model.graph.node for name in set(node.input))
        self._values: dict[str, Any] = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self._values[INPUT] = self._step("pixels", Map(3, 1), 3, 1)
        for node in model.graph.node:
            self._values[node.output[0]] = self._translate(node)

    def _step(self, kind: Kind, source: Map, channels: int, stride: int, *rest: Any) -> Map:
        self.steps.append(Step(kind, source, Map(channels, stride), *rest))
        return self.steps[-1].out

    def _translate(self, node: Any) -> Any:
        x, *others = (self._values[name] for name in node.input if name)
        settings = {
            attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute
        }
        match node.op_type:
            case "Cast" if isinstance(x, np.ndarray):
                return x.astype(np.float32)
            # A map's extent is followed as a 1-tuple, until a Reshape makes it a row or a column.
            case "Shape":
                return (x,)
            case "Gather" | "Add" | "Range" | "Cast" if extents := [
                v for v in (x, *others) if isinstance(v, tuple)
            ]:
                return extents[0]
            case "Reshape" if isinstance(x, tuple):
                return self._step(
                    "x" if np.asarray(others[0])[3] == -1 else "y", x[0], x[0].channels, x[0].stride
                )
            case "Cast" | "Transpose" | "Reshape":
                return x
            case "Conv":
                return self._conv(
                    x,
                    np.asarray(others[0]),
                    np.asarray(others[1]),
                    settings["strides"][0],
                    settings["group"],
                )
            case "MaxPool":
                return self._step(
                    "pool", x, x.channels, x.stride, None, None, settings["kernel_shape"][0]
                )
            case "GlobalAveragePool":
                return self._step("mean", x, x.channels, POOLED)
            case "Resize":
                return self._step("upsample", x, x.channels, x.stride // 2)
            case "Slice":
                begin, end = (int(np.asarray(bound)[0]) for bound in others[:2])
                return Map(end - begin, x.stride, x, begin)
            case "Concat" if node.output[0] in OUTPUTS:
                self.outputs[node.output[0]] = maps = [x, *others]
                for level in maps:
                    level.exposed = True
                return None
            case "Concat":
                return self._concatenate([x, *others])
            case "Add" | "Mul":
                return self._element_wise(node.op_type, list(node.input))
            case "Relu" | "Clip" | "Sigmoid" | "HardSigmoid" | "Exp":
                return self._element_wise(node.op_type, node.input[:1])
        raise UnsupportedError(node.op_type)

    def _conv(self, x: Map, weight: Floats, bias: Floats, stride: int, groups: int) -> Map:
        size = weight.shape[-1]
        if groups == len(weight) == x.channels:
            return self._step("depthwise", x, x.channels, x.stride * stride, weight, bias, size)
        if groups == 1 and (x.stride == 1 or size == stride == 1):
            return self._step(
                "stem" if x.stride == 1 else "pointwise",
                x,
                len(weight),
                x.stride * stride,
                weight,
                bias,
                size,
            )
        raise UnsupportedError("dense and grouped convolutions")

    def _concatenate(self, maps: list[Map]) -> Map:
        whole = Map(0, maps[0].stride)
        for part in maps:
            if part.parent:
                part = self._step("copy", part, part.channels, part.stride)
            part.parent, part.offset = whole, whole.channels
            whole.channels += part.channels
        return whole

    def _element_wise(self, operator: str, names: list[str]) -> Map:
        """It joins the step that makes an operand, if nothing else needs that operand."""
        operands = [self._values[name] for name in names]
        for step in reversed(self.steps):
            if any(
                isinstance(operand, Map) and operand.root is step.out.root for operand in operands
            ):
                break
        place = next((index for index, operand in enumerate(operands) if operand is step.out), None)
        if place is None or self._uses[names[place]] > 1:
            place = 0
            self._step("copy", operands[0], operands[0].channels, operands[0].stride)
            step = self.steps[-1]
        other = operands[1 - place] if len(operands) > 1 and names[0] != names[1] else None
        step.tail.append((operator, other))
        return step.out


def assign_slots(steps: list[Step]) -> list[list[Map]]:
    """Share buffers between maps whose lives do not overlap, so that they stay in cache."""
    last_use = {x.root: index for index, step in enumerate(steps) for x in (*step.reads, step.out)}
    slots: list[list[Map]] = []
    placed = set()
    for index, step in enumerate(steps):
        root = step.out.root
        if root not in placed and not root.exposed:
            placed.add(root)
            free = [slot for slot in slots if last_use[slot[-1]] < index]
            if free:
                max(free, key=lambda slot: last_use[slot[-1]]).append(root)
            else:
                slots.append([root])
    return slots

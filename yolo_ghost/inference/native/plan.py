"""One of our own ONNX graphs, as the steps that the compiler emits and the memory that they use."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from onnx import numpy_helper

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, CHANNEL_GRAIN, INPUT, OUTPUTS, STRIDES
from yolo_ghost.inference.native.abi import SLACK_CELLS
from yolo_ghost.inference.native.dialect import UnsupportedError, attributes, read_graph, require

POOLED = 0
StepKind = Literal[
    "pixels", "stem", "pointwise", "depthwise", "pool", "mean", "upsample", "copy", "x", "y"
]


@dataclass(eq=False)
class Map:
    """A feature map, or a slice of its parent's channels. `stride` is POOLED for a single cell."""

    channels: int
    stride: int
    parent: Map | None = None
    offset: int = 0
    # Part of an output, whose rows have no padding.
    exposed: bool = False
    # A root that holds 16-bit integers: the one that stands for 1. Otherwise it holds floats.
    one: int | None = None

    @property
    def root(self) -> Map:
        return self.parent.root if self.parent else self

    @property
    def start(self) -> int:
        return self.offset + (self.parent.start if self.parent else 0)

    @property
    def padded(self) -> int:
        return -(-self.channels // CHANNEL_GRAIN) * CHANNEL_GRAIN

    @property
    def pitch(self) -> int:
        """The numbers from one cell to the next."""
        is_input = self.channels == 3 and self.stride == 1
        return self.root.channels if self.exposed or is_input else self.root.padded

    @property
    def number_bytes(self) -> int:
        return 2 if self.root.one else 4

    def overlaps(self, other: Map) -> bool:
        apart = (
            self.start + self.channels <= other.start or other.start + other.channels <= self.start
        )
        return self.root is other.root and not apart


@dataclass(eq=False)
class Step:
    kind: StepKind
    # Only a 1x1 convolution has several, whose channels follow each other in its weights.
    sources: list[Map]
    out: Map
    weight: Floats | None = None
    bias: Floats | None = None
    size: int = 1
    # Element-wise operators on the result: an ONNX name, and a map, an array or None.
    # "Shrink" is a "Mul" by constants from 0 to 1, which integers can do.
    tail: list[tuple[str, Any]] = field(default_factory=list)
    # For a 1x1 convolution: a single cell for each source, that it is multiplied by as it is read.
    gates: list[Map] = field(default_factory=list)
    # For a depthwise convolution: a copy of its source, which is made in the same pass.
    rider: Step | None = None
    # With this map, only the cells in which one of its values reaches `conf` are computed.
    objectness: Map | None = None
    # None of the sources' values is negative.
    unsigned: bool = False
    # The source's faint channels have been scaled up.
    equalised: bool = False

    @property
    def source(self) -> Map:
        return self.sources[0]

    @property
    def operators(self) -> list[str]:
        return [name for name, _ in self.tail]

    @property
    def reads(self) -> list[Map]:
        operands = [*(operand for _, operand in self.tail), self.objectness]
        riders = self.rider.reads if self.rider else []
        return [*self.sources, *self.gates, *(x for x in operands if isinstance(x, Map)), *riders]

    @property
    def parts(self) -> list[Step]:
        return [self, self.rider] if self.rider else [self]


class Plan:
    """The kernels check no bounds, so maps and weights that do not fit are refused here."""

    def __init__(self, content: bytes) -> None:
        model = read_graph(content)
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

    def _step(self, kind: StepKind, source: Map, channels: int, stride: int, *rest: Any) -> Map:
        require(kind in ("pixels", "stem") or source.stride != 1, f"{kind} of the pixels")
        if kind in ("depthwise", "pool", "upsample"):
            require(source.stride != POOLED, f"{kind} of a single cell")
        if kind in ("pointwise", "depthwise", "pool"):
            require(source.channels % CHANNEL_GRAIN == 0, "channels that are not padded")
        unsigned = kind != "pixels" and self._is_rectified(source)
        self.steps.append(Step(kind, [source], Map(channels, stride), *rest))
        self.steps[-1].unsigned = unsigned
        require(stride <= STRIDES[-1] and self.steps[-1].size < SLACK_CELLS, "too wide a reach")
        return self.steps[-1].out

    def _is_rectified(self, x: Map) -> bool:
        return all(
            step.operators[-1] in ("Relu", "Clip")
            if step.tail
            else step.unsigned and step.kind in ("pool", "mean", "copy")
            for step in self.steps
            if step.out.overlaps(x)
        )

    def _translate(self, node: Any) -> Any:
        x, *others = (self._values[name] for name in node.input if name)
        settings = attributes(node)
        extents = [value for value in (x, *others) if isinstance(value, tuple)]
        match node.op_type:
            case "Cast" if isinstance(x, np.ndarray):
                return x.astype(np.float32)
            # A map's extent is followed as a 1-tuple, until a Reshape makes it a row or a column.
            case "Shape":
                return (x,)
            case "Gather" | "Add" | "Range" | "Cast" if extents:
                return extents[0]
            case "Reshape" if isinstance(x, tuple):
                axis: StepKind = "x" if np.asarray(others[0])[3] == -1 else "y"
                return self._step(axis, x[0], x[0].channels, x[0].stride)
            case "Reshape":
                require(x.channels == ANCHORS_PER_LEVEL * others[0][2], "rows across cells")
                return x
            case "Cast" | "Transpose":
                return x
            case "Conv":
                weight, bias = others
                require(list(weight.shape[2:]) == settings["kernel_shape"], "its kernel's shape")
                return self._conv(x, weight, bias, settings["strides"][0], settings["group"])
            case "MaxPool":
                require(self._is_rectified(x), "pooling of negative values")
                size = settings["kernel_shape"][0]
                return self._step("pool", x, x.channels, x.stride, None, None, size)
            case "GlobalAveragePool":
                return self._step("mean", x, x.channels, POOLED)
            case "Resize":
                require(x.stride > 2, "a map as large as the input")
                return self._step("upsample", x, x.channels, x.stride // 2)
            case "Slice":
                begin, end = (int(np.asarray(bound)[0]) for bound in others[:2])
                require(0 <= begin < end <= x.channels, "a slice outside its map")
                require(begin % CHANNEL_GRAIN == end % CHANNEL_GRAIN == 0, "a ragged slice")
                return Map(end - begin, x.stride, x, begin)
            case "Concat" if node.output[0] in OUTPUTS:
                self.outputs[node.output[0]] = maps = [x, *others]
                require(tuple(level.stride for level in maps) == STRIDES, "other strides")
                for level in maps:
                    require(level.channels == x.channels and not level.parent, "uneven outputs")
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
        require(weight.shape[:2] == (len(bias), x.channels / max(groups, 1)), "its weights' shape")
        if groups == len(weight) == x.channels:
            return self._step("depthwise", x, x.channels, x.stride * stride, weight, bias, size)
        if groups == 1 and (size, stride) == ((3, 2) if x.stride == 1 else (1, 1)):
            kind: StepKind = "stem" if x.stride == 1 else "pointwise"
            return self._step(kind, x, len(weight), x.stride * stride, weight, bias, size)
        raise UnsupportedError("dense and grouped convolutions")

    def _concatenate(self, maps: list[Map]) -> Map:
        whole = Map(0, maps[0].stride)
        for part in maps:
            require(part.stride == whole.stride and part.channels == part.padded, "uneven parts")
            if part.parent:
                part = self._step("copy", part, part.channels, part.stride)
            part.parent, part.offset = whole, whole.channels
            whole.channels += part.channels
        return whole

    def _element_wise(self, operator: str, names: list[str]) -> Map:
        """Fuse it into the step that makes an operand, if nothing else needs that operand."""
        operands = [self._values[name] for name in names]
        roots = [operand.root for operand in operands if isinstance(operand, Map)]
        for step in reversed(self.steps):
            if step.out.root in roots:
                break
        place = next((index for index, operand in enumerate(operands) if operand is step.out), None)
        if place is None or self._uses[names[place]] > 1:
            place = 0
            self._step("copy", operands[0], operands[0].channels, operands[0].stride)
            step = self.steps[-1]
        other = operands[1 - place] if len(operands) > 1 and names[0] != names[1] else None
        out = step.out
        if isinstance(other, Map):
            require(other.channels == out.channels, "broadcast channels")
            require(other.stride in (out.stride, POOLED), "broadcast cells")
        elif other is not None:
            require(other.shape == (1, out.channels, 1, 1), "a constant for each cell")
        require(step.kind != "pixels" or isinstance(other, np.ndarray), f"{operator} of the pixels")
        step.tail.append((operator, other))
        return out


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

"""ONNX, in standard operators of opset 17: for any batch and size, or for one image of one size."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, INPUT, METADATA_KEY, STRIDES
from yolo_ghost.models.graph.builder import Function
from yolo_ghost.models.graph.lowering import lower
from yolo_ghost.models.network import Network

OPSET, IR_VERSION = 17, 8
PRODUCER = "yolo-ghost"
NEAREST = {
    "mode": "nearest",
    "nearest_mode": "floor",
    "coordinate_transformation_mode": "asymmetric",
}
ALONG = {"x": (1, 1, 1, -1), "y": (1, 1, -1, 1)}
FOLDED: dict[str, np.ufunc] = {"Add": np.add, "Mul": np.multiply}


class OnnxBuilder:
    input_type = TensorProto.UINT8
    input_shape: tuple[str | int, ...] = ("batch", "height", "width", 3)
    candidates: str | int = "candidates"

    def __init__(self, half: bool) -> None:
        self.half = half
        self.scope = ""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.outputs: list[onnx.ValueInfoProto] = []

    def _node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        label = f"{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name or label], label, **attributes))
        return name or label

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def pixels(self) -> str:
        floats = self._node("Cast", INPUT, to=TensorProto.FLOAT)
        return self._node("Transpose", floats, perm=(0, 3, 1, 2))

    def conv(self, x: str, weight: Floats, bias: Floats, stride: int = 1, groups: int = 1) -> str:
        size = weight.shape[-1]
        stored: Floats | str = weight
        if self.half:
            stored = self._node("Cast", weight.astype(np.float16), to=TensorProto.FLOAT)
        window: dict[str, Any] = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4}
        return self._node("Conv", x, stored, bias, strides=[stride] * 2, group=groups, **window)

    def apply(self, function: Function, x: str) -> str:
        if function == "relu6":
            return self._node("Clip", x, np.float32(0), np.float32(6))
        if function == "hard_sigmoid":
            return self._node("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        return self._node(function.capitalize(), x)

    def add(self, x: str, y: str) -> str:
        return self._node("Add", x, y)

    def multiply(self, x: str, y: str) -> str:
        return self._node("Mul", x, y)

    def affine(self, x: str, scale: Floats, shift: Floats | None) -> str:
        for operator, values in (("Mul", scale), ("Add", shift)):
            if values is not None:
                x = self._node(operator, x, values.astype(np.float32).reshape(1, -1, 1, 1))
        return x

    def concatenate(self, maps: Sequence[str]) -> str:
        return self._node("Concat", *maps, axis=1)

    def channels(self, x: str, begin: int, end: int) -> str:
        return self._node("Slice", x, [begin], [end], [1])

    def mean(self, x: str) -> str:
        return self._node("GlobalAveragePool", x)

    def max_pool(self, x: str, size: int) -> str:
        return self._node("MaxPool", x, kernel_shape=[size] * 2, pads=[size // 2] * 4)

    def upsample(self, x: str) -> str:
        return self._node("Resize", x, "", np.array([1, 1, 2, 2], np.float32), **NEAREST)

    def positions(self, like: str, axis: Literal["x", "y"], stride: int) -> str:
        length = self._node("Gather", self._node("Shape", like), 3 if axis == "x" else 2)
        numbers = self._node("Range", 1, self._node("Add", length, 1), 1)
        counted = self._node("Cast", numbers, to=TensorProto.FLOAT)
        return self._node("Reshape", counted, ALONG[axis])

    def output(self, name: str, maps: Sequence[str], fields: int) -> None:
        cells = (self._node("Transpose", x, perm=(0, 2, 3, 1)) for x in maps)
        rows = [self._node("Reshape", x, [0, -1, fields]) for x in cells]
        self._node("Concat", *rows, axis=1, name=name)
        shape = self.input_shape[0], self.candidates, fields
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def graph(self) -> onnx.GraphProto:
        inputs = [helper.make_tensor_value_info(INPUT, self.input_type, self.input_shape)]
        used = {name for node in self.nodes for name in node.input}
        constants = [
            numpy_helper.from_array(value, name)
            for name, value in self.constants.items()
            if name in used
        ]
        return helper.make_graph(self.nodes, PRODUCER, inputs, self.outputs, constants)


class StaticOnnxBuilder(OnnxBuilder):
    """Takes float NCHW, and leaves an engine nothing to compute about shapes or constants."""

    input_type = TensorProto.FLOAT

    def __init__(self, half: bool, size: tuple[int, int]) -> None:
        super().__init__(half)
        self.width, self.height = size
        self.input_shape = 1, 3, self.height, self.width
        cells = sum(self.width * self.height // stride**2 for stride in STRIDES)
        self.candidates = ANCHORS_PER_LEVEL * cells

    def _node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        values = [self.constants.get(x) if isinstance(x, str) else x for x in inputs]
        if operator in FOLDED and all(value is not None for value in values):
            return self._constant(FOLDED[operator](*values))
        return super()._node(operator, *inputs, name=name, **attributes)

    def pixels(self) -> str:
        return INPUT

    def positions(self, like: str, axis: Literal["x", "y"], stride: int) -> str:
        length = (self.width if axis == "x" else self.height) // stride
        counted = np.arange(1, length + 1, dtype=np.float32)
        return self._constant(counted.reshape(ALONG[axis]))


def _with_explicit_broadcasts(model: onnx.ModelProto) -> onnx.ModelProto:
    """OpenCV 5 fuses a convolution with the sum after it, and then fails to broadcast."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in graph.value_info
    }
    del model.graph.node[:]
    for node in graph.node:
        for place, term in enumerate(node.input if node.op_type == "Add" else ()):
            if term in shapes and shapes[term] != (shape := shapes[node.output[0]]):
                node.input[place] = name = f"{node.name}_term"
                size = numpy_helper.from_array(np.array(shape), f"{name}_shape")
                model.graph.initializer.append(size)
                model.graph.node.append(helper.make_node("Expand", [term, size.name], [name], name))
        model.graph.node.append(node)
    return model


def to_onnx(network: Network, half: bool = False) -> bytes:
    """With `half`, weights are stored in float16, and still computed with in float32."""
    spec = network.spec
    builder = StaticOnnxBuilder(half, spec.size) if spec.static else OnnxBuilder(half)
    lower(network, builder)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        builder.graph(), opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER
    )
    helper.set_model_props(model, {METADATA_KEY: spec.model_dump_json()})
    return (_with_explicit_broadcasts(model) if spec.static else model).SerializeToString()

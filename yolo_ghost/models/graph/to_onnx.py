"""ONNX, in standard operators of opset 17, for any batch and any size."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.spec import INPUT, METADATA_KEY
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


class OnnxBuilder:
    def __init__(self, half: bool) -> None:
        self.half = half
        self.scope = ""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def _node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        label = f"{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name or label], label, **attributes))
        return name or label

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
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

    def positions(self, like: str, axis: Literal["x", "y"]) -> str:
        length = self._node("Gather", self._node("Shape", like), 3 if axis == "x" else 2)
        numbers = self._node("Range", 1, self._node("Add", length, 1), 1)
        counted = self._node("Cast", numbers, to=TensorProto.FLOAT)
        return self._node("Reshape", counted, [1, 1, 1, -1] if axis == "x" else [1, 1, -1, 1])

    def output(self, name: str, maps: Sequence[str], fields: int) -> None:
        rows = [
            self._node("Reshape", self._node("Transpose", x, perm=(0, 2, 3, 1)), [0, -1, fields])
            for x in maps
        ]
        self._node("Concat", *rows, axis=1, name=name)
        shape: list[str | int] = ["batch", "candidates", fields]
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))


def to_onnx(network: Network, half: bool = False) -> bytes:
    """With `half`, weights are stored in float16, and still computed with in float32."""
    builder = OnnxBuilder(half)
    lower(network, builder)
    shape: list[str | int] = ["batch", "height", "width", 3]
    inputs = [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape)]
    graph = helper.make_graph(builder.nodes, PRODUCER, inputs, builder.outputs, builder.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=PRODUCER
    )
    helper.set_model_props(model, {METADATA_KEY: network.spec.model_dump_json()})
    return model.SerializeToString()

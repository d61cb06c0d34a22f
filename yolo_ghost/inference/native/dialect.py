"""Checking that a graph is exactly as `models.graph.to_onnx` writes it.

The compiler takes each operator to be used as it is there, and would compute something else for a
graph that was quantised, simplified or edited.
"""

from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from yolo_ghost.core.spec import INPUT, METADATA_KEY, OUTPUTS

OPSET = 17
_TO_FLOAT = {"to": TensorProto.FLOAT}
_NEAREST = {
    "mode": b"nearest",
    "nearest_mode": b"floor",
    "coordinate_transformation_mode": b"asymmetric",
}


class UnsupportedError(Exception):
    """The graph has something that there is no kernel for."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise UnsupportedError(what)


def attributes(node: Any) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def read_graph(content: bytes) -> Any:
    try:
        model = onnx.load_from_string(content)
    except DecodeError:
        raise UnsupportedError("not ONNX") from None
    graph = model.graph
    require([(x.domain, x.version) for x in model.opset_import] == [("", OPSET)], "its opset")
    require(METADATA_KEY in [entry.key for entry in model.metadata_props], "no spec")
    require([x.name for x in (*graph.input, *graph.output)] == [INPUT, *OUTPUTS], "its names")
    pixels = graph.input[0].type.tensor_type
    require(pixels.elem_type == TensorProto.UINT8, "its input's type")
    require([side.dim_value for side in pixels.shape.dim] == [0, 0, 0, 3], "a fixed size")
    roles = {INPUT: "input", "": "omitted"} | {x.name: _constant(x) for x in graph.initializer}
    for node in graph.node:
        require(len(node.output) == 1 and node.output[0] not in roles, node.name)
        role, expected = _form(node.op_type, [roles.get(x) for x in node.input], attributes(node))
        require(not node.domain and attributes(node) == expected, node.name)
        require((role == "output") == (node.output[0] in OUTPUTS), node.name)
        roles[node.output[0]] = role
    require(all(roles.get(name) == "output" for name in OUTPUTS), "an output is missing")
    return model


def _constant(tensor: Any) -> Any:
    """A weight tensor's role is "weights". A small constant, such as a shape, is its own role."""
    require(tensor.data_location == TensorProto.DEFAULT, "weights in another file")
    try:
        values = numpy_helper.to_array(tensor)
    except TypeError, ValueError, KeyError:
        raise UnsupportedError(tensor.name) from None
    return "weights" if values.ndim > 1 else values.tolist()


def _form(operator: str, inputs: list[Any], given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What the result is, and the attributes that the operator must have."""
    match operator, *inputs:
        case "Cast", "input":
            return "pixels", _TO_FLOAT
        case "Transpose", "pixels":
            return "map", {"perm": [0, 3, 1, 2]}
        case "Cast", "weights":
            return "weights", _TO_FLOAT
        case "Conv", "map", "weights", [float(), *_]:
            strides = [2, 2] if given.get("strides") == [2, 2] else [1, 1]
            return "map", _window(given) | {"strides": strides, "group": given.get("group")}
        case "MaxPool", "map":
            return "map", _window(given)
        case "Relu" | "Sigmoid" | "Exp" | "GlobalAveragePool", "map":
            return "map", {}
        case ("Clip", "map", 0, 6) | ("Slice", "map", [int()], [int()], [1]):
            return "map", {}
        case "HardSigmoid", "map":
            return "map", {"alpha": np.float32(1 / 6), "beta": 0.5}
        case "Add" | "Mul", "map", "map" | "weights":
            return "map", {}
        case "Concat", "map", *others if all(other == "map" for other in others):
            return "map", {"axis": 1}
        case "Resize", "map", "omitted", [1, 1, 2, 2]:
            return "map", _NEAREST

        case "Shape", "map":
            return "shape", {}
        case "Gather", "shape", 2 | 3 as axis:
            return ("length", axis), {}
        case "Add", ("length", axis), 1:
            return ("end", axis), {}
        case "Range", 1, ("end", axis), 1:
            return ("range", axis), {}
        case "Cast", ("range", axis):
            return ("positions", axis), _TO_FLOAT
        case "Reshape", ("positions", 2), [1, 1, -1, 1]:
            return "map", {}
        case "Reshape", ("positions", 3), [1, 1, 1, -1]:
            return "map", {}

        case "Transpose", "map":
            return "cells", {"perm": [0, 2, 3, 1]}
        case "Reshape", "cells", [0, -1, int()]:
            return "rows", {}
        case "Concat", "rows", "rows", "rows":
            return "output", {"axis": 1}
    raise UnsupportedError(operator)


def _window(given: dict[str, Any]) -> dict[str, Any]:
    """Square and centred."""
    match given.get("kernel_shape"):
        case [int() as size, _] if size % 2:
            return {"kernel_shape": [size] * 2, "pads": [size // 2] * 4}
    raise UnsupportedError("a window without a centre")

"""An int8 graph with its activations as uint8, which changes none of its values."""

from collections import defaultdict

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper


def with_unsigned_activations(content: bytes) -> bytes:
    """Without VNNI, OpenVINO's kernels for signed activations lose about two points of AP."""
    try:
        model = onnx.load_from_string(content)
    except DecodeError:
        return content  # The runtime says what is wrong with it.
    graph = model.graph
    signed = {x.name: x for x in graph.initializer if x.data_type == TensorProto.INT8}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    for node in graph.node:
        if node.op_type != "QuantizeLinear" or node.input[-1] not in signed:
            continue
        dequantisers = readers[node.output[0]]
        if all(reader.op_type == "DequantizeLinear" for reader in dequantisers):
            zero = numpy_helper.to_array(signed[node.input[-1]]).astype(int) + 128
            name = f"{node.output[0]}_unsigned_zero"
            graph.initializer.append(numpy_helper.from_array(np.asarray(zero, np.uint8), name))
            for user in (node, *dequantisers):
                user.input[2:] = [name]
    del graph.value_info[:]
    return model.SerializeToString()

"""Gives a model's signed INT8 activations the unsigned type, which rounds to the same values.

OpenVINO computes wrongly where a signed QuantizeLinear follows a Concat, as it does in INT8 for TensorRT.
"""

import numpy as np
import onnx
from onnx import numpy_helper


def signed_pairs(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The QuantizeLinear nodes that give int8, and their DequantizeLinear nodes. The graph needs no weights."""
    signed = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    halves = [node for node in graph.node if node.op_type.endswith("uantizeLinear") and signed & set(node.input[2:])]
    inner = {node.output[0] for node in halves if node.op_type == "QuantizeLinear"}
    inner -= {value.name for value in graph.output}
    paired = {tuple(node.output) for node in halves if node.op_type == "DequantizeLinear"}
    inner -= {name for node in graph.node if tuple(node.output) not in paired for name in node.input}
    return [node for node in halves if node.output[0] in inner or node.input[0] in inner]


def make_unsigned(graph: onnx.GraphProto) -> None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in signed_pairs(graph):
        zero = numpy_helper.to_array(constants[node.input[2]]).astype(np.int16) + 128
        node.input[2] = f"{node.output[0]}/UnsignedZero"
        graph.initializer.append(numpy_helper.from_array(np.asarray(zero, np.uint8), node.input[2]))
    del graph.value_info[:]

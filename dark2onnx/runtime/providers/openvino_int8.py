"""Two ways around INT8 that OpenVINO computes wrongly. Neither changes a result."""

from importlib import import_module
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

_TINY_BIAS = 1e-12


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
    """A signed QuantizeLinear goes wrong after a Concat, where INT8 for TensorRT has one."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in signed_pairs(graph):
        zero = numpy_helper.to_array(constants[node.input[2]]).astype(np.int16) + 128
        node.input[2] = f"{node.output[0]}/UnsignedZero"
        graph.initializer.append(numpy_helper.from_array(np.asarray(zero, np.uint8), node.input[2]))
    del graph.value_info[:]


def add_missing_biases(model: Any, graph: onnx.GraphProto) -> None:
    """At a dynamic shape, the layer after an INT8 Conv that has two readers and no bias can come out constant.

    OpenVINO drops a bias of zeros, so that counts as none. `model` is what it has read from the graph.
    """
    stored = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    layers = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in stored]
    if not layers:
        return
    opset = import_module("openvino.opset13")
    operations = [operation for operation in model.get_ops() if operation.get_type_name() != "Result"]
    ports = {name: port for operation in operations for port in operation.outputs() for name in port.get_names()}

    def is_zero(name: str) -> bool:
        port = ports.get(stored.get(name, name))
        return port is not None and port.get_node().get_type_name() == "Constant" and not port.get_node().data.any()

    for layer in layers:
        port = ports.get(layer.output[0])
        if port is None or not all(map(is_zero, filter(None, layer.input[2:]))):
            continue
        shape = port.get_partial_shape()
        if shape.rank.is_dynamic or shape[1].is_dynamic:  # the weights are computed
            continue
        readers = port.get_target_inputs()
        tiny = np.full((1, shape[1].get_length(), *[1] * (len(shape) - 2)), _TINY_BIAS)
        biased = opset.add(port, opset.constant(tiny, port.get_element_type())).output(0)
        for reader in readers:
            reader.replace_source_output(biased)

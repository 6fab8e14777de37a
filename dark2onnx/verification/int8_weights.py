"""Checks an INT8 model's weights layer by layer.

The rounding of activations adds up to so much that a halved kernel can hide in it. Here that rounding is taken out,
and the oracle computes each layer from the model's own inputs to it, so that nothing adds up.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.oracle.evaluation import compute
from dark2onnx.runtime.providers import cpu_provider
from dark2onnx.runtime.session import Session
from dark2onnx.verification import comparison, layers

Arrays = Mapping[str, Array]


def weight_errors(
    model: onnx.ModelProto,
    network: Network,
    tensors: Mapping[str, str],
    feed: Arrays,
    inputs: Arrays,
    opener: Callable[..., Session],
) -> dict[str, float]:
    """By value. `tensors` names the values to check in the model; `inputs` is `feed` as the oracle takes it."""
    unrounded, outputs = _without_activation_rounding(model), {output.name for output in model.graph.output}
    in_order = [node.output for node in network.nodes_for(tensors, known=inputs) if node.output in tensors]

    def exposed_in_order() -> Iterator[Array]:
        for group in layers.in_groups(in_order, network, len(inputs[INPUT])):
            names = [tensors[value] for value in group]
            # The weights are the same on every provider, and TensorRT would need one more engine.
            results = opener(unrounded, provider=cpu_provider(), device=None, expose=sorted(set(names) - outputs)).run(
                feed
            )
            yield from (results[name] for name in names)

    exposed, errors = exposed_in_order(), {}

    def observe(value: str, own: Array) -> Array:
        if value not in tensors:
            return own
        theirs = layers.as_value(next(exposed), tensors[value], own.shape)
        errors[value] = comparison.rms_error(theirs, own)
        return theirs if theirs.shape == own.shape else own

    compute(network, inputs, tensors, observe)
    return errors


def _without_activation_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each Q/DQ pair becomes the product and sum that it stands for, so one whose halves disagree still shows."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    quantisers = {node.output[0]: node for node in model.graph.node if node.op_type == "QuantizeLinear"}

    def scale_and_zero(node: onnx.NodeProto) -> list[float]:
        return [float(numpy_helper.to_array(constants[name]).item()) for name in node.input[1:]]

    del graph.node[:]
    for node in model.graph.node:
        first_half = quantisers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if first_half is None:
            graph.node.append(node)
            continue
        (scale_in, zero_in), (scale_out, zero_out) = scale_and_zero(first_half), scale_and_zero(node)
        factor, offset, product = (f"{node.name}/{label}" for label in ("Factor", "Offset", "Product"))
        graph.initializer.append(numpy_helper.from_array(np.array(scale_out / scale_in, np.float32), factor))
        graph.initializer.append(
            numpy_helper.from_array(np.array((zero_in - zero_out) * scale_out, np.float32), offset)
        )
        graph.node.append(helper.make_node("Mul", [first_half.input[0], factor], [product]))
        graph.node.append(helper.make_node("Add", [product, offset], node.output))
    return copy

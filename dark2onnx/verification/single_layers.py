"""Checks each layer of a bfloat16 or INT8 model by itself.

Their rounding adds up to so much that a halved kernel can hide in it. Here the oracle computes each layer from the
model's own inputs to it, so that nothing adds up.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT
from dark2onnx.model.layouts import Arrays
from dark2onnx.oracle.evaluation import compute
from dark2onnx.runtime.providers import cpu_provider
from dark2onnx.runtime.session import Session
from dark2onnx.verification import comparison, layers
from dark2onnx.verification.subject import Subject


def single_layer_errors(subject: Subject, values: Collection[str], feed: Arrays) -> dict[str, float]:
    """By value, as the provider runs the model. A wrong range or a kernel that overflows shows here."""
    return _errors(subject, values, feed, partial(subject.open_session, subject.model))


def weight_errors(subject: Subject, values: Collection[str], feed: Arrays) -> dict[str, float]:
    """By value, with the rounding of activations taken out, which allows a tighter limit."""
    unrounded = _without_activation_rounding(subject.model)
    # The weights are the same on every provider, and TensorRT would need one more engine.
    opener = partial(subject.open_session, unrounded, provider=cpu_provider(), device=None)
    return _errors(subject, values, feed, opener)


def _errors(
    subject: Subject, values: Collection[str], feed: Arrays, open_session: Callable[..., Session]
) -> dict[str, float]:
    network, (inputs, _) = subject.network, subject.oracle_inputs(feed)
    in_order = [node.output for node in network.nodes_for(values, known=inputs) if node.output in values]

    def exposed_in_order() -> Iterator[Array]:
        for group in layers.in_groups(in_order, network, len(inputs[INPUT])):
            names = [subject.tensors[value] for value in group]
            results = open_session(expose=sorted(names)).run(feed)
            yield from (results[name] for name in names)

    exposed, errors = exposed_in_order(), {}

    def observe(value: str, own: Array) -> Array:
        if value not in values:
            return own
        theirs = layers.as_value(next(exposed), subject.tensors[value], own.shape)
        errors[value] = comparison.rms_error(theirs, own)
        return theirs if theirs.shape == own.shape else own

    compute(network, inputs, values, observe)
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

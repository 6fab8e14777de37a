"""Checks each layer of a model by itself.

Rounding can add up to so much that a halved kernel can hide in it. Here the oracle computes each value from the model's
own inputs to it, so that nothing adds up.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT
from dark2onnx.model.layouts import Arrays
from dark2onnx.oracle.evaluation import compute
from dark2onnx.runtime.providers import cpu_provider
from dark2onnx.runtime.session import Session
from dark2onnx.verification import comparison, layers
from dark2onnx.verification.stored_weights import WEIGHTED_OPS
from dark2onnx.verification.subject import Subject


def errors_as_run(subject: Subject, values: Collection[str], feed: Arrays) -> dict[str, float]:
    """By value, as the provider runs the model. A wrong range or a kernel that overflows shows here."""
    return _errors(subject, values, feed, partial(subject.open_session, subject.model))


def unrounded_errors(subject: Subject, feed: Arrays) -> tuple[dict[str, float], dict[str, float]]:
    """By value, with the rounding of activations taken out: of the steps that have rounded weights, and of the others.

    An activation is a step of its own, so a wrong slope cannot hide in the rounding of the kernel before it.
    """
    network = subject.network
    values = {node.output for node in network.nodes_for(network.last_maps)} & subject.tensors.keys()
    values -= {network.output} if network.task == "detect" else set()
    # This is the same on every provider, and TensorRT would need one more engine.
    opener = partial(subject.open_session, _unrounded(subject.model), provider=cpu_provider(), device=None)
    errors = _errors(subject, values, feed, opener)
    inexact = _inexact_values(subject)
    return (
        {value: error for value, error in errors.items() if value in inexact},
        {value: error for value, error in errors.items() if value not in inexact},
    )


def _inexact_values(subject: Subject) -> set[str]:
    """Those with rounded weights on the way from the last values that the model has."""
    is_quantised = subject.info.plan.number_format.is_quantised
    inexact: set[str] = set()
    for node in subject.network.nodes:
        is_approximated = is_quantised and node.op == ops.Unary("mish")  # by two table look-ups
        follows = any(name in inexact and name not in subject.tensors for name in node.inputs)
        if isinstance(node.op, WEIGHTED_OPS) or is_approximated or follows:
            inexact.add(node.output)
    return inexact


def _errors(
    subject: Subject, values: Collection[str], feed: Arrays, open_session: Callable[..., Session]
) -> dict[str, float]:
    network = subject.network
    inputs, _ = subject.oracle_inputs(feed)
    in_order = [node.output for node in network.nodes_for(values, known=inputs) if node.output in values]

    def exposed_in_order() -> Iterator[Array]:
        for group in layers.in_groups(in_order, network, len(inputs[INPUT])):
            names = [subject.tensors[value] for value in group]
            results = open_session(expose=sorted(names)).run(feed)
            yield from (results[name] for name in names)

    exposed = exposed_in_order()
    errors = {}

    def observe(value: str, own: Array) -> Array:
        if value not in values:
            return own
        theirs = layers.as_value(next(exposed), subject.tensors[value], own.shape)
        errors[value] = comparison.rms_error(theirs, own)
        return theirs if theirs.shape == own.shape else own

    compute(network, inputs, values, observe)
    return errors


def _unrounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each Q/DQ pair becomes the product and sum that it stands for, so one whose halves disagree still shows.

    bfloat16 weights are widened, or OpenVINO would compute in that type. A CPU computes float16 in float32 anyway.
    """
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    quantisers = {node.output[0]: node for node in model.graph.node if node.op_type == "QuantizeLinear"}

    def scale_and_zero(node: onnx.NodeProto) -> list[float]:
        return [float(numpy_helper.to_array(constants[name]).item()) for name in node.input[1:]]

    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.BFLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    del graph.node[:]
    for node in model.graph.node:
        first_half = quantisers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if first_half is None:
            graph.node.append(node)
            continue
        scale_in, zero_in = scale_and_zero(first_half)
        scale_out, zero_out = scale_and_zero(node)
        factor, offset, product = (f"{node.name}/{label}" for label in ("Factor", "Offset", "Product"))
        graph.initializer.append(numpy_helper.from_array(np.array(scale_out / scale_in, np.float32), factor))
        graph.initializer.append(
            numpy_helper.from_array(np.array((zero_in - zero_out) * scale_out, np.float32), offset)
        )
        graph.node.append(helper.make_node("Mul", [first_half.input[0], factor], [product]))
        graph.node.append(helper.make_node("Add", [product, offset], node.output))
    return copy

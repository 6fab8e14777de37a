"""Checks an INT8 model's weights layer by layer.

The rounding of activations adds up to so much that a halved kernel can hide in it. Here that rounding is taken out,
and the oracle computes each layer from the model's own inputs to it, so that nothing adds up.
"""

from collections.abc import Callable, Iterator, Mapping

import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.oracle.evaluation import compute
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
            results = opener(unrounded, provider="cpu", expose=sorted(set(names) - outputs)).run(feed)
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
    """A pair whose halves have different scales stays, and so shows as an error."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    quantisers = {node.output[0]: node for node in copy.graph.node if node.op_type == "QuantizeLinear"}
    for node in copy.graph.node:
        first_half = quantisers.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if first_half and first_half.input[1:] == node.input[1:]:
            node.op_type, node.input[:] = "Identity", first_half.input[:1]
    return copy

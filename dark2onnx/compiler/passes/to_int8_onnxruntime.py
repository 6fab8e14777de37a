"""INT8 as ONNX Runtime's CPU kernels want it: unsigned activations, and a pair before and after each operator."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.body import inner_convs
from dark2onnx.compiler.passes.fold_wide_stem import fold_wide_stem
from dark2onnx.compiler.passes.int8_pairs import PICKING_OPS, Pairs, Statistics
from dark2onnx.compiler.passes.int8_weights import levels_for_cpu, quantise_weights
from dark2onnx.compiler.passes.linear import parameters, set_parameters
from dark2onnx.compiler.passes.mish_without_softplus import mish_without_softplus
from dark2onnx.compiler.passes.pool_before_activation import pool_before_activation
from dark2onnx.compiler.passes.precision_form import PrecisionForm
from dark2onnx.compiler.passes.slice_partial_splits import slice_partial_splits
from dark2onnx.compiler.surgery import Tensor, is_constant, is_output, nodes_of, only_reader, tidy

_RESCALING_OPS = ("LeakyRelu", "Add", "Concat")  # they have integer kernels, and an output range of their own

# Mish is x·σ(g(x)) with g(x) = x + softplus(x − ln 2). Two lines that meet at x = 0 stand in for g. They are a least
# squares fit for normally distributed x, and are within 0.01 of Mish everywhere.
_MISH_OFFSET = 0.279
_MISH_LEFT_SLOPE = 1.102
_MISH_RIGHT_SLOPE = 1.605
_STEPS_IN_OFFSET = 4  # so that a byte spans all of the sigmoid's slope
_GATE_CLOSED = -7.0  # below this, Mish and Swish are within 0.007 of zero


def to_int8_onnxruntime(graph: gs.Graph, chosen: Collection[str], statistics: Mapping[str, Statistics]) -> int:
    """`chosen` names the convolutions to convert."""
    statistics = dict(statistics)
    fold_wide_stem(graph, chosen, statistics)
    slice_partial_splits(graph)
    pool_before_activation(graph)
    tidy(graph)
    emit = Emitter(graph)
    pairs = Pairs(emit, statistics, signed=False)
    wanted = _on_the_way_to(graph, chosen)
    for node in nodes_of(graph, "Conv", *_RESCALING_OPS, *PICKING_OPS):
        emit.near(node)
        if node.name in chosen:
            _convert_conv(graph, emit, pairs, node, statistics[node.inputs[0].name])
        elif _has_kernel(node) and any(y.name in wanted for y in node.outputs):
            _stay_in_integers(pairs, node)
    tidy(graph)
    mish_without_softplus(graph)  # for the layers that stay in float32
    return len(chosen)


def _convert_conv(graph: gs.Graph, emit: Emitter, pairs: Pairs, conv: gs.Node, of_input: Statistics) -> None:
    scale, zero = pairs.parameters(conv.inputs[0])
    pairs.on_input(conv, 0)
    if _misses_direct_kernel(conv):
        # The added channel has zero weights. The runtime keeps Gather in integers, and Pad not.
        conv.inputs[0] = pairs.rounded(emit("Gather", conv.inputs[0], [0, 1, 2, 2], axis=1), scale, zero)
        weights, bias = parameters(conv)
        set_parameters(emit, conv, np.pad(weights, ((0, 0), (0, 1), (0, 0), (0, 0))), bias)
    quantise_weights(emit, conv, of_input, levels_for_cpu(conv), scale)
    x = conv.outputs[0]
    if gated := _gated_activation(graph, x):
        gate, product = gated
        low, high = pairs.ranges[x.name]
        pairs.ranges[x.name] = max(low, _GATE_CLOSED), high
        pairs.on_output(conv, 0)
        logits = _mish_logits(emit, x) if gate.op == "Softplus" else x
        product.inputs[1] = pairs.rounded(emit("Sigmoid", logits), np.array(1 / 255, np.float32), np.array(0, np.uint8))
        pairs.on_output(product, 0)
    else:
        # A ReLU or a clip before the pair costs nothing: the runtime folds it into the pair.
        pairs.on_output(only_reader(graph, x, "Relu", "Clip") or conv, 0)


def _misses_direct_kernel(conv: gs.Node) -> bool:
    """The direct x86 kernel takes channels in fours, and filters in eights from 16 up. RGB lacks one channel."""
    filters, channels = conv.inputs[1].shape[:2]
    return bool(channels == 3 and conv.attrs["group"] == 1 and filters >= 16 and filters % 8 == 0)


def _gated_activation(graph: gs.Graph, x: Tensor) -> tuple[gs.Node, gs.Node] | None:
    """The first and last nodes of a Swish or a Mish, if that is all that reads `x`."""
    readers = {node.op: node for node in x.outputs}
    if len(x.outputs) != 2 or is_output(graph, x):
        return None
    first = readers.get("Sigmoid") or readers.get("Softplus")
    gate = only_reader(graph, first.outputs[0], "Tanh") if first and first.op == "Softplus" else first
    product = gate and only_reader(graph, gate.outputs[0], "Mul")
    return (first, product) if product and product.inputs[0] is x else None


def _mish_logits(emit: Emitter, x: Tensor) -> Tensor:
    """A table look-up in integers. The pair's two halves differ, which multiplies and adds at no cost."""
    step = _MISH_OFFSET / _STEPS_IN_OFFSET
    bent = emit("LeakyRelu", x, alpha=_MISH_LEFT_SLOPE / _MISH_RIGHT_SLOPE)
    whole = emit("QuantizeLinear", bent, step / _MISH_RIGHT_SLOPE, np.uint8(128))
    return emit("DequantizeLinear", whole, step, np.uint8(128 - _STEPS_IN_OFFSET))


def _has_kernel(node: gs.Node) -> bool:
    return node.op in PICKING_OPS or (node.op in _RESCALING_OPS and not any(map(is_constant, node.inputs)))


def _stay_in_integers(pairs: Pairs, node: gs.Node) -> None:
    if not any(map(pairs.is_rounded, node.inputs)):
        return
    if node.op in PICKING_OPS:
        pairs.ranges |= {y.name: pairs.ranges[node.inputs[0].name] for y in node.outputs}
    else:
        for index in range(len(node.inputs)):
            pairs.on_input(node, index)
    for index in range(len(node.outputs)):
        pairs.on_output(node, index)


def _on_the_way_to(graph: gs.Graph, convs: Collection[str]) -> set[str]:
    """The tensors that reach one of these convolutions through operators that have integer kernels."""
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        if node.name in convs or (_has_kernel(node) and any(y.name in wanted for y in node.outputs)):
            wanted.update(x.name for x in node.inputs)
    return wanted


FORM = PrecisionForm(lambda graph, _: inner_convs(graph), to_int8_onnxruntime)

"""INT8 as OpenVINO wants it: unsigned pairs on the inputs of convolutions, and none before an activation.

It then runs a convolution, any activation and the rounding for the next convolution as one kernel.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.body import data_inputs, inner_convs
from dark2onnx.compiler.passes.int8_pairs import PICKING_OPS, SMALLEST_SCALE, Pairs, Statistics
from dark2onnx.compiler.passes.int8_weights import levels_for_cpu, quantise_weights
from dark2onnx.compiler.passes.linear import is_depthwise, parameters, set_parameters
from dark2onnx.compiler.passes.precision_form import PrecisionForm
from dark2onnx.compiler.passes.slice_partial_splits import slice_partial_splits
from dark2onnx.compiler.surgery import Tensor, is_output, nodes_of, producer, tidy

_LARGEST_BOOST = 16  # a channel that was quiet on the calibration pictures may not be on others


def to_int8_openvino(graph: gs.Graph, chosen: Collection[str], statistics: Mapping[str, Statistics]) -> int:
    """`chosen` names the convolutions to convert."""
    slice_partial_splits(graph)
    tidy(graph)
    emit = Emitter(graph)
    movers = _integer_movers(graph, chosen, statistics)
    statistics = dict(statistics)
    for conv in nodes_of(graph, "Conv"):
        source = producer(conv.inputs[0])
        if conv.name in chosen and is_depthwise(conv) and source is not None and source.name not in movers:
            _level_channels(emit, conv, statistics)
    tidy(graph)
    pairs = Pairs(emit, statistics, signed=False)
    _share_ranges(pairs, movers.values())
    for node in list(graph.nodes):
        emit.near(node)
        if node.name in chosen:
            quantise_weights(emit, node, statistics[node.inputs[0].name], levels_for_cpu(node))
            pairs.on_input(node, 0)
        elif node.name in movers:
            for index in data_inputs(node):
                pairs.on_input(node, index)
            for y in node.outputs:
                pairs.mark_rounded(y)
        elif node.op == "Add":
            pairs.on_skip(node)
    return len(chosen)


def _data(node: gs.Node) -> list[Tensor]:
    return [*(node.inputs[index] for index in data_inputs(node)), *node.outputs]


def _integer_movers(graph: gs.Graph, chosen: Collection[str], measured: Collection[str]) -> dict[str, gs.Node]:
    """By name: the nodes that only move values, and whose readers all take integers."""
    movers: dict[str, gs.Node] = {}
    for node in reversed(list(nodes_of(graph, "Concat", *PICKING_OPS))):
        is_inner = all(x.name in measured and not is_output(graph, x) for x in _data(node))
        readers = {reader.name for y in node.outputs for reader in y.outputs}
        if is_inner and all(name in chosen or name in movers for name in readers):
            movers[node.name] = node
    return movers


def _share_ranges(pairs: Pairs, movers: Iterable[gs.Node]) -> None:
    """One range for all tensors that these nodes connect, so that they copy bytes as they are."""
    groups: dict[str, set[str]] = {}
    for node in movers:
        names = [tensor.name for tensor in _data(node)]
        group = set(names).union(*(groups.get(name, ()) for name in names))
        groups |= dict.fromkeys(group, group)
    for name, group in groups.items():
        lows, highs = zip(*(pairs.ranges[member] for member in group), strict=True)
        pairs.ranges[name] = min(lows), max(highs)


def _level_channels(emit: Emitter, depthwise: gs.Node, statistics: dict[str, Statistics]) -> None:
    """Scale each channel of the input up to the tensor's range, and its filter down to match.

    Each filter has a scale of its own, so the weights lose nothing, and OpenVINO folds the product into the rounding.
    """
    of_input = statistics[depthwise.inputs[0].name]
    low, high = of_input.range
    used = np.maximum(  # the share of that range, by channel
        of_input.highs.max(axis=0) / max(high, SMALLEST_SCALE), of_input.lows.min(axis=0) / min(low, -SMALLEST_SCALE)
    )
    factors = 1 / np.maximum(used / max(used.max(), SMALLEST_SCALE), 1 / _LARGEST_BOOST)
    weights, bias = parameters(depthwise)
    set_parameters(emit, depthwise, weights / factors[:, None, None, None], bias)
    depthwise.inputs[0] = emit("Mul", depthwise.inputs[0], factors[:, None, None])
    statistics[depthwise.inputs[0].name] = of_input.times(factors)


# Its kernels can give float32 sums, so the last convolutions need not be left out.
FORM = PrecisionForm(lambda graph, _: list(nodes_of(graph, "Conv")) if inner_convs(graph) else [], to_int8_openvino)

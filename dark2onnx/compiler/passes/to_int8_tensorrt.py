"""INT8 as TensorRT wants it: signed, symmetric pairs on the inputs of convolutions and on residual skips."""

from collections.abc import Collection, Mapping

import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.body import inner_convs
from dark2onnx.compiler.passes.int8_pairs import Pairs, Statistics
from dark2onnx.compiler.passes.int8_weights import quantise_weights
from dark2onnx.compiler.passes.precision_form import PrecisionForm
from dark2onnx.compiler.surgery import nodes_of


def to_int8_tensorrt(graph: gs.Graph, chosen: Collection[str], statistics: Mapping[str, Statistics]) -> int:
    """`chosen` names the convolutions to convert."""
    emit = Emitter(graph)
    pairs = Pairs(emit, statistics, signed=True)
    for node in nodes_of(graph, "Conv", "Add"):
        emit.near(node)
        if node.name in chosen:
            quantise_weights(emit, node, statistics[node.inputs[0].name], levels=127)
            pairs.on_input(node, 0)
        elif node.op == "Add":
            pairs.on_skip(node)
    return len(chosen)


FORM = PrecisionForm(lambda graph, _: inner_convs(graph), to_int8_tensorrt)

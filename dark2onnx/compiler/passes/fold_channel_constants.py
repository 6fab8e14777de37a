"""Fold a constant for each channel, added or multiplied, into the convolution before or after it.

These are the implicit layers of YOLOR and YOLOv7, and the deviation that normalises an input.
"""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import parameters, set_parameters
from dark2onnx.compiler.surgery import Tensor, is_constant, nodes_of, only_reader, producer, take_over


def fold_channel_constants(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = sum(_fold_backward(emit, node) for node in nodes_of(graph, "Add", "Mul"))
    return count + sum(_fold_forward(emit, node) for node in reversed(list(nodes_of(graph, "Add", "Mul"))))


def _operands(node: gs.Node) -> tuple[Tensor, Array] | None:
    """The map, and the constant's value for each of its channels."""
    for x, other in (node.inputs, node.inputs[::-1]):
        if repeat := producer(other, "Expand"):  # for a dynamic batch
            other = repeat.inputs[0]
        if is_constant(other) and not is_constant(x) and x.shape is not None and len(x.shape) == 4:
            channels = x.shape[1]
            if other.shape[1:] in ((channels, 1, 1), (1, 1, 1)) and x.shape == node.outputs[0].shape:
                return x, np.broadcast_to(other.values[0].ravel(), channels)
    return None


def _fold_backward(emit: Emitter, node: gs.Node) -> bool:
    if (operands := _operands(node)) is None:
        return False
    x, values = operands
    conv = producer(x, "Conv")
    if conv is None or only_reader(emit.graph, x) is None:
        return False
    weights, bias = parameters(conv)
    if node.op == "Mul":
        set_parameters(emit, conv, weights * values[:, None, None, None], bias * values)
    else:
        set_parameters(emit, conv, weights, bias + values)
    take_over(node.outputs[0], x)
    return True


def _fold_forward(emit: Emitter, node: gs.Node) -> bool:
    operands = _operands(node)
    conv = only_reader(emit.graph, node.outputs[0], "Conv")
    # Padding adds zeros, which a shift would have to leave alone.
    if operands is None or conv is None or (node.op == "Add" and any(conv.attrs["pads"])):
        return False
    x, values = operands
    weights, bias = parameters(conv)
    groups = conv.attrs["group"]
    by_filter = np.repeat(values.reshape(groups, -1), len(weights) // groups, axis=0)
    scaled = weights * by_filter[:, :, None, None]
    if node.op == "Mul":
        set_parameters(emit, conv, scaled, bias)
    else:
        set_parameters(emit, conv, weights, bias + scaled.sum(axis=(1, 2, 3), dtype=np.float64))
    node.inputs.clear()
    conv.inputs[0] = x
    return True

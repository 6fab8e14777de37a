"""Pad channel counts with zero filters to whole vector blocks.

ONNX Runtime keeps maps in blocks of 8 or 16 channels, but leaves that layout for any count that is under one block or
not a multiple of 4, and pays for a reorder and a slower kernel.
"""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_depthwise, parameters, set_parameters
from dark2onnx.compiler.surgery import Tensor, is_constant, is_output, nodes_of, rename_to_view

# These treat each channel by itself, and give finite values on zeros.
_PER_CHANNEL = {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "Softplus", "Elu", "Add", "Mul", "Identity", "Resize"}
_PER_CHANNEL |= {"MaxPool", "AveragePool", "GlobalAveragePool"}


def pad_channels(graph: gs.Graph, block: int) -> int:
    emit = Emitter(graph)
    seen = set[str]()
    count = 0
    for conv in nodes_of(graph, "Conv"):
        start = conv.outputs[0]
        channels = len(conv.inputs[1].values)
        if start.name in seen or channels % block == 0 or (channels > block and channels % 4 == 0):
            continue
        tensors, nodes = _tied_to(start)
        if all(_can_pad(graph, tensor, channels) for tensor in tensors):
            _pad(emit, tensors, nodes, -channels % block)
            count += 1
        seen.update(tensor.name for tensor in tensors)
    return count


def _passes_channels(node: gs.Node) -> bool:
    has_table = node.op in ("Add", "Mul") and any(is_constant(x) and x.values.ndim for x in node.inputs)
    return (node.op in _PER_CHANNEL and not has_table) or is_depthwise(node)


def _tied_to(start: Tensor) -> tuple[list[Tensor], list[gs.Node]]:
    """The tensors that must keep the same channels as `start`, and the nodes that touch them."""
    tensors = {start.name: start}
    nodes = {}
    waiting = [start]
    while waiting:
        tensor = waiting.pop()
        for node in (*tensor.inputs, *tensor.outputs):
            nodes[node.name] = node
            for other in (*node.inputs, *node.outputs) if _passes_channels(node) else ():
                if other.name and not is_constant(other) and other.name not in tensors:
                    tensors[other.name] = other
                    waiting.append(other)
    return list(tensors.values()), list(nodes.values())


def _can_pad(graph: gs.Graph, tensor: Tensor, channels: int) -> bool:
    def adapts(node: gs.Node) -> bool:
        return _passes_channels(node) or (node.op == "Conv" and node.attrs["group"] == 1)

    same_channels = not tensor.shape or tensor.shape[1] == channels
    is_inner = tensor.inputs and not is_output(graph, tensor)
    return bool(is_inner and same_channels and all(map(adapts, (*tensor.inputs, *tensor.outputs))))


def _pad(emit: Emitter, tensors: list[Tensor], nodes: list[gs.Node], extra: int) -> None:
    names = {tensor.name for tensor in tensors}
    for conv in (node for node in nodes if node.op == "Conv"):
        depthwise = is_depthwise(conv)
        more_filters = extra * (conv.outputs[0].name in names)
        more_channels = extra * (conv.inputs[0].name in names and not depthwise)
        weights, bias = parameters(conv)
        weights = np.pad(weights, ((0, more_filters), (0, more_channels), (0, 0), (0, 0)))
        set_parameters(emit, conv, weights, np.pad(bias, (0, more_filters)))
        conv.attrs["group"] += extra * depthwise
    for tensor in tensors:
        rename_to_view(tensor, "padded")
        if tensor.shape:
            tensor.shape = [tensor.shape[0], tensor.shape[1] + extra, *tensor.shape[2:]]

"""Reorder the filters that feed a head, so that its candidates need one Reshape and no Transpose."""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import parameters, set_parameters
from dark2onnx.compiler.surgery import Tensor, is_constant, is_output, nodes_of, producer, rename_to_view


def order_head_filters(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for transpose in nodes_of(graph, "Transpose"):
        reshape = producer(transpose.inputs[0], "Reshape")
        if reshape is None or list(transpose.attrs["perm"]) != [0, 2, 1, 3] or not is_constant(reshape.inputs[1]):
            continue
        _, anchors, entries, rest = reshape.inputs[1].values
        chain = _back_to_convolution(graph, reshape.inputs[0])
        readers = transpose.outputs[0].outputs
        if rest != -1 or not chain or [node.op for node in readers] != ["Reshape"]:
            continue
        conv = chain[-1].inputs[0]
        order = np.arange(anchors * entries).reshape(anchors, entries).T.ravel()
        set_parameters(emit, conv, *(array[order] for array in parameters(conv)))
        for tensor in chain:
            rename_to_view(tensor, f"anchors_last={anchors}")
        readers[0].inputs[0] = chain[0]
        count += 1
    return count


def _back_to_convolution(graph: gs.Graph, tensor: Tensor) -> list[Tensor]:
    """The tensors from this one back to a convolution's output, or none if anything else sees their channels."""
    chain = []
    while sum(node.op != "Shape" for node in tensor.outputs) == 1 and not is_output(graph, tensor):
        chain.append(tensor)
        if (conv := producer(tensor, "Conv")) is not None:
            return chain if conv.attrs["group"] == 1 else []
        if (activation := producer(tensor, "Sigmoid")) is None:
            break
        tensor = activation.inputs[0]
    return []

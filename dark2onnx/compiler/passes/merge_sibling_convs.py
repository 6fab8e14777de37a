"""Run the 1×1 convolutions that read one tensor as a single wider one, with one activation, and split the result.

Every cross-stage block has such a pair. On a GPU this trades several kernel launches for one Split.
"""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_plain_conv, parameters
from dark2onnx.compiler.surgery import Tensor, is_output, nodes_of, take_over, typed

_ACTIVATION_OPS = ("LeakyRelu", "Relu", "Sigmoid", "Softplus", "Tanh", "Mul")

Recipe = tuple[tuple[str, tuple[tuple[str, object], ...], tuple[int, ...]], ...]  # op, attributes, input positions


def merge_sibling_convs(graph: gs.Graph) -> int:
    families: dict[tuple[str, Recipe], list[tuple[gs.Node, Tensor]]] = {}
    for conv in nodes_of(graph, "Conv"):
        if is_plain_conv(conv, 1) and (found := _activation(graph, conv.outputs[0])):
            families.setdefault((conv.inputs[0].name, found[0]), []).append((conv, found[1]))
    emit = Emitter(graph)
    count = 0
    for (_, recipe), siblings in families.items():
        if len(siblings) < 2:
            continue
        first = siblings[0][0]
        weights, bias = (
            np.concatenate(arrays) for arrays in zip(*(parameters(conv) for conv, _ in siblings), strict=True)
        )
        batch, _, *sides = first.outputs[0].shape
        shape = [batch, len(weights), *sides]
        tensors = [typed(emit.near(first)("Conv", first.inputs[0], weights, bias, **first.attrs), shape)]
        for op, attributes, inputs in recipe:
            tensors.append(typed(emit(op, *(tensors[index] for index in inputs), **dict(attributes)), shape))
        sizes = [result.shape[1] for _, result in siblings]
        for (_, result), part in zip(
            siblings, emit.several("Split", len(sizes), tensors[-1], sizes, axis=1), strict=True
        ):
            take_over(result, part)
        count += len(siblings) - 1
    return count


def _activation(graph: gs.Graph, start: Tensor) -> tuple[Recipe, Tensor] | None:
    """The element-wise nodes that depend on `start` alone, and their result, if nothing else sees their insides."""
    tensors = [start]
    nodes = list[gs.Node]()
    while len(nodes) < 3:
        names = {tensor.name for tensor in tensors}
        readers = (node for node in tensors[-1].outputs if node.op in _ACTIVATION_OPS)
        node = next((node for node in readers if all(x.name in names for x in node.inputs)), None)
        if node is None:
            break
        nodes.append(node)
        tensors.append(node.outputs[0])
    inside = {id(node) for node in nodes}
    if not nodes or any(is_output(graph, x) or any(id(node) not in inside for node in x.outputs) for x in tensors[:-1]):
        return None
    return tuple(
        (node.op, tuple(node.attrs.items()), tuple(map(tensors.index, node.inputs))) for node in nodes
    ), tensors[-1]

"""Finding the part of a finished model that computes some of its tensors."""

from collections.abc import Collection, Iterable

import onnx


def tensors_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, with those of the nodes in its body."""
    return [*node.input, *(name for attribute in node.attribute for inner in attribute.g.node for name in inner.input)]


def nodes_for(graph: onnx.GraphProto, names: Iterable[str], known: Collection[str] = ()) -> list[onnx.NodeProto]:
    """The nodes that compute these tensors from the `known` ones and the graph's inputs, in order."""
    wanted = set(names)
    nodes = []
    for node in reversed(graph.node):
        if wanted.intersection(node.output) and not any(name in known for name in node.output):
            wanted.update(tensors_read(node))
            nodes.append(node)
    return nodes[::-1]

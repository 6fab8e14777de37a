"""The part of a graph that may run at reduced precision."""

import onnx_graphsurgeon as gs

from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.surgery import is_constant


def body_nodes(graph: gs.Graph) -> list[gs.Node]:
    """The nodes from the first weighted layers to the last. Preprocessing lies before them, and decoding after."""
    after = set[str]()
    before = set[str]()
    for node in graph.nodes:
        if node.op in LINEAR_OPS or (node.op != "Shape" and any(x.name in after for x in node.inputs)):
            after.update(x.name for x in node.outputs)
    for node in reversed(graph.nodes):
        if node.op in LINEAR_OPS or (node.op != "Shape" and any(x.name in before for x in node.outputs)):
            before.update(x.name for x in node.inputs if not is_constant(x))
    return [
        node
        for node in graph.nodes
        if node.op in LINEAR_OPS or any(x.name in after and x.name in before for x in node.outputs)
    ]


def inner_convs(graph: gs.Graph) -> list[gs.Node]:
    """The convolutions that feed another weighted layer. Boxes and scores are decoded from what the others give."""
    body = body_nodes(graph)
    inside = {node.name for node in body}
    return [node for node in body if node.op == "Conv" and any(x.name in inside for x in node.outputs[0].outputs)]


def data_inputs(node: gs.Node) -> list[int]:
    """The positions that have the node's own element type. The others hold shapes, indices or scales."""
    if node.op in ("Resize", "Split", "Slice", "Gather", "Reshape"):
        return [0]
    return [0, 2] if node.op == "Pad" else list(range(len(node.inputs)))

"""The part of a graph that may run at reduced precision."""

import onnx_graphsurgeon as gs

from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.surgery import is_constant


def body_nodes(graph: gs.Graph) -> list[gs.Node]:
    """The nodes from the first weighted layers to the last. Preprocessing lies before them, and decoding after."""
    after, before = set[str](), set[str]()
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

"""Remove the nodes that no output needs."""

import onnx_graphsurgeon as gs

from dark2onnx.compiler.surgery import tidy


def drop_dead_branches(graph: gs.Graph) -> int:
    return tidy(graph)

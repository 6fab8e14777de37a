"""Writes Splits in a form that every OpenCV reads rightly.

OpenCV 4.5.5 to 4.7 ignore the sizes of a Split where they are an input, as they are from opset 13 on, and split evenly.
"""

from itertools import accumulate, pairwise

import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter, replace_nodes
from dark2onnx.compiler.surgery import Tensor


def drop_split_sizes(graph: gs.Graph) -> None:
    """An even Split needs no sizes, and an uneven one becomes Slices."""
    replace_nodes(graph, _without_sizes)


def _without_sizes(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    if node.op != "Split" or len(node.inputs) == 1:
        return None
    sizes = node.inputs.pop().values.tolist()
    if len(set(sizes)) == 1:
        return None
    edges = pairwise(accumulate(sizes, initial=0))
    return [emit("Slice", node.inputs[0], [start], [stop], [node.attrs["axis"]]) for start, stop in edges]

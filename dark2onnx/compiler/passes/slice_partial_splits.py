"""Replace a Split that has unread parts, as a route group does, with a Slice for each part that is read.

ONNX Runtime keeps a Split in integers only if every one of its outputs is quantised.
"""

from itertools import accumulate

import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import is_output, nodes_of, take_over


def slice_partial_splits(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for split in nodes_of(graph, "Split"):
        read = {index: part for index, part in enumerate(split.outputs) if part.outputs or is_output(graph, part)}
        if len(read) == len(split.outputs):
            continue
        whole = split.inputs[0]
        edges = [0, *accumulate(split.inputs[1].values.tolist())]
        for index, part in read.items():
            take_over(part, emit.near(split)("Slice", whole, [edges[index]], [edges[index + 1]], [split.attrs["axis"]]))
        count += 1
    return count

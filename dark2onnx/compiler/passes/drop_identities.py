"""Remove Identity nodes."""

import onnx_graphsurgeon as gs

from dark2onnx.compiler.surgery import is_output, nodes_of, redirect, take_over


def drop_identities(graph: gs.Graph) -> int:
    count = 0
    for node in nodes_of(graph, "Identity"):
        source = node.inputs[0]
        copy = node.outputs[0]
        if not is_output(graph, copy):
            redirect(copy, source)
            node.inputs.clear()
        elif len(source.inputs) == 1 and len(source.outputs) == 1 and not is_output(graph, source):
            take_over(copy, source)
        else:
            continue  # an output that is also an input, another output or an inner tensor needs its copy
        count += 1
    return count

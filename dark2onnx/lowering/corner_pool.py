"""The CornerPool node, and its definition in standard operators.

A function body cannot branch on a string, so each node also carries `perm`, which swaps the pooled axis with the first,
and `backwards`, which says from which end the maximum runs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, List  # noqa: UP035 - graphsurgeon knows attribute types only by this alias

import onnx_graphsurgeon as gs
from onnx import helper

from dark2onnx.ir import ops
from dark2onnx.options import Options
from dark2onnx.surgery import OPSET, Emitter, Tensor, is_static, nodes_of, take_over, tidy

DOMAIN, OP_TYPE = "dark2onnx", "CornerPool"

# From the map with its pooled axis first, and the attribute `backwards` or a reference to it.
Body = Callable[[Emitter, Tensor, Any], Tensor]


def corner_pool(emit: Emitter, op: ops.CornerPool, x: Tensor) -> Tensor:
    perm = [2, 1, 0, 3] if op.direction in ("top", "bottom") else [3, 1, 2, 0]
    backwards = [int(op.direction in ("top", "left"))]
    return emit(OP_TYPE, x, domain=DOMAIN, direction=op.direction, perm=perm, backwards=backwards)


def doubling(emit: Emitter, lines: Tensor, backwards: Any, longest: int) -> Tensor:
    """Each round takes the maximum with the line 1, 2, 4, … away. Positions are clamped, so nothing is padded."""
    length = emit("Gather", emit("Shape", lines), 0)
    last, positions = emit("Sub", length, 1), emit("Range", 0, length, 1)
    step = emit("Sub", emit("Mul", emit("Constant", value_ints=backwards), 2), 1)
    for power in range(max(1, (longest - 1).bit_length())):
        others = emit("Min", emit("Max", emit("Add", positions, emit("Mul", step, 1 << power)), 0), last)
        lines = emit("Max", lines, emit("Gather", lines, others))
    return lines


def scan(emit: Emitter, lines: Tensor, backwards: Any) -> Tensor:
    """One pass over the lines, for any length."""
    inner = Emitter(gs.Graph(name="running_maximum", opset=OPSET), emit.new_name("Step"))
    best, line = (gs.Variable(inner.new_name(name)) for name in ("Best", "Line"))
    larger = inner("Max", best, line)
    inner.graph.inputs, inner.graph.outputs = [best, line], [larger, inner("Identity", larger)]
    start = emit("Gather", lines, emit("Squeeze", emit("Neg", emit("Constant", value_ints=backwards))))
    directions = {"scan_input_directions": backwards, "scan_output_directions": backwards}
    return emit.several("Scan", 2, start, lines, body=inner.graph, num_scan_inputs=1, **directions)[1]


def pooled(emit: Emitter, body: Body, x: Tensor, perm: Any, backwards: Any) -> Tensor:
    return emit("Transpose", body(emit, emit("Transpose", x, perm=perm), backwards), perm=perm)


def define_corner_pool(graph: gs.Graph, options: Options) -> None:
    """Give the graph's CornerPool nodes their function, or replace them with its body."""
    nodes = list(nodes_of(graph, OP_TYPE))
    if not nodes:
        return
    shapes = [node.inputs[0].shape for node in nodes]
    lengths = [shape[node.attrs["perm"][0]] if shape else None for node, shape in zip(nodes, shapes, strict=True)]
    # Scan is quicker on the CPU and needs no size. But it is control flow, which CUDA graphs and OpenCV cannot run.
    body: Body = partial(doubling, longest=max(lengths)) if is_static(lengths) and options.tune != "cpu" else scan  # type: ignore[type-var, arg-type]
    if options.inline_functions:
        emit = Emitter(graph)
        for node in nodes:
            take_over(
                node.outputs[0],
                pooled(emit.near(node), body, node.inputs[0], node.attrs["perm"], node.attrs["backwards"]),
            )
        tidy(graph)
        return
    attributes = dict.fromkeys(("direction", "perm", "backwards"))
    function = gs.Function(OP_TYPE, DOMAIN, inputs=[gs.Variable("X")], opset=OPSET, attrs=attributes)
    references = (gs.Node.AttributeRef(name, List[int]) for name in ("perm", "backwards"))  # noqa: UP006
    function.outputs = [pooled(Emitter(function, OP_TYPE), body, function.inputs[0], *references)]
    graph.functions = [function]
    graph.import_domains = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]

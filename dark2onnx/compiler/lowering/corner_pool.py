"""The CornerPool node, and its definition in standard operators.

A function body cannot branch on a string, so each node also carries what its `direction` means to the body.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, List  # noqa: UP035 - graphsurgeon knows attribute types only by this alias

import onnx_graphsurgeon as gs
from onnx import helper

from dark2onnx.compiler.emitter import OPSET, Emitter
from dark2onnx.compiler.surgery import Tensor, is_static, nodes_of, take_over, tidy
from dark2onnx.ir import ops
from dark2onnx.model.plan import BuildPlan

DOMAIN = "dark2onnx"
OP_TYPE = "CornerPool"


def corner_pool(emit: Emitter, op: ops.CornerPool, x: Tensor) -> Tensor:
    return emit(OP_TYPE, x, domain=DOMAIN, direction=op.direction)


def one_max_pool(emit: Emitter, x: Tensor, perm: Any, pads: Any, longest: int) -> Tensor:
    """A window as long as the longest map, padded on one side. `perm` makes the pooled axis the vertical one.

    The window is the same for every node, because TensorRT cannot take kernel_shape from a function's attribute.
    """
    pooled = emit("MaxPool", emit("Transpose", x, perm=perm), kernel_shape=[longest, 1], pads=pads)
    return emit("Transpose", pooled, perm=perm)


def max_pool_settings(direction: str, longest: int) -> dict[str, list[int]]:
    perm = [0, 1, 2, 3] if direction in ("top", "bottom") else [0, 1, 3, 2]
    return {"perm": perm, "pads": [0, 0, longest - 1, 0] if direction in ("top", "left") else [longest - 1, 0, 0, 0]}


def scan(emit: Emitter, x: Tensor, perm: Any, backwards: Any) -> Tensor:
    """One pass over the lines, for any size. `perm` swaps the pooled axis with the first."""
    inner = Emitter(gs.Graph(name="running_maximum", opset=OPSET), emit.new_name("Step"))
    best, line = (gs.Variable(inner.new_name(name)) for name in ("Best", "Line"))
    larger = inner("Max", best, line)
    inner.graph.inputs, inner.graph.outputs = [best, line], [larger, inner("Identity", larger)]
    lines = emit("Transpose", x, perm=perm)
    start = emit("Gather", lines, emit("Squeeze", emit("Neg", emit("Constant", value_ints=backwards))))
    directions = {"scan_input_directions": backwards, "scan_output_directions": backwards}
    _, maxima = emit.several("Scan", 2, start, lines, body=inner.graph, num_scan_inputs=1, **directions)
    return emit("Transpose", maxima, perm=perm)


def scan_settings(direction: str) -> dict[str, list[int]]:
    perm = [2, 1, 0, 3] if direction in ("top", "bottom") else [3, 1, 2, 0]
    return {"perm": perm, "backwards": [int(direction in ("top", "left"))]}


def define_corner_pool(graph: gs.Graph, plan: BuildPlan) -> None:
    """Give the graph's CornerPool nodes their function, or replace them with its body."""
    nodes = list(nodes_of(graph, OP_TYPE))
    if not nodes:
        return
    is_fixed = all(node.outputs[0].shape and is_static(node.outputs[0].shape[2:]) for node in nodes)
    longest = max(side for node in nodes for side in node.outputs[0].shape[2:]) if is_fixed else 0
    body: Callable[..., Tensor] = partial(one_max_pool, longest=longest) if is_fixed else scan
    emit = Emitter(graph)
    for node in nodes:
        direction = node.attrs["direction"]
        y = node.outputs[0]
        settings = max_pool_settings(direction, longest) if is_fixed else scan_settings(direction)
        node.attrs.update(settings)
        if plan.inline_functions:
            take_over(y, body(emit.near(node), node.inputs[0], **settings))
    if plan.inline_functions:
        tidy(graph)
        return
    attributes = dict.fromkeys(["direction", *settings])
    function = gs.Function(OP_TYPE, DOMAIN, inputs=[gs.Variable("X")], opset=OPSET, attrs=attributes)
    references = {name: gs.Node.AttributeRef(name, List[int]) for name in settings}  # noqa: UP006
    function.outputs = [body(Emitter(function, OP_TYPE), function.inputs[0], **references)]
    graph.functions = [function]
    graph.import_domains = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]

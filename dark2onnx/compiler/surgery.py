"""Searching and rewiring a graphsurgeon graph. The lowering and the passes share it.

A tensor that bears the name of an IR value holds exactly that value, and `verify` relies on this to find the first
layer that differs. A pass that stores a value in another form says so with `rename_to_view`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

VIEW_MARK = "|"

Dim = int | str | None
Tensor = Any  # graphsurgeon has no type information


def scope_of(node: gs.Node) -> str:
    return str(node.name.partition("/")[0])


def network_input(graph: gs.Graph) -> Tensor:
    """The graph's own input, or else the last tensor that its preprocessing makes."""
    return [graph.inputs[0], *(node.outputs[0] for node in graph.nodes if scope_of(node) == "input")][-1]


def typed(tensor: Tensor, shape: Sequence[Dim] | None, dtype: Any = np.float32) -> Tensor:
    tensor.dtype = np.dtype(dtype)
    tensor.shape = None if shape is None else list(shape)
    return tensor


def is_static(dims: Sequence[Dim] | None) -> bool:
    return dims is not None and all(isinstance(dim, int) for dim in dims)


def is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, gs.Constant)


def constant_bytes(graph: gs.Graph) -> int:
    return sum(tensor.values.nbytes for tensor in graph.tensors().values() if is_constant(tensor))


def is_output(graph: gs.Graph, tensor: Tensor) -> bool:
    return any(tensor is output for output in graph.outputs)


def producer(tensor: Tensor, *ops: str) -> gs.Node | None:
    """The node that writes a tensor, if it is one of `ops` (or any, without them)."""
    return next((node for node in tensor.inputs if not ops or node.op in ops), None)


def only_reader(graph: gs.Graph, tensor: Tensor, *ops: str) -> gs.Node | None:
    """The one node that reads a tensor, if nothing else sees it and it is one of `ops` (or any, without them)."""
    if len(tensor.outputs) != 1 or is_output(graph, tensor) or (ops and tensor.outputs[0].op not in ops):
        return None
    return tensor.outputs[0]


def nodes_of(graph: gs.Graph, *ops: str) -> Iterator[gs.Node]:
    """The nodes of these kinds. The graph may be edited meanwhile; nodes that lose their outputs are skipped."""
    return (node for node in list(graph.nodes) if node.op in ops and node.outputs)


def take_over(old: Tensor, new: Tensor) -> None:
    """Let the node that writes the fresh tensor `new` write `old` instead, so that its name and readers stay."""
    writer = new.inputs[0]
    for node in list(old.inputs):
        if len(node.outputs) == 1:
            node.outputs.clear()
            node.inputs.clear()
        else:
            node.outputs[node.outputs.index(old)] = gs.Variable(f"{node.name}/Unused_{node.outputs.index(old)}")
    writer.outputs[writer.outputs.index(new)] = old


def redirect(old: Tensor, new: Tensor) -> None:
    """Let the nodes that read `old` read `new`."""
    for node in list(old.outputs):
        for index, tensor in enumerate(node.inputs):
            if tensor is old:
                node.inputs[index] = new


def rename_to_view(tensor: Tensor, view: str) -> None:
    tensor.name += VIEW_MARK + view


def reads(node: gs.Node) -> list[Tensor]:
    """A node's inputs, with those of any nodes inside it."""
    return [*node.inputs, *(x for body in node.subgraphs() for inner in body.nodes for x in inner.inputs)]


def tidy(graph: gs.Graph) -> int:
    """Drop the nodes that no output needs, and sort the rest, keeping the order of layers. Returns how many went.

    graphsurgeon's own sort recurses, and overflows the stack on deep networks.
    """
    own = {id(node) for node in graph.nodes}

    def writers(tensors: Sequence[Tensor]) -> list[gs.Node]:
        return [node for tensor in tensors for node in tensor.inputs if id(node) in own]

    ordered: dict[int, gs.Node] = {}
    entered: set[int] = set()
    stack = [(node, False) for node in reversed(writers(graph.outputs))]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            ordered[id(node)] = node
        elif id(node) not in entered:
            entered.add(id(node))
            sources = sorted(writers(reads(node)), key=_layer_number, reverse=True)
            stack += [(node, True), *((source, False) for source in sources)]
    dead = [node for node in graph.nodes if id(node) not in ordered]
    for node in dead:
        node.inputs.clear()
        node.outputs.clear()
    graph.nodes = list(ordered.values())
    return len(dead)


def _layer_number(node: gs.Node) -> int:
    number = node.name.partition("_")[0]
    return int(number) if number.isdigit() else 0

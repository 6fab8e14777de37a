"""Adding nodes to a graphsurgeon graph. The lowering and the passes share it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.surgery import Tensor, scope_of

# What the lowering and the passes write. opsets.py translates the finished graph.
OPSET = 17
IR_VERSION = 8


class Emitter:
    """Adds nodes, named after `scope`: `emit("Mul", x, 2.0)`. Python floats become float32, and integers int64."""

    def __init__(self, graph: gs.Graph, scope: str = "") -> None:
        self.graph = graph
        self.scope = scope
        self._taken = {*graph.tensors(), *(node.name for node in graph.nodes)}
        self._counts: Counter[str] = Counter()

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: Any, domain: str | None = None, **attributes: Any) -> list[Tensor]:
        name = self.new_name(op)
        outputs = [gs.Variable(name if index == 0 else self.new_name(op)) for index in range(count)]
        self.graph.nodes.append(gs.Node(op, name, attributes, [self.tensor(x) for x in inputs], outputs, domain))
        return outputs

    def near(self, node: gs.Node) -> "Emitter":
        """Name what follows after the source layer of `node`."""
        self.scope = scope_of(node)
        return self

    def new_name(self, label: str) -> str:
        stem = name = f"{self.scope}/{label}"
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        self._taken.add(name)
        return name

    def tensor(self, value: Any, label: str = "Const") -> Tensor:
        if isinstance(value, gs.Tensor):
            return value
        if value is None:
            return gs.Variable.empty()
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        return gs.Constant(self.new_name(label), array)


def replace_nodes(graph: gs.Graph, rewrite: Callable[[Emitter, gs.Node], list[Tensor] | None]) -> None:
    """Offer each node to `rewrite`, in order, and those of subgraphs too.

    It may edit the node and return None. Or it emits other nodes, and returns a fresh tensor for each of the node's
    outputs. The new nodes then take its place and write its outputs, but for those that nothing reads.
    """
    emit = Emitter(graph)
    nodes = list(graph.nodes)
    results = {output.name for output in graph.outputs}
    graph.nodes = []
    for node in nodes:
        for body in node.subgraphs():
            replace_nodes(body, rewrite)
        emit.scope = node.name
        replacements = rewrite(emit, node)
        if replacements is None:
            graph.nodes.append(node)
            continue
        outputs = list(node.outputs)
        node.inputs.clear()
        node.outputs.clear()
        for output, replacement in zip(outputs, replacements, strict=True):
            (writer,) = replacement.inputs
            if output.outputs or output.name in results:
                writer.outputs = [output]
            else:
                graph.nodes = [other for other in graph.nodes if other is not writer]

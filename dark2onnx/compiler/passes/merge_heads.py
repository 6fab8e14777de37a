"""Decode all heads with one set of nodes, by moving the Concat of their candidates before the decoding."""

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import Tensor, is_constant, nodes_of, producer, take_over

_CANDIDATE_AXIS = 2
_ELEMENT_WISE = ("Sigmoid", "Exp", "Add", "Sub", "Mul")
_ALONG_ROWS = ("Split", "Concat", "Softmax")


def merge_heads(graph: gs.Graph) -> int:
    emit = Emitter(graph, "decode")
    count = 0
    for concat in nodes_of(graph, "Concat"):
        joins_candidates = concat.attrs["axis"] == _CANDIDATE_AXIS and len(concat.outputs[0].shape or ()) == 3
        if joins_candidates and _alike(concat.inputs):
            take_over(concat.outputs[0], _Merger(emit).join(list(concat.inputs)))
            count += 1
    return count


def _alike(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors come from nodes that differ only in their data, and treat each candidate by itself."""
    nodes = [producer(tensor, *_ELEMENT_WISE, *_ALONG_ROWS) for tensor in tensors]
    first = nodes[0]
    if first is None or (first.op in _ALONG_ROWS and first.attrs["axis"] != 1):
        return False
    for node, tensor in zip(nodes, tensors, strict=True):
        if node is None or (node.op, node.attrs, len(node.inputs)) != (first.op, first.attrs, len(first.inputs)):
            return False
        if node.outputs.index(tensor) != first.outputs.index(tensors[0]):
            return False
        if not all(_can_join(mine, theirs) for mine, theirs in zip(node.inputs, first.inputs, strict=True)):
            return False
    return True


def _is_setting(tensor: Tensor) -> bool:
    """A constant that is not a table with a column for each candidate."""
    return is_constant(tensor) and tensor.values.ndim != 3


def _can_join(a: Tensor, b: Tensor) -> bool:
    if _is_setting(a) or _is_setting(b):
        return _is_setting(a) and _is_setting(b) and np.array_equal(a.values, b.values)
    return is_constant(a) == is_constant(b) and (not a.shape or not b.shape or a.shape[1] == b.shape[1])


class _Merger:
    def __init__(self, emit: Emitter) -> None:
        self._emit = emit
        self._outputs: dict[tuple[str, ...], list[Tensor]] = {}

    def join(self, tensors: list[Tensor]) -> Tensor:
        """The tensors side by side along the candidate axis."""
        first = tensors[0]
        if _is_setting(first):
            return first
        if is_constant(first):
            return self._emit.tensor(np.concatenate([tensor.values for tensor in tensors], _CANDIDATE_AXIS), "Table")
        if not _alike(tensors):
            return self._once(tensors, "Concat", 1, tensors, {"axis": _CANDIDATE_AXIS})[0]
        nodes = [tensor.inputs[0] for tensor in tensors]
        inputs = [self.join(list(group)) for group in zip(*(node.inputs for node in nodes), strict=True)]
        outputs = self._once(nodes, nodes[0].op, len(nodes[0].outputs), inputs, nodes[0].attrs)
        return outputs[nodes[0].outputs.index(first)]

    def _once(
        self, originals: Sequence[Tensor], op: str, count: int, inputs: list[Tensor], attributes: dict[str, object]
    ) -> list[Tensor]:
        key = (op, *(original.name for original in originals))
        if key not in self._outputs:
            self._outputs[key] = self._emit.several(op, count, *inputs, **attributes)  # type: ignore[arg-type]
        return self._outputs[key]

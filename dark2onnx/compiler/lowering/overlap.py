"""Which (box, class) pairs would suppress which.

Every operator on the matrix reads or writes all of it, so whatever belongs to one pair alone is computed beforehand.
"""

from typing import NamedTuple

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.lowering.shapes import to_float
from dark2onnx.compiler.surgery import Tensor, typed
from dark2onnx.ir.rules import NmsRule

_TINY = 1e-18  # keeps an empty box from dividing by zero. Its square is still a float32


class _BoxParts(NamedTuple):
    left: Tensor
    top: Tensor
    right: Tensor
    bottom: Tensor
    x: Tensor
    y: Tensor
    width: Tensor
    height: Tensor
    area: Tensor
    label: Tensor
    priority: Tensor


def describe_pairs(emit: Emitter, corners: Tensor, label: Tensor, priority: Tensor) -> Tensor:
    """[B, facts, K], from corners [B, 4, K] in fractions of the frame. A higher priority is a better pair."""
    low, high = emit.several("Split", 2, corners, [2, 2], axis=1)
    centre = emit("Mul", emit("Add", low, high), 0.5)
    size = emit("Add", emit("Sub", high, low), _TINY)
    area = emit("Mul", *emit.several("Split", 2, size, [1, 1], axis=1))
    table = emit("Concat", corners, centre, size, area, label, priority, axis=1)
    return typed(table, [None, len(_BoxParts._fields), None])


def suppression_matrix(emit: Emitter, rows: Tensor, columns: Tensor, rule: NmsRule, threshold: float) -> Tensor:
    """[B, M, K], with 1 where the pair of the row, if kept, suppresses that of the column."""
    sizes = [1] * len(_BoxParts._fields)
    a = _BoxParts(*emit.several("Split", len(sizes), emit("Transpose", rows, perm=[0, 2, 1]), sizes, axis=2))
    b = _BoxParts(*emit.several("Split", len(sizes), columns, sizes, axis=1))

    def squared_length(x: Tensor, y: Tensor) -> Tensor:
        return emit("Add", emit("Mul", x, x), emit("Mul", y, y))

    # Negative where the boxes lie apart.
    across = emit("Sub", emit("Min", a.right, b.right), emit("Max", a.left, b.left))
    down = emit("Sub", emit("Min", a.bottom, b.bottom), emit("Max", a.top, b.top))
    shared = emit("Mul", emit("Relu", across), emit("Relu", down))
    overlap = emit("Div", shared, emit("Sub", emit("Add", a.area, b.area), shared))
    if rule.distance_power is not None:
        distance = squared_length(emit("Sub", a.x, b.x), emit("Sub", a.y, b.y))
        enclosing_width = emit("Sub", emit("Add", a.width, b.width), across)
        enclosing_height = emit("Sub", emit("Add", a.height, b.height), down)
        ratio = emit("Div", distance, squared_length(enclosing_width, enclosing_height))
        overlap = emit("Sub", overlap, emit("Pow", ratio, rule.distance_power))
    competes = emit("And", emit("Equal", a.label, b.label), emit("Greater", a.priority, b.priority))
    return to_float(emit, emit("And", competes, emit("Greater", overlap, threshold)))

"""CornerNet's pairing of the best top-left and bottom-right corners."""

from dataclasses import dataclass

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import Tensor
from dark2onnx.ir import ops


@dataclass(frozen=True)
class _Corners:
    """Each tensor is [B, rows, corners, 1] for the top left, and [B, rows, 1, corners] for the bottom right."""

    score: Tensor
    label: Tensor
    cell: Tensor  # x, y
    point: Tensor
    tag: Tensor


def _best_corners(emit: Emitter, count: int, peaks: Tensor, tags: Tensor, offsets: Tensor, new_axis: int) -> _Corners:
    score, position = emit.several("TopK", 2, emit("Reshape", peaks, [0, 1, -1]), [count], axis=2)
    width = dims(emit, peaks, 3)
    area = emit("Mul", dims(emit, peaks, 2), width)
    label = emit("Div", position, area)
    flat = emit("Sub", position, emit("Mul", label, area))
    row = emit("Div", flat, width)
    cell = to_float(emit, emit("Concat", emit("Sub", flat, emit("Mul", row, width)), row, axis=1))

    def read(x: Tensor, rows: int) -> Tensor:
        return emit("GatherElements", emit("Reshape", x, [0, rows, -1]), emit("Expand", flat, [1, rows, 1]), axis=2)

    fields = (score, to_float(emit, label), cell, emit("Add", cell, read(offsets, 2)), read(tags, 1))
    return _Corners(*(emit("Unsqueeze", field, [new_axis]) for field in fields))


def pair_corners(emit: Emitter, op: ops.PairCorners, *inputs: Tensor) -> Tensor:
    *maps, images = inputs
    first = _best_corners(emit, op.corners, maps[0], maps[2], maps[4], 3)
    second = _best_corners(emit, op.corners, maps[1], maps[3], maps[5], 2)
    cells = emit("Reshape", to_float(emit, dims(emit, maps[0], 3, 2)), [1, 2, 1, 1])

    def least(x: Tensor) -> Tensor:
        return emit("ReduceMin", x, axes=[1])

    score = emit("Mul", emit("Add", first.score, second.score), 0.5)
    faults = [
        emit("Equal", score, 0.0),  # neither is a peak
        emit("Not", emit("Equal", first.label, second.label)),
        emit("Greater", emit("Abs", emit("Sub", first.tag, second.tag)), op.tag_distance),
        emit("Less", least(emit("Sub", second.point, first.point)), 0.0),
    ]
    if op.no_border:
        # OpenVINO miscompiles a ReduceMin that reads an Unsqueeze, so both start with a subtraction.
        margins = (emit("Sub", first.cell, 0.5), emit("Sub", emit("Sub", cells, 1.5), second.cell))
        faults += [emit("Less", least(margin), 0.0) for margin in margins]
    rejected = faults[0]
    for fault in faults[1:]:
        rejected = emit("Or", rejected, fault)
    scale = emit("Div", emit("Reshape", to_float(emit, dims(emit, images, 3, 2)), [1, 2, 1, 1]), cells)
    fields = (emit("Mul", first.point, scale), emit("Mul", second.point, scale), score, first.label)
    rows = emit("Concat", *(emit("Expand", field, [1, 1, op.corners, op.corners]) for field in fields), axis=1)
    rows = emit("Reshape", emit("Where", rejected, 0.0, rows), [0, 6, -1])
    order = emit.several("TopK", 2, emit("Slice", rows, [4], [5], [1]), [op.kept], axis=2)[1]
    return emit("Transpose", emit("GatherElements", rows, emit("Expand", order, [1, 6, 1]), axis=2), perm=[0, 2, 1])

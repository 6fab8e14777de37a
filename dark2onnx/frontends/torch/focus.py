"""The rearrangement that YOLOv5 calls Focus and that WongKinYiu's ports call [reorg]."""

from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat


def four_samplings(x: Value) -> Value:
    """Every second pixel, starting at (row, column) (0, 0), (1, 0), (0, 1) and (1, 1), joined as channels."""
    first, right, below, diagonal = x.then(ops.SpaceToDepth(2)).split(*[x.shape[0]] * 4)
    return concat([first, below, right, diagonal])

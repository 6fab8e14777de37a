"""Sizes as tensors, whether they are fixed or only known at run time."""

from onnx import TensorProto

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import Tensor, is_static


def dims(emit: Emitter, x: Tensor, *axes: int) -> Tensor:
    """The lengths of some axes as an int64 vector: a constant where they are known."""
    known = [x.shape[axis] for axis in axes]
    return emit.tensor(known) if is_static(known) else emit("Gather", emit("Shape", x), list(axes))


def to_float(emit: Emitter, x: Tensor) -> Tensor:
    return emit("Cast", x, to=TensorProto.FLOAT)


def pick_columns(emit: Emitter, x: Tensor, columns: Tensor, rows: int) -> Tensor:
    """Of x [B, rows, N], the columns [B, 1, K]."""
    return emit("GatherElements", x, columns if rows == 1 else emit("Expand", columns, [1, rows, 1]), axis=2)

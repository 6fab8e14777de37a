"""One ONNX form for each IR operation. An axis of the IR is one less than ONNX's, which counts the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.lowering.corner_pairs import pair_corners
from dark2onnx.compiler.lowering.corner_pool import corner_pool
from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import Tensor
from dark2onnx.ir import ops

_PLAIN_UNARY = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp", "sqrt": "Sqrt", "floor": "Floor"}


def _parameters(emit: Emitter, op: ops.Conv | ops.ConvTranspose | ops.Dense) -> list[Tensor]:
    return [emit.tensor(op.weights, "Weights"), *([] if op.bias is None else [emit.tensor(op.bias, "Bias")])]


def conv(emit: Emitter, op: ops.Conv, x: Tensor) -> Tensor:
    geometry = {"kernel_shape": op.weights.shape[2:], "strides": op.strides, "pads": op.pads}
    return emit("Conv", x, *_parameters(emit, op), dilations=(op.dilation,) * 2, group=op.groups, **geometry)


def conv_transpose(emit: Emitter, op: ops.ConvTranspose, x: Tensor) -> Tensor:
    geometry = {"kernel_shape": op.weights.shape[2:], "strides": (op.stride,) * 2, "pads": (op.pad,) * 4}
    return emit("ConvTranspose", x, *_parameters(emit, op), **geometry)


def unary(emit: Emitter, op: ops.Unary, x: Tensor) -> Tensor:
    if op.kind in ("leaky", "elu"):
        return emit("LeakyRelu" if op.kind == "leaky" else "Elu", x, alpha=float(op.parameters[0]))
    if op.kind == "clip":
        return emit("Clip", x, *map(float, op.parameters))
    if op.kind == "hard_sigmoid":
        return emit("HardSigmoid", x, alpha=1 / 6, beta=0.5)
    if op.kind == "swish":
        return emit("Mul", x, emit("Sigmoid", x))
    if op.kind == "mish":
        return emit("Mul", x, emit("Tanh", emit("Softplus", x)))
    return emit(_PLAIN_UNARY[op.kind], x)


def binary(emit: Emitter, op: ops.Binary, a: Tensor, b: Tensor) -> Tensor:
    result = emit(op.kind.capitalize(), a, b)
    return to_float(emit, result) if op.kind in ("greater", "equal") else result


def pool(emit: Emitter, op: ops.Pool, x: Tensor) -> Tensor:
    kind = "MaxPool" if op.kind == "max" else "AveragePool"
    return emit(kind, x, kernel_shape=(op.size,) * 2, strides=op.strides, pads=op.pads)


def reduce(emit: Emitter, op: ops.Reduce, x: Tensor) -> Tensor:
    axes = [axis + 1 for axis in op.axes]
    if op.kind == "mean" and axes == [2, 3] and len(x.shape) == 4:
        return emit("GlobalAveragePool", x)
    return emit("ReduceSum", x, axes) if op.kind == "sum" else emit(f"Reduce{op.kind.capitalize()}", x, axes=axes)


def upsample(emit: Emitter, op: ops.Upsample, x: Tensor) -> Tensor:
    scales = np.array([1, 1, op.factor, op.factor], np.float32)
    return emit(
        "Resize", x, None, scales, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


def split(emit: Emitter, op: ops.Split, x: Tensor) -> Tensor:
    """The parts of one cut share one node, unless the part is already taken."""
    for node in x.outputs:
        if node.op == "Split" and tuple(node.inputs[1].values) == op.sizes and node.outputs[op.index].dtype is None:
            return node.outputs[op.index]
    return emit.several("Split", len(op.sizes), x, op.sizes, axis=1)[op.index]


def take(emit: Emitter, op: ops.Take, x: Tensor) -> Tensor:
    if isinstance(op.indices, range):
        return emit("Slice", x, [op.indices.start], [op.indices.stop], [op.axis + 1], [op.indices.step])
    return emit("Gather", x, op.indices.astype(np.int64), axis=op.axis + 1)


def pad(emit: Emitter, op: ops.Pad, x: Tensor) -> Tensor:
    before, after = zip((0, 0), *op.widths, strict=True)
    return emit("Pad", x, [*before, *after], float(op.value))


def reshape(emit: Emitter, op: ops.Reshape, x: Tensor, sized_like: Tensor = None) -> Tensor:
    if op.map_scale is None:
        return emit("Reshape", x, [0, *op.shape])
    source = x if sized_like is None else sized_like
    sides = dims(emit, source, len(source.shape) - 2, len(source.shape) - 1)
    if op.map_scale != 1:
        sides = emit("Div", emit("Mul", sides, op.map_scale.numerator), op.map_scale.denominator)
    return emit("Reshape", x, emit("Concat", [0, *op.shape], sides, axis=0))


def repeat_for_batch(emit: Emitter, op: ops.RepeatForBatch, x: Tensor, like: Tensor) -> Tensor:
    return emit("Expand", x, emit("Concat", dims(emit, like, 0), list(x.shape[1:]), axis=0))


def candidates(emit: Emitter, op: ops.Candidates, x: Tensor) -> Tensor:
    entries = x.shape[1] // op.anchors
    by_anchor = emit("Reshape", x, [0, op.anchors, entries, -1])
    return emit("Reshape", emit("Transpose", by_anchor, perm=[0, 2, 1, 3]), [0, entries, -1])


def place_boxes(emit: Emitter, op: ops.PlaceBoxes, relative: Tensor, feed: Tensor, images: Tensor) -> Tensor:
    scale, offset = box_tables(emit, op, feed, images)
    return emit("Add", emit("Mul", relative, scale), offset)


def box_tables(emit: Emitter, op: ops.PlaceBoxes, feed: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """A factor and an offset for each candidate, [1, 4, N]. They fold to constants when the size is fixed."""

    def rows(centre: Any, size: Any) -> Any:
        """Values for x, y, w and h, of shape [4, anchors, 1, 1]."""
        shape = (len(op.anchors), 2)
        table = np.hstack([np.broadcast_to(centre, shape), np.broadcast_to(size, shape)], dtype=np.float32)
        return table.T[..., None, None]

    def steps(axis: int, shape: list[int]) -> Tensor:
        count = to_float(emit, emit("Squeeze", dims(emit, feed, axis)))
        return emit("Reshape", emit("Range", 0.0, count, 1.0), shape)

    input_sides, map_sides = (to_float(emit, dims(emit, x, 3, 2, 3, 2)) for x in (images, feed))
    stride = emit("Reshape", emit("Div", input_sides, map_sides), [4, 1, 1, 1])
    cells = emit("Add", emit("Mul", steps(3, [-1]), rows([1, 0], 0)), emit("Mul", steps(2, [-1, 1]), rows([0, 1], 0)))
    offset = emit("Mul", emit("Sub", cells, rows((op.gain - 1) / 2, 0)), stride)
    in_cells, in_pixels = (op.anchors, 0) if op.anchors_in_cells else (0, op.anchors)
    scale = emit("Add", emit("Mul", stride, rows(op.gain, in_cells)), rows(0, in_pixels))
    scale = emit("Expand", scale, emit("Shape", offset))
    return emit("Reshape", scale, [1, 4, -1]), emit("Reshape", offset, [1, 4, -1])


LOWERINGS: dict[type[ops.Op], Callable[..., Tensor]] = {
    ops.Constant: lambda emit, op: emit.tensor(op.values[None] if op.values.ndim else op.values),
    ops.Identity: lambda emit, op, x: emit("Identity", x),
    ops.RepeatForBatch: repeat_for_batch,
    ops.Conv: conv,
    ops.ConvTranspose: conv_transpose,
    ops.Dense: lambda emit, op, x: emit("Gemm", x, *_parameters(emit, op), transB=1),
    ops.MatMul: lambda emit, op, a, b: emit("MatMul", a, b),
    ops.BatchNorm: lambda emit, op, x: emit(
        "BatchNormalization", x, op.scale, op.bias, op.mean, op.variance, epsilon=op.epsilon
    ),
    ops.Unary: unary,
    ops.Binary: binary,
    ops.Pool: pool,
    ops.Reduce: reduce,
    ops.Softmax: lambda emit, op, x: emit("Softmax", x, axis=op.axis + 1),
    ops.Upsample: upsample,
    ops.Concat: lambda emit, op, *parts: emit("Concat", *parts, axis=op.axis + 1),
    ops.Split: split,
    ops.Take: take,
    ops.Pad: pad,
    ops.Reshape: reshape,
    ops.Transpose: lambda emit, op, x: emit("Transpose", x, perm=[0, *(axis + 1 for axis in op.order)]),
    ops.SpaceToDepth: lambda emit, op, x: emit("DepthToSpace" if op.reverse else "SpaceToDepth", x, blocksize=op.block),
    ops.Candidates: candidates,
    ops.PlaceBoxes: place_boxes,
    ops.CornerPool: corner_pool,
    ops.PairCorners: pair_corners,
}

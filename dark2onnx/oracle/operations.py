"""One NumPy function for each IR operation. Arrays have the batch first; a constant's batch is 1."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.oracle.corners import corner_pool, pair_corners

_PATCH_ELEMENTS = 1 << 21


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


_UNARY: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky": lambda x, slope: np.maximum(x, 0) + slope * np.minimum(x, 0),
    "elu": lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)),
    "clip": np.clip,
    "sigmoid": sigmoid,
    "hard_sigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "tanh": np.tanh,
    "swish": lambda x: x * sigmoid(x),
    "mish": lambda x: x * np.tanh(np.log(1 + np.exp(x))),
    "exp": np.exp,
    "sqrt": np.sqrt,
    "floor": np.floor,
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "greater": np.greater,
    "equal": np.equal,
}


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + _per_channel(bias, y)


def _windows(x: Array, kernel: ops.Shape, strides: ops.Pair, pads: ops.Pads, fill: float, dilation: int = 1) -> Array:
    """A view of shape [batch, channels, rows, columns, kernel height, kernel width]."""
    top, left, bottom, right = pads
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=fill) if any(pads) else x
    view = sliding_window_view(padded, [(size - 1) * dilation + 1 for size in kernel], axis=(2, 3))
    return view[:, :, :: strides[0], :: strides[1], ::dilation, ::dilation]


def conv(op: ops.Conv, x: Array) -> Array:
    """Filters times patches, a band of rows at a time so that the patches stay small."""
    windows = _windows(x, op.weights.shape[2:], op.strides, op.pads, 0, op.dilation)
    batch, _, rows, columns = windows.shape[:4]
    filters = op.weights.reshape(op.groups, len(op.weights) // op.groups, -1)
    y = np.empty((batch, len(op.weights), rows, columns), np.float32)
    band = max(1, _PATCH_ELEMENTS // windows[0, :, 0].size, 256 // columns)
    for item, start in np.ndindex(batch, -(-rows // band)):
        chosen = slice(start * band, (start + 1) * band)
        patches = windows[item, :, chosen].transpose(0, 3, 4, 1, 2).reshape(op.groups, filters.shape[2], -1)
        y[item, :, chosen] = (filters @ patches).reshape(len(op.weights), -1, columns)
    return _with_bias(y, op.bias)


def conv_transpose(op: ops.ConvTranspose, x: Array) -> Array:
    batch, _, height, width = x.shape
    _, filters, size, _ = op.weights.shape
    step = op.stride
    y = np.zeros((batch, filters, (height - 1) * step + size, (width - 1) * step + size), np.float32)
    for i, j in np.ndindex(size, size):
        spread = np.ascontiguousarray(op.weights[:, :, i, j].T) @ x.reshape(batch, -1, height * width)
        y[:, :, i::step, j::step][:, :, :height, :width] += spread.reshape(batch, filters, height, width)
    return _with_bias(y[:, :, op.pad : y.shape[2] - op.pad, op.pad : y.shape[3] - op.pad], op.bias)


def batch_norm(op: ops.BatchNorm, x: Array) -> Array:
    y = x - _per_channel(op.mean, x)
    y /= _per_channel(np.sqrt(op.variance + np.float32(op.epsilon)), x)
    y *= _per_channel(op.scale, x)
    y += _per_channel(op.bias, x)
    return y


def binary(op: ops.Binary, a: Array, b: Array) -> Array:
    rank = max(a.ndim, b.ndim)
    a, b = (x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in (a, b))
    return _BINARY[op.kind](a, b).astype(np.float32, copy=False)


def pool(op: ops.Pool, x: Array) -> Array:
    def taps(source: Array, fill: float) -> Iterator[Array]:
        windows = _windows(source, (op.size, op.size), op.strides, op.pads, fill)
        return (windows[..., i, j] for i, j in np.ndindex(op.size, op.size))

    if op.kind == "mean":
        return np.asarray(sum(taps(x, 0)) / sum(taps(np.ones_like(x[:1, :1]), 0)))
    remaining = taps(x, -np.inf)
    largest = next(remaining).copy()
    for tap in remaining:
        np.maximum(largest, tap, out=largest)
    return largest


def reduce(op: ops.Reduce, x: Array) -> Array:
    return np.asarray(getattr(x, op.kind)(axis=tuple(axis + 1 for axis in op.axes), keepdims=True))


def softmax(op: ops.Softmax, x: Array) -> Array:
    powers = np.exp(x - x.max(axis=op.axis + 1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=op.axis + 1, keepdims=True))


def split(op: ops.Split, x: Array) -> Array:
    start = sum(op.sizes[: op.index])
    return x[:, start : start + op.sizes[op.index]]


def reshape(op: ops.Reshape, x: Array, *sized_like: Array) -> Array:
    return x.reshape(len(x), *op.infer(*(array.shape[1:] for array in (x, *sized_like))))


def space_to_depth(op: ops.SpaceToDepth, x: Array) -> Array:
    offsets = list(np.ndindex(op.block, op.block))
    if not op.reverse:
        return np.concatenate([x[:, :, i :: op.block, j :: op.block] for i, j in offsets], axis=1)
    y = np.empty((len(x), *op.infer(x.shape[1:])), np.float32)
    for (i, j), part in zip(offsets, np.split(x, len(offsets), axis=1), strict=True):
        y[:, :, i :: op.block, j :: op.block] = part
    return y


def candidates(op: ops.Candidates, x: Array) -> Array:
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in np.split(x, op.anchors, axis=1)], axis=2)


def place_boxes(op: ops.PlaceBoxes, relative: Array, feed: Array, images: Array) -> Array:
    anchor, row, column = np.indices((len(op.anchors), *feed.shape[2:])).reshape(3, -1)
    stride = np.divide(images.shape[:1:-1], feed.shape[:1:-1])[:, None]
    centres = (np.stack([column, row]) + op.gain * relative[:, :2] - (op.gain - 1) / 2) * stride
    sizes = relative[:, 2:] * np.array(op.anchors)[anchor].T * (stride if op.anchors_in_cells else 1)
    return np.concatenate([centres, sizes], axis=1).astype(np.float32)


ORACLES: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Constant: lambda op: op.values[None],
    ops.Identity: lambda op, x: x,
    ops.RepeatForBatch: lambda op, x, like: x.repeat(len(like), axis=0),
    ops.Conv: conv,
    ops.ConvTranspose: conv_transpose,
    ops.Dense: lambda op, x: _with_bias(x @ op.weights.T, op.bias),
    ops.MatMul: lambda op, a, b: a @ b,
    ops.BatchNorm: batch_norm,
    ops.Unary: lambda op, x: _UNARY[op.kind](x, *op.parameters),
    ops.Binary: binary,
    ops.Pool: pool,
    ops.Reduce: reduce,
    ops.Softmax: softmax,
    ops.Upsample: lambda op, x: x.repeat(op.factor, axis=2).repeat(op.factor, axis=3),
    ops.Concat: lambda op, *parts: np.concatenate(parts, axis=op.axis + 1),
    ops.Split: split,
    ops.Take: lambda op, x: x.take(op.indices, axis=op.axis + 1),
    ops.Pad: lambda op, x: np.pad(x, ((0, 0), *op.widths), constant_values=op.value),
    ops.Reshape: reshape,
    ops.Transpose: lambda op, x: x.transpose(0, *(axis + 1 for axis in op.order)),
    ops.SpaceToDepth: space_to_depth,
    ops.Candidates: candidates,
    ops.PlaceBoxes: place_boxes,
    ops.CornerPool: corner_pool,
    ops.PairCorners: pair_corners,
}

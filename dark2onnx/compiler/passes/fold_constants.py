"""Compute nodes whose inputs are all constant. NumPy does it, so that converting needs no runtime."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.surgery import is_constant, is_output, is_static, nodes_of


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(np.trunc(a / b) if a.dtype.kind == "i" else a / b, a.dtype)


def _reshape(x: Array, shape: Array) -> Array:
    return x.reshape([length or x.shape[axis] for axis, length in enumerate(shape)])


_KERNELS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Min": np.minimum,
    "Max": np.maximum,
    "Less": np.less,
    "Cast": lambda x, to: x.astype(onnx.helper.tensor_dtype_to_np_dtype(to)),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Gather": lambda x, indices, axis=0: x.take(indices, axis),
    "Range": lambda start, stop, step: np.arange(start, stop, step, dtype=start.dtype),
    "Reshape": _reshape,
    "Squeeze": np.squeeze,
    "Transpose": lambda x, perm: x.transpose(perm),
}
# Beyond this, a result that outgrows its inputs is cheaper to compute than to store.
_MOST_NEW_ELEMENTS = 1 << 20


def fold_constants(graph: gs.Graph) -> int:
    count = 0
    for node in nodes_of(graph, "Shape", *_KERNELS):
        output = node.outputs[0]
        if is_output(graph, output) or (values := _compute(node)) is None:
            continue
        node.inputs.clear()
        node.outputs.clear()
        output.to_constant(values)
        count += 1
    return count


def _compute(node: gs.Node) -> Array | None:
    if node.op == "Shape":
        return np.array(node.inputs[0].shape, np.int64) if is_static(node.inputs[0].shape) else None
    if not all(map(is_constant, node.inputs)):
        return None
    inputs = [tensor.values for tensor in node.inputs]
    with np.errstate(all="ignore"):
        values = np.asarray(_KERNELS[node.op](*inputs, **node.attrs))
    return values if values.size <= _MOST_NEW_ELEMENTS + sum(array.size for array in inputs) else None

"""Holds each weight that a model of reduced precision stores against the source's.

Rounding moves a weight by a known amount at most. So no picture can hide a fault from this check.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Node
from dark2onnx.verification.layers import as_value
from dark2onnx.verification.subject import Subject

WEIGHTED_OPS = (ops.Conv, ops.ConvTranspose, ops.Dense)
_ROUNDING_OPS = ("QuantizeLinear", "DequantizeLinear", "Cast")
_FOLDING_ERROR = 1e-6  # of the largest value in a filter: batch norm is folded in float32
_FLUSHED = 1e-20  # smaller weights may be stored as zero
_FEWEST_LEVELS = 63.5  # INT8 weights reach 64 or 127
_SMALLEST_LIVE_STEP = 1e-10
_FEWEST_CHANNELS = 12  # in and out, for the corrections of a layer's biases to be alike
_CORRECTION_SPREAD = 15  # times the median. Trained models reach a third of this
_NEGLIGIBLE_BIAS = 0.02


@dataclass(frozen=True)
class _Rounded:
    """An array as a model stores it, with a row for each filter."""

    values: Array
    steps: Array  # how far rounding can have moved each value

    def excess(self, exact: Array) -> float:
        """The largest distance from the exact values, in units of what rounding explains."""
        slack = _FOLDING_ERROR * np.abs(exact).max(axis=-1, keepdims=True) + _FLUSHED
        with np.errstate(all="ignore"):
            largest = float((np.abs(self.values - exact) / (self.steps + slack)).max())
        return np.inf if np.isnan(largest) else largest


def stored_weight_errors(subject: Subject) -> dict[str, float]:
    """By value, in rounding steps, so above 1 is wrong. Layers that a rewrite has merged are left to other checks."""
    graph = _Graph(subject)
    errors = {}
    writers = {node.output: node for node in subject.network.nodes}

    def is_kept(value: str) -> bool:
        if value == INPUT or value in subject.tensors:
            return True
        return value in writers and writers[value].op == ops.Identity() and is_kept(writers[value].inputs[0])

    for layer, value in graph.weighted_layers():
        last = writers[value]
        norm = last.op if isinstance(last.op, ops.BatchNorm) else None
        node = writers.get(last.inputs[0], last) if norm else last
        if not isinstance(node.op, WEIGHTED_OPS) or not is_kept(node.inputs[0]):
            continue
        error = _layer_excess(graph, layer, subject.tensors[value], *_folded(node, norm))
        if error is not None:
            errors[value] = error
    return errors


def _folded(node: Node, norm: ops.BatchNorm | None) -> tuple[Array, Array]:
    """The source's kernel, filters first, and its bias."""
    op = node.op
    assert isinstance(op, WEIGHTED_OPS)
    kernel = op.weights.swapaxes(0, 1) if isinstance(op, ops.ConvTranspose) else op.weights
    bias = np.zeros(len(kernel)) if op.bias is None else op.bias.astype(np.float64)
    if norm is None:
        return kernel, bias
    gain = norm.scale / np.sqrt(norm.variance.astype(np.float64) + norm.epsilon)
    return (kernel.T * gain.astype(np.float32)).T, (bias - norm.mean) * gain + norm.bias


def _layer_excess(graph: "_Graph", layer: onnx.NodeProto, tensor: str, kernel: Array, bias: Array) -> float | None:
    """None if the model has this layer in another shape."""
    stored = graph.constant(layer.input[1])
    if stored is None:
        return None
    values = stored.values
    steps = np.broadcast_to(stored.steps, stored.values.shape)
    if layer.op_type == "ConvTranspose":
        values, steps = values.swapaxes(0, 1), steps.swapaxes(0, 1)
    filters = len(kernel)
    order = as_value(np.arange(len(values)).reshape(1, -1, 1, 1), tensor, (1, filters, 1, 1)).ravel().astype(int)
    if sorted(order) != list(range(filters)):
        return None
    if values.shape[2:] == kernel.shape[2:]:  # INT8 adds a fourth channel to RGB
        values, steps = values[:, : kernel.shape[1]], steps[:, : kernel.shape[1]]
    if values[0].size != kernel[0].size:
        return None
    is_rearranged = values.shape[1:] != kernel.shape[1:]
    values, steps = values[order].reshape(filters, -1), steps[order].reshape(filters, -1)
    exact = kernel.reshape(filters, -1) / graph.input_gains(layer)
    if is_rearranged:  # as a wide first layer is at INT8, where the weights of a filter share one step
        values, exact = np.sort(values), np.sort(exact)
    weights = _Rounded(values, steps)
    excess = weights.excess(exact)
    if graph.is_quantised(layer):
        excess = max(excess, _peak_excess(weights, exact))
    offset = graph.constant(layer.input[2]) if len(layer.input) > 2 else None
    if offset is None:
        return excess
    allowed = offset.steps[order]
    if graph.is_quantised(layer):
        is_grouped = any(item.name == "group" and item.i > 1 for item in layer.attribute)
        if is_grouped or kernel.shape[1] < _FEWEST_CHANNELS or _live_filters(weights).sum() < _FEWEST_CHANNELS:
            return excess
        allowed = allowed + _largest_corrections(weights, np.abs(offset.values[order] - bias))
    return max(excess, _Rounded(offset.values[order], allowed).excess(bias))


def _live_filters(int8: _Rounded) -> Array:
    """Those whose step is set by their largest weight. A dead filter's is set by its bias, or is the smallest."""
    steps = int8.steps[:, 0]
    return np.asarray((np.abs(int8.values).max(axis=1) > _FEWEST_LEVELS * steps) & (steps > _SMALLEST_LIVE_STEP))


def _peak_excess(int8: _Rounded, exact: Array) -> float:
    """A live filter's largest weight is not rounded at all, so it tells apart checkpoints less than a step apart."""
    is_live = _live_filters(int8)
    ratios = np.abs(exact[is_live]).max(axis=1) / np.abs(int8.values[is_live]).max(axis=1)
    return float(np.median(np.abs(ratios - 1))) / _FOLDING_ERROR if len(ratios) > 2 else 0.0


def _largest_corrections(int8: _Rounded, corrections: Array) -> Array:
    """At INT8 a bias also cancels its filter's mean error. Filters that read the same channels need about as much."""
    steps = int8.steps[:, 0]
    usual = np.median((corrections / steps)[_live_filters(int8)])
    return np.asarray(_CORRECTION_SPREAD * usual * steps + _NEGLIGIBLE_BIAS)


class _Graph:
    """Finds the weighted layers of a model, and reads their constants."""

    def __init__(self, subject: Subject) -> None:
        self._nodes = subject.model.graph.node
        self._constants = {tensor.name: tensor for tensor in subject.model.graph.initializer}
        self._writers = {name: node for node in self._nodes for name in node.output}
        self._values = {name: value for value, name in subject.tensors.items() if value != INPUT}

    def weighted_layers(self) -> Iterator[tuple[onnx.NodeProto, str]]:
        """Each with the value that it computes."""
        for name, value in self._values.items():
            layer = self._writer_before_rounding(name)
            if layer is not None and layer.op_type in ("Conv", "ConvTranspose", "Gemm"):
                yield layer, value

    def constant(self, name: str) -> _Rounded | None:
        writer = self._writers.get(name)
        names = writer.input if writer is not None and writer.op_type in _ROUNDING_OPS else [name]
        if not all(name in self._constants for name in names):
            return None
        stored, *scale_and_zero = (numpy_helper.to_array(self._constants[name]) for name in names)
        values = stored.astype(np.float32)
        if scale_and_zero:
            scale, *zero = (array.reshape(-1, *[1] * (stored.ndim - 1)) for array in scale_and_zero)
            # A whole step, since close calls are rounded the other way to keep a kernel's sum.
            return _Rounded((values - sum(zero)) * scale, np.abs(scale))
        number = ml_dtypes.finfo(stored.dtype)  # type: ignore[no-untyped-call]
        return _Rounded(values, np.abs(values) * float(number.eps) / 2 + float(number.smallest_subnormal))

    def is_quantised(self, layer: onnx.NodeProto) -> bool:
        return layer.input[1] in self._writers and self._writers[layer.input[1]].op_type == "DequantizeLinear"

    def input_gains(self, layer: onnx.NodeProto) -> Array | float:
        """For OpenVINO, each channel of a depthwise layer's input is scaled up, and its filter down."""
        writer = self._writer_before_rounding(layer.input[0])
        if writer is None or writer.op_type != "Mul" or writer.output[0] in self._values:
            return 1.0
        gains = self.constant(writer.input[1])
        return gains.values.reshape(-1, 1) if gains and gains.values.ndim == 3 else 1.0

    def _writer_before_rounding(self, name: str) -> onnx.NodeProto | None:
        writer = self._writers.get(name)
        while writer is not None and writer.op_type in _ROUNDING_OPS:
            writer = self._writers.get(writer.input[0])
        return writer

"""Put QuantizeLinear and DequantizeLinear around chosen convolutions, as each runtime wants them.

ONNX Runtime's CPU kernels take unsigned activations and need a pair after each operator too. TensorRT takes signed,
symmetric ones, with pairs only on the inputs of convolutions and on the skip input of a residual sum.
"""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.body import body_nodes
from dark2onnx.compiler.passes.linear import is_depthwise, parameters, set_parameters
from dark2onnx.compiler.surgery import Tensor, is_constant, nodes_of, only_reader

Ranges = Mapping[str, tuple[float, float]]

_KEEP_SCALE = ("MaxPool", "Resize", "Slice", "Split")  # they only pick values
_IN_INTEGERS = ("LeakyRelu", "Add", "Concat", *_KEEP_SCALE)
_SMALLEST_SCALE = 1e-12


def quantisable_convs(graph: gs.Graph) -> list[gs.Node]:
    """All but the last ones: 8 bits are too coarse for the values that boxes and scores are decoded from."""
    body = body_nodes(graph)
    inside = {node.name for node in body}
    return [node for node in body if node.op == "Conv" and any(x.name in inside for x in node.outputs[0].outputs)]


class _Pairs:
    """Makes one Q/DQ pair for each tensor, with its scale and zero point."""

    def __init__(self, emit: Emitter, ranges: Ranges, signed: bool) -> None:
        self._emit, self._ranges, self._signed = emit, dict(ranges), signed
        self._made: dict[str, Tensor] = {}

    def share_range(self, tensor: Tensor, source: Tensor) -> None:
        self._ranges[tensor.name] = self._ranges[source.name]

    def parameters(self, tensor: Tensor) -> tuple[Array, Array]:
        low, high = self._ranges[tensor.name]
        low, high = min(low, 0), max(high, 0)
        if self._signed:
            return np.array(max(max(-low, high) / 127, _SMALLEST_SCALE), np.float32), np.array(0, np.int8)
        scale = max((high - low) / 255, _SMALLEST_SCALE)
        return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)

    def around(self, tensor: Tensor, source: Tensor) -> Tensor:
        scale, zero = map(self._emit.tensor, self.parameters(tensor))
        return self._emit("DequantizeLinear", self._emit("QuantizeLinear", source, scale, zero), scale, zero)

    def on_input(self, node: gs.Node, index: int) -> None:
        """For this reader only."""
        tensor = node.inputs[index]
        if tensor.name not in self._made:
            self._made[tensor.name] = self.around(tensor, tensor)
        node.inputs[index] = self._made[tensor.name]

    def on_output(self, node: gs.Node, index: int) -> None:
        """For every reader."""
        tensor = node.outputs[index]
        node.outputs[index] = gs.Variable(self._emit.new_name("Unrounded"))
        self.around(tensor, node.outputs[index]).inputs[0].outputs = [tensor]
        self._made[tensor.name] = tensor

    def is_stored(self, tensor: Tensor) -> bool:
        return self._made.get(tensor.name) is tensor


def _round_keeping_sums(weights: Array, levels: int) -> Array:
    """Round, then move the closest calls the other way until each kernel's rounding errors cancel.

    Neighbouring pixels are alike, so the error of a kernel's sum is what shows most in its output.
    """
    exact = weights.reshape(*weights.shape[:2], -1) if weights[0, 0].size > 1 else weights.reshape(len(weights), 1, -1)
    rounded = np.rint(exact)
    excess = np.rint((rounded - exact).sum(axis=2, keepdims=True))
    rank = np.argsort(np.argsort((exact - rounded) * np.sign(excess), axis=2, kind="stable"), axis=2)
    return np.asarray(rounded - np.sign(excess) * (rank < np.abs(excess))).clip(-levels, levels).reshape(weights.shape)


def _quantise_weights(emit: Emitter, conv: gs.Node, input_scale: Array | None) -> None:
    """Per filter. With an `input_scale` the bias becomes int32, as the CPU kernels need; TensorRT wants it in float."""
    weights, bias = parameters(conv)
    # Without VNNI, x86 sums two products in 16 bits, which 8-bit weights can overflow. Depthwise kernels do not.
    levels = 127 if input_scale is None or is_depthwise(conv) else 64
    scale = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / levels, _SMALLEST_SCALE)
    if input_scale is not None:
        scale = np.maximum(scale, np.abs(bias) / input_scale / 2**29)
    scale = scale.astype(np.float32)

    def restored(whole: Array, step: Array, dtype: type) -> Tensor:
        return emit("DequantizeLinear", whole.astype(dtype), step, np.zeros(len(step), dtype), axis=0)

    kernel = restored(_round_keeping_sums(weights / scale[:, None, None, None], levels), scale, np.int8)
    step = None if input_scale is None else scale * input_scale
    conv.inputs = [
        conv.inputs[0],
        kernel,
        emit.tensor(bias) if step is None else restored(np.rint(bias / step), step, np.int32),
    ]


def _add_fourth_channel(emit: Emitter, pairs: _Pairs, conv: gs.Node, source: Tensor) -> None:
    """ONNX Runtime's direct x86 kernel takes channels in fours, and filters in eights from 16 up. RGB would miss it.

    The added channel has zero weights. It is made by Gather, which the runtime keeps in integers, as it does not Pad.
    """
    weights, bias = parameters(conv)
    filters, channels = weights.shape[:2]
    if channels == 3 and conv.attrs["group"] == 1 and filters >= 16 and filters % 8 == 0:
        conv.inputs[0] = pairs.around(source, emit("Gather", conv.inputs[0], [0, 1, 2, 2], axis=1))
        set_parameters(emit, conv, np.pad(weights, ((0, 0), (0, 1), (0, 0), (0, 0))), bias)


def to_signed_int8(graph: gs.Graph, chosen: Collection[str], ranges: Ranges) -> int:
    emit = Emitter(graph)
    pairs, quantised_inputs = _Pairs(emit, ranges, signed=True), set[str]()
    for node in nodes_of(graph, "Conv", "Add"):
        emit.near(node)
        if node.name in chosen:
            quantised_inputs.add(node.inputs[0].name)
            pairs.on_input(node, 0)
            _quantise_weights(emit, node, None)
        elif node.op == "Add" and (skips := [i for i, x in enumerate(node.inputs) if x.name in quantised_inputs]):
            pairs.on_input(node, skips[0])
    return len(chosen)


def to_unsigned_int8(graph: gs.Graph, chosen: Collection[str], ranges: Ranges) -> int:
    emit = Emitter(graph)
    pairs, wanted = _Pairs(emit, ranges, signed=False), _on_the_way_to(graph, chosen)
    for node in nodes_of(graph, "Conv", *_IN_INTEGERS):
        emit.near(node)
        if node.name in chosen:
            source = node.inputs[0]
            input_scale, _ = pairs.parameters(source)
            pairs.on_input(node, 0)
            _add_fourth_channel(emit, pairs, node, source)
            _quantise_weights(emit, node, input_scale)
            # A ReLU or a clip before the pair costs nothing: the runtime folds it into the pair.
            pairs.on_output(only_reader(graph, node.outputs[0], "Relu", "Clip") or node, 0)
        elif (
            node.op != "Conv" and any(y.name in wanted for y in node.outputs) and any(map(pairs.is_stored, node.inputs))
        ):
            for index in range(1 if node.op in _KEEP_SCALE else len(node.inputs)):
                pairs.on_input(node, index)
            for index, y in enumerate(list(node.outputs)):
                if node.op in _KEEP_SCALE:
                    pairs.share_range(y, node.inputs[0])
                pairs.on_output(node, index)
    return len(chosen)


def _on_the_way_to(graph: gs.Graph, convs: Collection[str]) -> set[str]:
    """The tensors that reach one of these convolutions through operators that have integer kernels."""
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        has_kernel = node.op in _KEEP_SCALE or (node.op in _IN_INTEGERS and not any(map(is_constant, node.inputs)))
        if node.name in convs or (has_kernel and any(y.name in wanted for y in node.outputs)):
            wanted.update(x.name for x in node.inputs)
        elif not has_kernel and node.op in _IN_INTEGERS:
            wanted.difference_update(y.name for y in node.outputs)
    return wanted

"""The inside of C3TR: self-attention between the cells of a map. Its linear layers are 1×1 convolutions."""

from fractions import Fraction
from math import sqrt

from dark2onnx.base.types import Array
from dark2onnx.frontends.yolov5.part import Part, class_of
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require

_MOST_HEADS = 64


def transformer_block(part: Part, x: Value) -> Value:
    if part.has("conv"):
        x = part["conv"](x)
    x = x + _linear(part["linear"], x)
    for layer in part["tr"].children():
        _require_class(layer, "TransformerLayer")
        with layer.building():
            x = x + _attention(layer["ma"], [_linear(layer[name], x) for name in ("q", "k", "v")])
            x = x + _linear(layer["fc2"], _linear(layer["fc1"], x))
    return x


def _require_class(part: Part, *classes: str) -> None:
    if class_of(part.module) not in classes:
        raise part.modified(f"stands where the stock block has {classes[0]}")


def _project(x: Value, weights: Array, bias: Array | None) -> Value:
    return x.then(ops.Conv(weights[:, :, None, None], bias))


def _linear(part: Part, x: Value) -> Value:
    _require_class(part, "nn.Linear", "nn.NonDynamicallyQuantizableLinear", "nn._LinearWithBias")
    channels = x.shape[0]
    with part.building():
        return _project(x, part.take("weight", channels, channels), part.take_if_present("bias", channels))


def _attention(part: Part, inputs: list[Value]) -> Value:
    _require_class(part, "nn.MultiheadAttention")
    if part.get("batch_first") or part.get("add_zero_attn"):
        raise part.modified("has batch_first or add_zero_attn, which the stock block lacks")
    with part.building():
        channels = inputs[0].shape[0]
        heads = part.size("num_heads")
        require(heads <= _MOST_HEADS and channels % heads == 0, f"it cannot split {channels} channels {heads} ways")
        width = channels // heads
        weights = part.take("in_proj_weight", 3 * channels, channels).reshape(3, channels, channels)
        biases = part.take("in_proj_bias", 3 * channels).reshape(3, channels)
        # For each head, [width, cells].
        queries, keys, values = (
            _project(x, weight, bias).then(ops.Candidates(1)).split(*[width] * heads)
            for x, weight, bias in zip(inputs, weights, biases, strict=True)
        )
        mixed = concat([_attend(*head) for head in zip(queries, keys, values, strict=True)])
        return _linear(part["out_proj"], mixed.then(ops.Reshape((channels,), Fraction(1)), inputs[0]))


def _attend(query: Value, key: Value, value: Value) -> Value:
    swap = ops.Transpose((1, 0))
    shares = (query * (1 / sqrt(query.shape[0]))).then(swap).then(ops.MatMul(), key).then(ops.Softmax(1))
    return shares.then(ops.MatMul(), value.then(swap)).then(swap)

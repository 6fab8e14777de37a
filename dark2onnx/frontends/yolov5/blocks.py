"""YOLOv5's own blocks. Each only says how its children are wired: sizes and activations are the children's."""

from dataclasses import replace

import numpy as np

from dark2onnx.frontends.torch.focus import four_samplings
from dark2onnx.frontends.yolov5.part import Block, Merge, Part, class_of
from dark2onnx.frontends.yolov5.torch_layers import TORCH_LAYERS, conv_transpose, read_conv
from dark2onnx.frontends.yolov5.transformer import transformer_block
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require, show


def after_conv(part: Part, y: Value, activation: str = "act") -> Value:
    is_fused = not part.has("bn") and part["conv"].key("bias") in part.tensors.keys
    return part[activation](y if is_fused else part["bn"](y))


def conv(part: Part, x: Value) -> Value:
    return after_conv(part, part["conv"](x))


def focus(part: Part, x: Value) -> Value:
    """Four half-size samplings and a convolution, which together are one convolution of twice the size and stride."""
    block = part["conv"]
    leaf = block["conv"] if class_of(block.module) == "Conv" else None
    if not (leaf and class_of(leaf.module) == "nn.Conv2d" and leaf.size("groups") == leaf.size("dilation") == 1):
        return block(four_samplings(x))
    with leaf.building():
        small = read_conv(leaf, 4 * x.shape[0])
    filters, _, rows, columns = small.weights.shape
    by_offset = small.weights.reshape(filters, 2, 2, -1, rows, columns)  # the column offset varies slowest
    weights = by_offset.transpose(0, 3, 4, 2, 5, 1).reshape(filters, -1, 2 * rows, 2 * columns)
    down, across = small.strides
    top, left, bottom, right = small.pads
    strides = (2 * down, 2 * across)
    pads = (2 * top, 2 * left, 2 * bottom, 2 * right)
    with block.building():
        return after_conv(block, x.then(replace(small, weights=weights, strides=strides, pads=pads)))


def add(a: Value, b: Value) -> Value:
    require(a.shape == b.shape, f"it adds {show(a.shape)} and {show(b.shape)}")
    return a + b


def residual(part: Part, x: Value, *children: str) -> Value:
    y = part.chain(x, *children)
    return add(x, y) if part.flag("add") else y


def ghost_bottleneck(part: Part, x: Value) -> Value:
    return add(part["conv"](x), part["shortcut"](x))


def c3(part: Part, x: Value) -> Value:
    if part.has("cv4") and part.has("bn"):  # before v4.0
        return bottleneck_csp(part, x)
    return part["cv3"](part.branches(x, "cv1 m", "cv2"))


def c3_transformer(part: Part, x: Value) -> Value:
    if class_of(part["m"].module) != "TransformerBlock":
        raise part.modified("has no TransformerBlock")
    return c3(part, x)


def bottleneck_csp(part: Part, x: Value) -> Value:
    return part.chain(part.branches(x, "cv1 m cv3", "cv2"), "bn", "act", "cv4")


def pyramid(part: Part, x: Value) -> Value:
    return concat([x, *(pool(x) for pool in part["m"].children())])


def sppf(part: Part, x: Value) -> Value:
    maps = [part["cv1"](x)]
    for _ in range(3):
        maps.append(part["m"](maps[-1]))
    return part["cv2"](concat(maps))


def ghost_conv(part: Part, x: Value) -> Value:
    y = part["cv1"](x)
    return concat([y, part["cv2"](y)])


def mix_conv(part: Part, x: Value) -> Value:
    """Upstream dropped the residual when it changed the activation from LeakyReLU to SiLU, between v6.0 and v6.1."""
    activation = class_of(part["act"].module)
    if activation not in ("nn.LeakyReLU", "nn.SiLU"):
        raise part.modified("has another activation, so nothing tells whether it adds its input")
    y = part["act"](part["bn"](concat([branch(x) for branch in part["m"].children()])))
    return add(x, y) if activation == "nn.LeakyReLU" else y


def frelu(part: Part, x: Value) -> Value:
    """The larger of x and a depthwise convolution of it."""
    return add(x, (part["bn"](part["conv"](x)) - x).unary("relu"))


def _acon(part: Part, x: Value, beta: Value) -> Value:
    upper, lower = (part.take(name, 1, x.shape[0], 1, 1)[0] for name in ("p1", "p2"))
    gap: Value = x * (upper - lower)
    return gap * (gap * beta).unary("sigmoid") + x.binary("mul", lower)


def acon(part: Part, x: Value) -> Value:
    return _acon(part, x, x.builder.constant(part.take("beta", 1, x.shape[0], 1, 1)[0]))


def meta_acon(part: Part, x: Value) -> Value:
    means = x.then(ops.Reduce("mean", (1, 2)))
    return _acon(part, x, part["fc2"](part["fc1"](means)).unary("sigmoid"))


def join(part: Part, inputs: list[Value]) -> Value:
    if part.size("d", minimum=0) != 1:
        raise part.error("joins along another axis than the channels, which is not supported")
    return concat(inputs)


def weighted_sum(part: Part, inputs: list[Value]) -> Value:
    total, *others = inputs
    if part.flag("weight"):
        weights = 1 + np.tanh(part.take("w", len(others)) / 2)  # twice the sigmoid
        others = [other * float(weight) for other, weight in zip(others, weights, strict=True)]
    for other in others:
        total = add(total, other)
    return total


BLOCKS: dict[str, Block] = TORCH_LAYERS | {
    "Conv": conv,
    "DWConv": conv,
    "DWConvTranspose2d": conv_transpose,
    "Focus": focus,
    "Bottleneck": lambda part, x: residual(part, x, "cv1", "cv2"),
    "CrossConv": lambda part, x: residual(part, x, "cv1", "cv2"),
    "BottleneckCSP": bottleneck_csp,
    "C3": c3,
    "C3x": c3,
    "C3Ghost": c3,
    "C3SPP": c3,
    "C3TR": c3_transformer,
    "TransformerBlock": transformer_block,
    "SPP": lambda part, x: part["cv2"](pyramid(part, part["cv1"](x))),
    "SPPF": sppf,
    "GhostConv": ghost_conv,
    "GhostBottleneck": ghost_bottleneck,
    "MixConv2d": mix_conv,
    "Contract": lambda part, x: x.then(ops.SpaceToDepth(part.size("gain"))),
    "Expand": lambda part, x: x.then(ops.SpaceToDepth(part.size("gain"), reverse=True)),
    "FReLU": frelu,
    "AconC": acon,
    "MetaAconC": meta_acon,
    # Upstream's stand-ins, from before PyTorch had these activations or could export them.
    **dict.fromkeys(("SiLU", "Swish", "MemoryEfficientSwish"), TORCH_LAYERS["nn.SiLU"]),
    **dict.fromkeys(("Hardswish", "HardSwish"), TORCH_LAYERS["nn.Hardswish"]),
    **dict.fromkeys(("Mish", "MemoryEfficientMish"), TORCH_LAYERS["nn.Mish"]),
}
MERGES: dict[str, Merge] = {"Concat": join, "Sum": weighted_sum}

"""The layers of `torch.nn` that a YOLOv5 yaml can name, and that its blocks are made of."""

from itertools import product

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.frontends.yolov5.part import Block, Part
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import Pair, require

_LARGEST_UPSAMPLING = 32


def read_conv(part: Part, channels: int) -> ops.Conv:
    """A Conv2d that reads this many channels."""
    if part.word("padding_mode", "zeros") != "zeros":
        raise part.error(f"has padding_mode={part.word('padding_mode', '')}, which is not supported")
    filters = part.size("out_channels")
    groups = part.size("groups")
    kernel = part.sizes("kernel_size")
    require(channels % groups == filters % groups == 0, f"groups={groups} does not divide its channels")
    down, across = part.sizes("stride")
    dilation = part.size("dilation")
    if part.word("padding", "") == "same":
        rows, columns = ((side - 1) * dilation for side in kernel)
        pads = (rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
    else:
        rows, columns = (0, 0) if part.word("padding", "") == "valid" else part.sizes("padding", minimum=0)
        pads = (rows, columns, rows, columns)
    bias = part.take_if_present("bias", filters)
    weights = part.take("weight", filters, channels // groups, *kernel)
    return ops.Conv(weights, bias, (down, across), pads, dilation, groups)


def conv_transpose(part: Part, x: Value) -> Value:
    filters = part.size("out_channels")
    groups = part.size("groups")
    size = part.size("kernel_size")
    stride = part.size("stride")
    pad = part.size("padding", 0)
    extra = part.size("output_padding", 0)
    require(x.shape[0] % groups == filters % groups == 0, f"groups={groups} does not divide its channels")
    if part.size("dilation") != 1 or pad >= size or stride > _LARGEST_UPSAMPLING:
        raise part.error("has a dilation, padding or stride that is not supported")
    bias = part.take_if_present("bias", filters)
    weights = part.take("weight", x.shape[0], filters // groups, size, size)
    if groups == 1 and not extra:
        return x.then(ops.ConvTranspose(weights, bias, stride, pad))
    by_group = weights.reshape(groups, -1, *weights.shape[1:])
    as_conv = by_group.transpose(0, 2, 1, 3, 4).reshape(filters, -1, size, size)
    return _interleaved_convs(x, as_conv, bias, stride, (pad, pad - extra))


def _interleaved_convs(x: Value, weights: Array, bias: Array | None, stride: int, crop: Pair) -> Value:
    """A grouped transposed convolution, as one plain convolution for each position within a block of the output.

    Output `stride·q + r` takes input `q + d` through the tap `r + crop[0] − stride·d`.
    """
    size = weights.shape[-1]
    groups = x.shape[0] // weights.shape[1]
    growth = size - sum(crop) - stride  # beyond stride × the input's side
    offsets = np.arange(-((size - 1 - crop[0]) // stride), (stride - 1 + crop[0]) // stride + 1)
    before, after = -int(offsets[0]), max(0, int(offsets[-1]) - (-growth // stride))
    with_zero_tap = np.pad(weights, ((0, 0), (0, 0), (0, 1), (0, 1)))
    taps = np.arange(stride)[:, None] + crop[0] - stride * offsets
    taps[(taps < 0) | (taps >= size)] = size
    kernels = (with_zero_tap[:, :, rows][:, :, :, columns] for rows, columns in product(taps, taps))
    pads = (before, before, after, after)
    y = concat([x.then(ops.Conv(kernel, bias, pads=pads, groups=groups)) for kernel in kernels])
    y = y.then(ops.SpaceToDepth(stride, reverse=True))
    for axis in (1, 2):
        y = y.take(range(x.shape[axis] * stride + growth), axis)
    return y


def upsample(part: Part, x: Value) -> Value:
    factor = part.size("scale_factor")
    mode = part.word("mode", "")
    if mode in ("nearest", "nearest-exact"):
        return x.then(ops.Upsample(factor))
    if mode != "bilinear" or part.get("align_corners") or factor > _LARGEST_UPSAMPLING:
        raise part.error("is only supported with mode=nearest, or bilinear without align_corners")
    size = 2 * factor - factor % 2
    taps = 1 - np.abs(np.arange(size) - (size - 1) / 2) / factor
    weights = np.tile(np.outer(taps, taps).astype(np.float32), (x.shape[0], 1, 1, 1))
    crop = (factor // 2, factor // 2)
    # Dividing by the share of the taps that lie inside the map repeats its edge.
    inside = _interleaved_convs(x.take(range(1)) * 0 + 1, weights[:1], None, factor, crop)
    return _interleaved_convs(x, weights, None, factor, crop) / inside


def max_pool(part: Part, x: Value) -> Value:
    size = part.size("kernel_size")
    down, across = part.sizes("stride")
    pad = part.size("padding", 0)
    bottom, right = (pad + down - 1, pad + across - 1) if part.flag("ceil_mode") else (pad, pad)
    if part.size("dilation") != 1 or max(bottom, right) >= size:
        raise part.error("has a dilation, padding or ceil_mode that is not supported")
    return x.then(ops.Pool("max", size, (down, across), (pad, pad, bottom, right)))


def average_pool(part: Part, x: Value) -> Value:
    size = part.size("kernel_size")
    down, across = part.sizes("stride")
    pad = part.size("padding", 0)
    if part.flag("ceil_mode") or part.get("divisor_override") is not None or pad >= size:
        raise part.error("has a padding, ceil_mode or divisor_override that is not supported")
    if pad and part.flag("count_include_pad"):
        x = x.bordered(pad)
        pad = 0
    return x.then(ops.Pool("mean", size, (down, across), (pad, pad, pad, pad)))


def global_pool(part: Part, x: Value) -> Value:
    if part.size("output_size") != 1:
        raise part.error("is only supported with output_size=1")
    return x.then(ops.Reduce("mean", (1, 2)))


def zero_pad(part: Part, x: Value) -> Value:
    left, right, top, bottom = part.sizes("padding", 4, minimum=0)
    return x.then(ops.Pad(((0, 0), (top, bottom), (left, right))))


def batch_norm(part: Part, x: Value) -> Value:
    return x.then(part.tensors.batch_norm(part.module.key, x.shape[0], part.number("eps")))


def prelu(part: Part, x: Value) -> Value:
    slopes = part.take("weight", part.size("num_parameters")).reshape(-1, 1, 1)
    return x.unary("relu") * (1 - slopes) + x * slopes


def gelu(part: Part, x: Value) -> Value:
    if part.word("approximate", "none") != "tanh":
        raise part.error("is only supported with approximate=tanh")
    return x * 0.5 * ((x * (x * x * 0.0356774081 + 0.7978845608)).unary("tanh") + 1)


TORCH_LAYERS: dict[str, Block] = {
    "nn.Conv2d": lambda part, x: x.then(read_conv(part, x.shape[0])),
    "nn.ConvTranspose2d": conv_transpose,
    "nn.BatchNorm2d": batch_norm,
    "nn.SyncBatchNorm": batch_norm,
    "nn.MaxPool2d": max_pool,
    "nn.AvgPool2d": average_pool,
    "nn.AdaptiveAvgPool2d": global_pool,
    "nn.ZeroPad2d": zero_pad,
    "nn.Upsample": upsample,
    "nn.UpsamplingNearest2d": upsample,
    "nn.Sequential": lambda part, x: part.chain(x, *part.module.children),
    "nn.Identity": lambda _, x: x,
    "nn.Dropout": lambda _, x: x,
    "nn.Dropout2d": lambda _, x: x,
    "nn.SiLU": lambda _, x: x.unary("swish"),
    "nn.Mish": lambda _, x: x.unary("mish"),
    "nn.Hardswish": lambda _, x: x * x.unary("hard_sigmoid"),
    "nn.Hardsigmoid": lambda _, x: x.unary("hard_sigmoid"),
    "nn.Sigmoid": lambda _, x: x.unary("sigmoid"),
    "nn.Tanh": lambda _, x: x.unary("tanh"),
    "nn.ReLU": lambda _, x: x.unary("relu"),
    "nn.ReLU6": lambda _, x: x.unary("clip", 0, 6),
    "nn.Hardtanh": lambda part, x: x.unary("clip", part.number("min_val"), part.number("max_val")),
    "nn.LeakyReLU": lambda part, x: x.unary("leaky", part.number("negative_slope")),
    "nn.PReLU": prelu,
    "nn.ELU": lambda part, x: x.unary("elu", part.number("alpha")),
    "nn.SELU": lambda _, x: x.unary("elu", 1.6732632424) * 1.0507009874,
    "nn.GELU": gelu,
}

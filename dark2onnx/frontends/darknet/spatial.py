"""Sections that pool, resample or rearrange a map."""

from fractions import Fraction
from typing import Literal, get_args

import numpy as np

from dark2onnx.base.errors import SourceError
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.frontends.darknet.reader import SectionReader
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value
from dark2onnx.ir.ops import Pair, require

_SAME_MAP = Fraction(1)


def read_strides(options: SectionReader) -> Pair:
    stride = options.positive("stride")
    vertical, horizontal = (options.integer(key, stride) for key in ("stride_y", "stride_x"))
    return (vertical if vertical > 0 else stride, horizontal if horizontal > 0 else stride)


def overhang(x: Value, needed_side: int, strides: Pair) -> tuple[Value, Pair]:
    """Extra padding for a map that is just smaller than the window, for which Darknet still gives one output."""
    gaps = (needed_side - side for side in x.shape[1:])
    down, right = (gap if 0 < gap < stride else 0 for gap, stride in zip(gaps, strides, strict=True))
    return x.tied_to_size() if down or right else x, (down, right)


def blur(x: Value, antialiasing: int, strides: Pair) -> Value:
    taps, pad = ([0.5, 0.5], 0) if antialiasing == 2 else ([0.25, 0.5, 0.25], 1)
    weights = np.broadcast_to(np.outer(taps, taps).astype(np.float32), (x.shape[0], 1, len(taps), len(taps)))
    return x.then(ops.Conv(weights, None, strides, (pad, pad, pad, pad), groups=x.shape[0]))


def _pool(context: Context, kind: Literal["max", "mean"], strides: Pair) -> Value:
    options = context.options
    size = options.integer("size", options.positive("stride"), minimum=1)
    padding = options.integer("padding", size - 1, minimum=0)
    x, (down, right) = overhang(context.map, size - padding, strides)
    before, after = padding // 2, padding - padding // 2
    # ONNX Runtime refuses padding as wide as the window, which is harmless where no window gets that far.
    usable = min(after, size - 1)
    pool = ops.Pool(kind, size, strides, (before, before, usable + down, usable + right))
    declared = ops.Pool(kind, size, strides, (before, before, after + down, after + right)).infer(x.shape)
    require(before < size and declared == pool.infer(x.shape), f"padding={padding} puts a window outside the map")
    return x.then(pool)


def _depth_maximum(x: Value, outputs: int) -> Value:
    require(outputs <= x.shape[0], f"out_channels={outputs} is more than its {x.shape[0]} input channels")
    rounds = -(-x.shape[0] // outputs)
    stacked = x.extend(rounds * outputs, value=-np.inf).then(ops.Reshape((rounds, outputs), _SAME_MAP))
    return stacked.then(ops.Reduce("max", (0,))).then(ops.Reshape((outputs,), _SAME_MAP))


def maxpool(context: Context) -> Value:
    options = context.options
    strides = read_strides(options)
    antialiasing = options.integer("antialiasing", 0)
    if options.flag("maxpool_depth"):
        y = _depth_maximum(context.map, options.positive("out_channels"))
    else:
        y = _pool(context, "max", (1, 1) if antialiasing else strides)
    if options.flag("maxpool_zero_nonmax"):
        require(y.shape == context.map.shape, "maxpool_zero_nonmax needs an output of the input's shape")
        y = y * y.binary("equal", context.map)
    return blur(y, antialiasing, strides) if antialiasing else y


def local_avgpool(context: Context) -> Value:
    return _pool(context, "mean", read_strides(context.options))


def avgpool(context: Context) -> Value:
    return context.map.then(ops.Reduce("mean", (1, 2)))


def cornerpool(context: Context) -> Value:
    """dark2onnx's own section."""
    written = context.options.bare_word("direction", "")
    for direction in get_args(ops.Direction):
        if written == direction:
            return context.map.then(ops.CornerPool(direction))
    raise SourceError("it needs direction=top, bottom, left or right")


def _blocks_to_channels(x: Value, block: int) -> Value:
    """Where `block` does not divide the size, Darknet reads the start of the buffer as a smaller map."""
    channels, height, width = x.shape
    require(block <= min(height, width), f"stride {block} is larger than its {height}×{width} input")
    height, width = height - height % block, width - width % block
    if (channels, height, width) != x.shape:
        x = x.flatten().take(range(channels * height * width)).reshape(channels, height, width)
    return x.then(ops.SpaceToDepth(block))


def upsample(context: Context) -> Value:
    stride = context.options.integer("stride", 2)
    scale = context.options.number("scale", 1)
    if stride == 0:
        context.options.fault("stride", "stride must not be 0")
    x = context.map
    if stride >= 0:
        return x.then(ops.Upsample(stride) if stride > 1 else ops.Identity()) * scale
    blocks = _blocks_to_channels(x, -stride).then(ops.Reshape((stride**2, x.shape[0]), _SAME_MAP))
    return blocks.then(ops.Reduce("sum", (0,))).then(ops.Reshape(x.shape[:1], _SAME_MAP)) * scale


def crop(context: Context) -> Value:
    sides = [context.options.positive(key) for key in ("crop_height", "crop_width")]
    x = context.map
    for axis, side in enumerate(sides, 1):
        require(side <= x.shape[axis], f"it cannot crop {side} from a side of {x.shape[axis]}")
        start = (x.shape[axis] - side) // 2
        x = x.then(ops.Take(axis, x.shape[axis], range(start, start + side)))
    return x if context.options.flag("noadjust") else x * 2 - 1


def reorg(context: Context) -> Value:
    """YOLOv2's permutation: space-to-depth on the buffer read as a larger map with fewer channels."""
    options = context.options
    stride = options.positive("stride")
    reverse = options.flag("reverse")
    extra = options.integer("extra", 0, minimum=0)
    flatten = options.flag("flatten")
    x = context.map
    channels, height, width = x.shape
    area = stride**2
    if extra or flatten:
        require(stride == 1 and not (extra and flatten), "flatten= and extra= each need stride=1, and not the other")
    if extra:
        context.is_image = False
        return x.flatten().extend(x.size + extra)
    if flatten:
        rows = x.reshape(height * width, channels) if reverse else x.reshape(channels, height * width)
        return rows.then(ops.Transpose((1, 0))).reshape(*x.shape)
    if reverse:
        return x.then(ops.SpaceToDepth(stride, reverse=True))
    require(channels % area == 0, f"stride² = {area} does not divide its {channels} input channels")
    require(height % stride == width % stride == 0, f"stride {stride} does not divide its {height}×{width} input")
    shuffled = x.then(ops.Reshape((channels // area,), Fraction(stride))).then(ops.SpaceToDepth(stride))
    return shuffled.then(ops.Reshape((channels * area,), Fraction(1, stride)))


def reorg3d(context: Context) -> Value:
    stride = context.options.positive("stride")
    reverse = context.options.flag("reverse")
    x = context.map
    area = stride**2
    if not reverse:
        return _blocks_to_channels(x, stride)
    require(x.shape[0] % area**2 == 0, f"stride⁴ = {area**2} does not divide its {x.shape[0]} input channels")
    regrouped = x.then(ops.Reshape((x.shape[0] // area,), Fraction(stride)))
    shuffled = regrouped.then(ops.SpaceToDepth(stride, reverse=True))
    return shuffled.then(ops.Reshape((x.shape[0] // area,), Fraction(1, stride)))

"""Sections with stored weights: convolutions, connected, local, batchnorm and implicit."""

from dataclasses import dataclass

import numpy as np

from dark2onnx.base.errors import DivergedError, ShapeError, SourceError
from dark2onnx.base.types import Array
from dark2onnx.frontends.darknet.activations import ACTIVATIONS, read_activation
from dark2onnx.frontends.darknet.context import Context, Kernel
from dark2onnx.frontends.darknet.reader import SectionReader
from dark2onnx.frontends.darknet.spatial import blur, overhang, read_strides
from dark2onnx.frontends.darknet.weights import WeightStream, filled
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import Pair, require


@dataclass(frozen=True)
class Window:
    """The geometry of a convolution."""

    size: int
    padding: int
    strides: Pair = (1, 1)
    dilation: int = 1
    groups: int = 1
    xnor: bool = False


def _read_padding(options: SectionReader, size: int) -> int:
    return size // 2 if options.flag("pad") else options.integer("padding", 0, minimum=0)


def read_window(options: SectionReader, default_size: int, strides: Pair) -> Window:
    size = options.positive("size", default_size)
    padding = _read_padding(options, size)
    dilation = options.positive("dilation") if size > 1 else 1
    if dilation > 1 and 2 * padding != size - 1:
        options.fault("dilation", "Darknet only computes dilation soundly with an odd size and pad=1")
    xnor = options.flag("xnor")
    return Window(size, padding, strides, dilation, 1 if xnor else options.positive("groups"), xnor)


def read_norm(context: Context, stream: WeightStream, offset: Array, stored: bool = True) -> ops.BatchNorm:
    count = len(offset)
    epsilon = context.fork.epsilon
    initial = (filled(value, count) for value in (1, 0, 0))
    scale, mean, variance = stream.take_as(context.index, "statistics", 3, count) if stored else initial
    if stream.is_real and variance.min() + epsilon <= 0:
        raise DivergedError("its batch-norm variance is negative: the weights are damaged or belong to another cfg")
    return ops.BatchNorm(scale, offset, mean, variance, epsilon)


def _kernel(weights: Array, bias: Array, norm: ops.BatchNorm | None) -> Kernel:
    return Kernel(weights, None if norm else bias, norm)


def read_conv_kernel(context: Context, channels: int, filters: int, window: Window, normalised: bool) -> Kernel:
    groups = window.groups
    own_section = context.options.section.name == "convolutional"
    require(channels % groups == 0, f"groups={groups} does not divide its {channels} input channels")
    require(filters % groups == 0, f"groups={groups} does not divide filters={filters}")
    shape = (filters, channels // groups, window.size, window.size)
    # The convolutions inside a recurrent layer do not inherit these keys.
    stored = not (own_section and context.options.flag("dontloadscales"))
    with context.loading() as stream:
        bias = stream.take_as(context.index, "offset" if normalised else "bias", filters)
        norm = read_norm(context, stream, bias, stored) if normalised else None
        if own_section and context.options.flag("flipped"):
            weights = stream.take(*shape[1:], filters).transpose(3, 0, 1, 2)
        else:
            weights = stream.take_as(context.index, "weights", *shape)
    return _kernel(weights, bias, norm)


def read_dense_kernel(context: Context, inputs: int, outputs: int, normalised: bool) -> Kernel:
    stored = not (context.options.section.name == "connected" and context.options.flag("dontloadscales"))
    with context.loading() as stream:
        bias = stream.take(outputs)
        weights = stream.take(inputs, outputs).T if stream.transposed else stream.take(outputs, inputs)
        return _kernel(weights, bias, read_norm(context, stream, bias, stored) if normalised else None)


def multiply(x: Value, kernel: Kernel) -> Value:
    return kernel.normalise(x.flatten().then(ops.Dense(kernel.weights, kernel.bias)))


def _binarised(context: Context, kernel: Kernel) -> Kernel:
    """Each filter as ± its mean magnitude, with batch norm folded in first, as Darknet does on loading."""
    if not context.weights.is_real:
        return kernel
    weights = kernel.weights
    bias = kernel.bias
    if norm := kernel.norm:
        gain = norm.scale / np.sqrt(norm.variance + np.float32(norm.epsilon))
        weights = weights * gain[:, None, None, None]
        bias = norm.bias - norm.mean * gain
    magnitude = np.abs(weights).mean(axis=(1, 2, 3), keepdims=True)
    return Kernel(np.where(weights > 0, magnitude, -magnitude), bias, None)


def convolve(context: Context, x: Value, kernel: Kernel, window: Window) -> Value:
    pad = window.padding * window.dilation
    if window.xnor:
        kernel = _binarised(context, kernel)
        x = x.binary("greater", 0) * 2 - 1
        if pad:
            x = x.bordered(pad, context.fork.xnor_padding)
            pad = 0
    x, (down, right) = overhang(x, window.size - 2 * window.padding if pad else window.size, window.strides)
    pads = (pad, pad, pad + down, pad + right)
    conv = ops.Conv(kernel.weights, kernel.bias, window.strides, pads, window.dilation, window.groups)
    return kernel.normalise(x.then(conv))


def _shared_kernel(context: Context, channels: int, filters: int, window: Window) -> Kernel:
    source = context.references("share_index")[0]
    context.sources.clear()
    context.reads_guess |= source.is_guess
    if source.kernel is None:
        raise ShapeError("share_index must name a convolution")
    needed = (filters, channels // window.groups, window.size, window.size)
    found = source.kernel.weights.shape
    require(needed == found, f"it needs {ops.show(needed)} weights, but the layer it shares has {ops.show(found)}")
    require(filters % window.groups == 0, f"groups={window.groups} does not divide filters={filters}")
    return source.kernel


def _with_coordinates(context: Context, y: Value) -> Value:
    """coordconv, as Darknet's GPU code has it: the first three channels are overwritten."""
    y = y.tied_to_size()
    if not context.weights.is_real:
        return y
    channels, height, width = y.shape
    v, u = np.meshgrid(2 * np.arange(height) / height - 1, 2 * np.arange(width) / width - 1, indexing="ij")
    planes = y.builder.constant(np.stack([u, v, np.hypot(u, v)])[:channels]).then(ops.RepeatForBatch(), y)
    rest = [y.take(range(3, channels))] if channels > 3 else []
    return concat([planes, *rest])


def convolutional(context: Context) -> Value:
    options = context.options
    filters = options.positive("filters")
    strides = read_strides(options)
    antialiasing = options.integer("antialiasing", 0)
    window = read_window(options, 1, (1, 1) if antialiasing else strides)
    activation = read_activation(context, "logistic")
    if window.xnor and options.flag("bin_output") and context.index not in context.assembly.kept_activations:
        activation = ACTIVATIONS["linear"]
    if options.integer("numload", 0) not in (0, filters):
        context.leaves_random_weights("numload")
    normalised = options.flag("batch_normalize") | options.flag("cbn")
    x = context.map
    if options.has("share_index"):
        context.kernel = _shared_kernel(context, x.shape[0], filters, window)
    else:
        context.kernel = read_conv_kernel(context, x.shape[0], filters, window, normalised)
    kernel = _binarised(context, context.kernel) if options.flag("binary") and not window.xnor else context.kernel
    y = activation(convolve(context, x, kernel, window))
    if antialiasing:
        y = blur(y, antialiasing, strides)
    return _with_coordinates(context, y) if options.flag("coordconv") else y


def deconvolutional(context: Context) -> Value:
    options = context.options
    filters = options.positive("filters")
    size = options.positive("size")
    stride = options.positive("stride")
    padding = _read_padding(options, size)
    activation = read_activation(context, "logistic")
    x = context.map
    with context.loading() as stream:
        bias = stream.take(filters)
        stored = not options.flag("dontloadscales")
        norm = read_norm(context, stream, bias, stored) if options.flag("batch_normalize") else None
        kernel = _kernel(stream.take(x.shape[0], filters, size, size), bias, norm)
    return activation(kernel.normalise(x.then(ops.ConvTranspose(kernel.weights, kernel.bias, stride, padding))))


def connected(context: Context) -> Value:
    outputs = context.options.positive("output")
    normalised = context.options.flag("batch_normalize")
    activation = read_activation(context, "logistic")
    x = context.x
    return activation(multiply(x, read_dense_kernel(context, x.size, outputs, normalised)))


def local(context: Context) -> Value:
    """Each output pixel's patch becomes one group of a 1×1 convolution."""
    options = context.options
    filters = options.positive("filters")
    size = options.positive("size")
    stride = options.positive("stride")
    pad = options.integer("pad", 0, minimum=0)
    activation = read_activation(context, "logistic")
    x = context.map
    if pad and 2 * pad != size - 1:
        raise SourceError("Darknet only computes [local] soundly with pad=0 or pad=(size−1)/2")
    channels, height, width = ops.Pool("max", size, (stride, stride), (pad, pad, pad, pad)).infer(x.shape)
    pixels = height * width
    patch = channels * size * size
    with context.loading() as stream:
        bias = stream.take(filters, height, width)
        weights = stream.take(pixels * filters, patch, 1, 1)
    if pad:
        x = x.bordered(pad)
    for axis, count in ((1, height), (2, width)):
        x = x.take((np.arange(count)[:, None] * stride + np.arange(size)).ravel(), axis)
    patches = x.reshape(channels, height, size, width, size).then(ops.Transpose((1, 3, 0, 2, 4)))
    y = patches.reshape(pixels * patch, 1, 1).then(ops.Conv(weights, groups=pixels))
    return activation(y.reshape(height, width, filters).then(ops.Transpose((2, 0, 1))) + bias)


def batchnorm(context: Context) -> Value:
    x = context.element_wise_input()
    count = x.shape[0]
    stored = not context.options.flag("dontload")
    bias = context.weights.take(count) if stored and context.fork.batchnorm_has_bias else filled(0, count)
    return x.then(read_norm(context, context.weights, bias, stored))


def implicit(context: Context) -> Value:
    filters = context.options.positive("filters", 128)
    atoms = context.options.positive("atoms")
    with context.loading() as stream:
        values = context.builder.constant(stream.take(filters, atoms, 1))
    return values.then(ops.RepeatForBatch(), context.builder.images)

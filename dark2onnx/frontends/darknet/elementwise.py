"""Sections that keep or normalise their input, element by element or across channels."""

import numpy as np

from dark2onnx.frontends.darknet.activations import read_activation
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.frontends.darknet.tree import read_tree
from dark2onnx.frontends.darknet.weights import filled
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require

_MOST_LRN_CHANNELS = 4096


def identity(context: Context) -> Value:
    context.is_linear = context.previous.is_linear
    return context.element_wise_input().then(ops.Identity())


def activation(context: Context) -> Value:
    return read_activation(context, "linear")(context.element_wise_input().then(ops.Identity()))


def logistic(context: Context) -> Value:
    return context.element_wise_input().unary("sigmoid")


def iseg(context: Context) -> Value:
    classes = context.options.positive("classes", 20)
    ids = context.options.positive("ids", 32)
    masks, embeddings = context.map.split(classes, ids)
    return concat([masks.unary("sigmoid"), embeddings])


def l2norm(context: Context) -> Value:
    x = context.element_wise_input()
    return x / (x * x).then(ops.Reduce("sum", (0,))).unary("sqrt")


def normalization(context: Context) -> Value:
    """LRN, whose running sum in Darknet loses the square of channel size/2 everywhere. The sum is a 1×1 convolution."""
    options = context.options
    size = options.positive("size", 5)
    alpha = options.number("alpha", 1e-4)
    beta = options.number("beta", 0.75)
    kappa = options.number("kappa", 1)
    x = context.map
    channels = x.shape[0]
    require(size // 2 < channels <= _MOST_LRN_CHANNELS, f"size={size} does not suit {channels} channels")
    band = filled(0, channels, channels)
    if context.weights.is_real:
        band = np.triu(np.tril(filled(alpha, channels, channels), size // 2), -((size - 1) // 2))
        band[:, size // 2] -= alpha
    base = (x * x).then(ops.Conv(band[:, :, None, None], filled(kappa, channels)))
    return x * base.binary("pow", -beta)


def softmax(context: Context) -> Value:
    options = context.options
    groups = options.positive("groups")
    temperature = options.number("temperature", 1)
    if temperature < 1e-30:
        options.fault("temperature", "temperature must be above 0")
        temperature = 1
    context.is_image = False
    if options.flag("spatial") and not options.has("tree"):
        return context.map.then(ops.Softmax()).flatten()
    x = context.x.flatten() * (1 / temperature)
    if options.has("tree"):
        return read_tree(context, x.size).softmax(x)
    require(x.size % groups == 0, f"groups={groups} does not divide its {x.size} inputs")
    if groups == 1:
        return x.then(ops.Softmax())
    return x.reshape(groups, x.size // groups).then(ops.Softmax(1)).flatten()

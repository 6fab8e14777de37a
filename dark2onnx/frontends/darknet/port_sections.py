"""The sections of a cfg as the PyTorch ports compute them. docs/pytorch.md lists how they differ from Darknet's."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from dark2onnx.base.spelling import named
from dark2onnx.frontends.darknet import combining, elementwise, heads, spatial, weighted
from dark2onnx.frontends.darknet.activations import ACTIVATIONS, Activation
from dark2onnx.frontends.darknet.cfg import quote
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.frontends.torch.focus import four_samplings
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require, show

# With the name that Darknet has for each.
_ACTIVATIONS = {name: name for name in ("linear", "leaky", "mish", "swish", "logistic")} | {"silu": "swish"}


def _read_activation(context: Context) -> Activation:
    options = context.options
    fork = context.fork
    name = options.word("activation", "")
    if name in _ACTIVATIONS and name not in fork.missing_activations:
        return ACTIVATIONS[_ACTIVATIONS[name]]
    if not name:
        options.fault("activation", f"{fork.name} needs activation= in each convolution")
    elif name == "silu":
        options.fault("activation", f"{fork.name} has no activation=silu. It needs {named('fork', 'wongkinyiu')}")
    else:
        options.doubt("activation", f"{fork.name} has no activation '{quote(name)}' and applies none")
    return ACTIVATIONS["linear"]


def convolutional(context: Context) -> Value:
    options = context.options
    filters = options.positive("filters")
    size = options.positive("size")
    if "," in options.bare_word("size", ""):
        options.fault("size", "a convolution with several sizes (MixConv2d) is not supported")
    stride = options.positive("stride")
    strides = (stride, stride) if options.has("stride") else spatial.read_strides(options)
    padding = size // 2 if options.flag("pad") else 0
    groups = options.positive("groups")
    window = weighted.Window(size, padding, strides, groups=groups)
    activation = _read_activation(context)
    x = context.map
    context.kernel = weighted.read_conv_kernel(context, x.shape[0], filters, window, options.flag("batch_normalize"))
    return activation(weighted.convolve(context, x, context.kernel, window))


def batch_norm(context: Context) -> Value:
    x = context.map
    offset = context.weights.take_as(context.index, "offset", x.shape[0])
    return x.then(weighted.read_norm(context, context.weights, offset))


def _pool(context: Context, kind: Literal["max", "mean"]) -> Value:
    stride = context.options.positive("stride")
    size = context.options.positive("size", stride)
    x = context.map
    pad = (size - 1) // 2
    # In these two cases the padding is zeros that take part.
    if (size, stride) == (2, 1):
        x = x.then(ops.Pad(((0, 0), (0, 1), (0, 1))))
    elif kind == "mean" and pad:
        x = x.bordered(pad)
        pad = 0
    return x.then(ops.Pool(kind, size, (stride, stride), (pad, pad, pad, pad)))


def shortcut(context: Context) -> Value:
    terms = combining.shortcut_terms(context, context.references("from"))
    if context.options.has("weights_type"):
        stored = context.weights.take_as(context.index, "shortcut", len(terms))
        weights = (1 + np.tanh(stored / 2)) / len(terms)  # twice the sigmoid, over the number of inputs
        terms = [term * weight.reshape(1, 1, 1) for term, weight in zip(terms, weights, strict=True)]
    return sum(terms[1:], terms[0])


def route_first_halves(context: Context) -> Value:
    sources = [context.read_map(source) for source in context.references("layers")]
    require(min(source.shape[0] for source in sources) > 1, "it cannot halve one channel")
    return concat([source.split(source.shape[0] // 2, (source.shape[0] + 1) // 2)[0] for source in sources])


def implicit(context: Context) -> Value:
    values = context.weights.take_as(context.index, "implicit", 1, context.options.positive("filters"), 1, 1)
    return context.builder.constant(values[0]).then(ops.RepeatForBatch(), context.builder.images)


def _with_channel_values(context: Context, kind: Literal["add", "mul"]) -> Value:
    x = context.map
    source = context.read_map(context.references("from")[0])
    result = x.binary(kind, source)
    require(result.shape == x.shape, f"it cannot spread {show(source.shape)} over {show(x.shape)}")
    return result


PORT_SECTIONS: dict[str, Callable[[Context], Value | None]] = {
    "convolutional": convolutional,
    "BatchNorm2d": batch_norm,
    "maxpool": lambda context: _pool(context, "max"),
    "local_avgpool": lambda context: _pool(context, "mean"),
    "avgpool": spatial.avgpool,
    "upsample": spatial.upsample,
    "reorg": lambda context: four_samplings(context.map),
    "reorg3d": elementwise.identity,
    "dropout": elementwise.identity,
    "empty": elementwise.identity,
    "route": combining.route,
    "route2": combining.route,
    "route3": combining.route,
    "route_lhalf": route_first_halves,
    "shortcut": shortcut,
    "scale_channels": combining.scale_channels,
    "sam": combining.sam,
    "implicit_add": implicit,
    "implicit_mul": implicit,
    "shift_channels": lambda context: _with_channel_values(context, "add"),
    "control_channels": lambda context: _with_channel_values(context, "mul"),
    "yolo": heads.port_yolo,
}

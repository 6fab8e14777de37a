"""Sections that read other layers: route, shortcut, scale_channels and sam."""

import numpy as np

from dark2onnx.base.errors import ShapeError, SourceError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array
from dark2onnx.frontends.darknet.activations import read_activation
from dark2onnx.frontends.darknet.context import Context, LayerOutput
from dark2onnx.frontends.darknet.weights import filled
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require, show

_MOST_GROUPS = 1024
_TAKE_VECTORS = {"connected", "softmax", "detection", "rnn", "gru", "lstm", "cost", "route"}
_TAKE_VECTORS |= {"dropout", "empty", "activation", "logistic"}


class MisalignedError(ShapeError):
    """Maps that must have one size do not. Another input size may cure it."""


def _sides(value: Value) -> tuple[int, ...]:
    return value.shape[1:] or (1, 1)


def route(context: Context) -> Value:
    options = context.options
    groups = options.positive("groups")
    group = options.integer("group_id", 0, minimum=0)
    sources = context.references("layers")
    if group >= groups or groups > _MOST_GROUPS:
        raise SourceError(f"it needs group_id < groups ≤ {_MOST_GROUPS}, but has group_id={group} and groups={groups}")
    parts = [context.read(source) for source in sources]
    if groups > 1:
        for part in parts:
            require(part.shape[0] % groups == 0, f"groups={groups} does not divide {part.shape[0]} channels")
        parts = [part.then(ops.Split((part.shape[0] // groups,) * groups, group)) for part in parts]
    context.is_image = all(source.is_image for source in sources) and len({_sides(part) for part in parts}) == 1
    context.is_linear = all(source.is_linear for source in sources)
    if len({_sides(part) for part in parts}) > 1:
        _require_flat_reader(context, parts)
    if not context.is_image or all(len(part.shape) == 1 for part in parts):
        parts = [part.flatten() for part in parts]
    else:
        parts = [part.reshape(part.shape[0], *_sides(part)) for part in parts]
    return concat(parts) if len(parts) > 1 else parts[0].then(ops.Identity())


def _require_flat_reader(context: Context, parts: list[Value]) -> None:
    """Darknet joins maps of unequal size into a vector, which is a mistake unless the next layer takes vectors."""
    following = context.assembly.sections[context.index + 1 : context.index + 2]
    if following and following[0].name not in _TAKE_VECTORS:
        sizes = " and ".join(show(_sides(part)[::-1]) for part in parts[:8])
        raise MisalignedError(f"it joins maps of different sizes, {sizes}")


def _with_channels(x: Value, channels: int) -> Value:
    return x.take(range(channels)) if x.shape[0] > channels else x.extend(channels)


def _like(source: Value, x: Value) -> Value:
    """`source` with the rank of `x`, where one is a vector and the other an n×1×1 map."""
    return source.reshape(source.shape[0], *x.shape[1:]) if len(source.shape) != len(x.shape) else source


def _input_weights(context: Context, inputs: int, channels: int) -> Array | None:
    """One row of weights for each input of a shortcut, normalised over the inputs."""
    options = context.options
    kind = options.bare_word("weights_type", "none")
    rule = options.bare_word("weights_normalization", "none")
    if kind == "none":
        return None
    if kind not in ("per_feature", "per_layer", "per_channel"):
        raise SourceError("weights_type must be none, per_feature, per_layer or per_channel")
    if rule not in ("none", "relu", "avg_relu", "softmax"):
        raise SourceError("weights_normalization must be none, relu, avg_relu or softmax")
    if rule == "none" and not context.fork.shortcut_takes_raw_weights:
        raise SourceError(
            "alexeyab refuses weights_type without weights_normalization, and hank-ai uses the weights as stored. "
            f"Add the normalisation that it was trained with, or pass {named('fork', 'hank-ai')}"
        )
    shape = (inputs, channels if kind == "per_channel" else 1)
    weights = filled(1, *shape) if options.flag("dontload") else context.weights.take(*shape)
    if rule == "none":
        return weights
    shares = np.exp(weights - weights.max(axis=0)) if rule == "softmax" else np.maximum(weights, 0.001)
    return np.asarray(shares / (1e-4 + shares.sum(axis=0)), np.float32)


def _resampling_shortcut(context: Context, output: LayerOutput) -> Value:
    """pjreddie's shortcut: a larger source is subsampled, and a smaller one is added at spaced positions."""
    alpha = context.options.number("alpha", 1)
    beta = context.options.number("beta", 1)
    x = context.element_wise_input()
    source = context.read(output)
    shared = np.zeros((x.shape[0], *[1] * (len(x.shape) - 1)), bool)
    shared[: source.shape[0]] = True
    if _sides(source) != _sides(x):
        x = context.map
        source = context.read_map(output)
        height, width = _sides(x)
        source_height, source_width = _sides(source)
        if (source_height // height, height // source_height) != (source_width // width, width // source_width):
            raise MisalignedError(f"it adds {show(source.shape)} to {show(x.shape)}, whose sides are not in one ratio")
        shared = shared.reshape(-1, 1, 1)
        for axis in (1, 2):
            source, reached = _resample(source, axis, x.shape[axis])
            shared = shared & reached.reshape((-1, 1) if axis == 1 else -1) if alpha != 1 else shared
    scaled = x if alpha == 1 else x * np.where(shared, alpha, 1)
    return scaled + _with_channels(_like(source, x), x.shape[0]) * beta


def _resample(source: Value, axis: int, length: int) -> tuple[Value, Array]:
    """One axis of `source` brought to `length`, and the positions that it reaches."""
    old = source.shape[axis]
    if old >= length:
        step = old // length
        return source.then(ops.Take(axis, old, range(0, length * step, step))), np.ones(length, bool)
    indices = np.full(length, old)  # points at an added row of zeros
    indices[: old * (length // old) : length // old] = np.arange(old)
    return source.extend(old + 1, axis).take(indices, axis), indices < old


def shortcut_terms(context: Context, outputs: list[LayerOutput]) -> list[Value]:
    """The previous layer, then each of `outputs` cut or padded to its channels."""
    x = context.element_wise_input()
    terms = [x]
    for source in map(context.read, outputs):
        if _sides(source) != _sides(x):
            raise MisalignedError(
                f"it adds maps of different sizes, {show(_sides(source)[::-1])} and {show(_sides(x)[::-1])}, "
                f"which only {named('fork', 'pjreddie')} can"
            )
        terms.append(_with_channels(_like(source, x), x.shape[0]))
    return terms


def shortcut(context: Context) -> Value:
    activation = read_activation(context, "linear")
    outputs = context.references("from")
    if context.fork.shortcut_resamples:
        return activation(_resampling_shortcut(context, outputs[0]))
    terms = shortcut_terms(context, outputs)
    x = terms[0]
    weights = _input_weights(context, len(terms), x.shape[0])
    if weights is not None:
        terms = [term * row.reshape(-1, *[1] * (len(x.shape) - 1)) for term, row in zip(terms, weights, strict=True)]
    return activation(sum(terms[1:], terms[0]))


def scale_channels(context: Context) -> Value:
    activation = read_activation(context, "linear")
    per_pixel = context.options.flag("scale_wh")
    source = context.read_map(context.references("from")[0])
    gate = context.map
    needed = (1, *source.shape[1:]) if per_pixel else (source.shape[0], 1, 1)
    require(gate.shape == needed, f"scaling {show(source.shape)} needs a {show(needed)} gate, not {show(gate.shape)}")
    return activation(source * gate)


def sam(context: Context) -> Value:
    activation = read_activation(context, "linear")
    source = context.read_map(context.references("from")[0])
    gate = context.map
    require(gate.shape == source.shape, f"it multiplies unequal shapes, {show(gate.shape)} and {show(source.shape)}")
    return activation(source * gate)

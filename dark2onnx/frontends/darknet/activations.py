"""Darknet's activations as general operations."""

from collections.abc import Callable
from difflib import get_close_matches

from dark2onnx.base.spelling import named
from dark2onnx.frontends.darknet.cfg import quote, without_comment
from dark2onnx.frontends.darknet.context import Context
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value

Activation = Callable[[Value], Value]


def _leaky_clip(v: Value, low: float, high: float, inner_slope: float, outer_slope: float) -> Value:
    clipped = v.unary("clip", low, high)
    return clipped * inner_slope + (v - clipped) * outer_slope


def _stair(v: Value) -> Value:
    steps = (v * 0.5).unary("floor")
    return steps + (v - steps * 2 - 1).unary("relu")


def _share_of_channels(v: Value) -> Value:
    return v / (v.then(ops.Reduce("sum", (0,))) + 1e-4)


def _channel_softmax(v: Value) -> Value:
    """eᵛ / (1e-4 + Σeᵛ), with both sides divided by the largest term so that nothing overflows."""
    shift = v.then(ops.Reduce("max", (0,))).unary("relu")
    powers = (v - shift).unary("exp")
    return powers / (powers.then(ops.Reduce("sum", (0,))) + (shift * -1).unary("exp") * 1e-4)


ACTIVATIONS: dict[str, Activation] = {
    "linear": lambda v: v,
    "relu": lambda v: v.unary("relu"),
    "relu6": lambda v: v.unary("clip", 0, 6),
    "leaky": lambda v: v.unary("leaky", 0.1),
    "revleaky": lambda v: v.unary("leaky", 0.1),
    "relie": lambda v: v.unary("leaky", 0.01),
    "ramp": lambda v: v.unary("leaky", 0.1 / 1.1) * 1.1,
    "elu": lambda v: v.unary("elu", 1),
    "selu": lambda v: v.unary("elu", 1.6732) * 1.0507,
    "gelu": lambda v: v * 0.5 * ((v * (v * v * 0.035677 + 0.797885)).unary("tanh") + 1),
    "stair": _stair,
    "logistic": lambda v: v.unary("sigmoid"),
    "loggy": lambda v: v.unary("sigmoid") * 2 - 1,
    "tanh": lambda v: v.unary("tanh"),
    "swish": lambda v: v.unary("swish"),
    "mish": lambda v: v.unary("mish"),
    "hard_mish": lambda v: v * (v * 0.5 + 1).unary("clip", 0, 1),
    "hardtan": lambda v: v.unary("clip", -1, 1),
    "lhtan": lambda v: _leaky_clip(v, 0, 1, 1, 0.001),
    "plse": lambda v: _leaky_clip(v, -4, 4, 0.125, 0.01) + 0.5,
    "normalize_channels": lambda v: _share_of_channels(v.unary("relu")),
    "normalize_channels_softmax": _channel_softmax,
    "normalize_channels_softmax_maxval": lambda v: _share_of_channels(
        (v - v.then(ops.Reduce("max", (0,)))).unary("exp")
    ),
}
_CONVOLUTIONS = ("convolutional", "crnn", "conv_lstm")
# Anywhere else, Darknet turns these into zeros.
_ONLY_WORKS_IN = {
    "swish": (*_CONVOLUTIONS, "shortcut"),
    "mish": (*_CONVOLUTIONS, "shortcut"),
    **{name: _CONVOLUTIONS for name in ACTIVATIONS if name == "hard_mish" or name.startswith("normalize")},
}
_NAMES_ELSEWHERE = {"silu": "swish", "none": "linear", "identity": "linear", "sigmoid": "logistic"}


def read_activation(context: Context, default: str) -> Activation:
    options = context.options
    section = context.options.section.name
    name = options.word("activation", default)
    if name not in ACTIVATIONS:
        _report_unknown(context, name)
    if name not in ACTIVATIONS or name in context.fork.missing_activations:
        name = "relu"
    context.is_linear = name == "linear" and section in ("convolutional", "connected")
    if section not in _ONLY_WORKS_IN.get(name, (section,)):
        options.doubt("activation", f"Darknet gives all zeros for activation={name} in [{section}]")
        return lambda v: v * 0
    return ACTIVATIONS[name]


def _report_unknown(context: Context, name: str) -> None:
    options = context.options
    bare = without_comment(name)
    meant = _NAMES_ELSEWHERE.get(bare.lower()) or next(iter(get_close_matches(bare[:40].lower(), ACTIVATIONS, 1)), "")
    edit = f" If {meant} is meant, write activation={meant}" if meant else ""
    heads = [section for section in context.assembly.sections if section.name == "yolo"]
    if bare.lower() == "silu" and any("new_coords" not in head.entries for head in heads):
        # Renaming the activation would leave the boxes decoded as Darknet decodes them.
        edit = (
            f" It is from ScaledYOLOv4 and YOLOR, which also decode boxes otherwise: pass {named('fork', 'wongkinyiu')}"
        )
    if context.fork.strict_text:
        options.fault("activation", f"{context.fork.name} has no activation '{quote(name)}'.{edit}")
    elif bare not in ACTIVATIONS:
        options.doubt("activation", f"Darknet has no activation '{quote(name)}' and computes relu instead.{edit}")
    elif bare == name.strip():
        options.doubt("activation", f"a non-breaking space beside {bare} makes Darknet compute relu. Remove the space")
    elif bare != "relu":
        options.doubt(
            "activation",
            f"with a comment after activation={bare}, alexeyab and pjreddie compute relu and hank-ai computes {bare}. "
            f"If {bare} is meant, move the comment to its own line",
        )

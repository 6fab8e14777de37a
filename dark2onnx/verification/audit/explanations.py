"""What a converter may have done differently in a network's body. Each entry proposes changes to one node.

A proposal is only a hypothesis: `search` computes it in the oracle, and keeps it if that reproduces the file.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, product

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Node
from dark2onnx.verification.audit.changes import ROUNDING, Change, Formula, Site, apply
from dark2onnx.verification.audit.pairing import ConvPair

OTHER_WEIGHTS = "the file was made from other weights, such as another checkpoint's"
_USUAL_EPSILONS = (1e-3, 1e-4, 1e-5, 1e-6)
_MOST_REORDERED_INPUTS = 4
_ONE_CLASS_ENTRIES = 6  # of an anchor: the box, the objectness, and last the class


def _epsilon(site: Site) -> Iterator[Change]:
    norm = site.node.op
    if isinstance(norm, ops.BatchNorm):
        for epsilon in _other_epsilons(norm, site.pair, _USUAL_EPSILONS):
            yield site.change(_epsilon_text(epsilon, norm), replace(norm, epsilon=epsilon))
        yield site.change("batch norm has no epsilon under its square root", replace(norm, epsilon=0))


def _other_epsilons(norm: ops.BatchNorm, pair: ConvPair | None, usual: Sequence[float] = ()) -> list[float]:
    shown = (pair.file.epsilon or _folded_epsilon(norm, pair)) if pair else 0
    rounded = [float(f"{shown:.{digits}g}") for digits in (1, 2)] if shown > 0 else []
    return [epsilon for epsilon in dict.fromkeys([*usual, *rounded]) if epsilon != float(f"{norm.epsilon:.2g}")]


def _epsilon_text(epsilon: float, norm: ops.BatchNorm) -> str:
    return f"batch norm uses epsilon {_scientific(epsilon)}, where the source has {_scientific(norm.epsilon)}"


def _folded_epsilon(norm: ops.BatchNorm, pair: ConvPair) -> float:
    """Folding multiplies each filter by scale / √(variance + epsilon). Small variances show epsilon best."""
    filters = np.argsort(norm.variance)[:8]
    mine = pair.source.op.weights[filters].astype(np.float64)
    theirs = pair.file.part(filters, mine.shape[1]).folded_kernel().astype(np.float64)
    gains = np.sqrt(np.square(theirs).sum(axis=(1, 2, 3)) / np.square(mine).sum(axis=(1, 2, 3)))
    epsilons = np.square(norm.scale[filters] / gains) - norm.variance[filters]
    return float(np.median(np.nan_to_num(epsilons, posinf=0)))


def _scientific(value: float) -> str:
    return np.format_float_scientific(value, precision=2, trim="-", exp_digits=1)


def _hard_swish(x: Array) -> Array:
    return np.asarray(x * apply(ops.Unary("hard_sigmoid"), x))


_ACTIVATIONS: dict[str, ops.Op] = {
    "relu": ops.Unary("relu"),
    "relu6": ops.Unary("clip", (0, 6)),
    "swish": ops.Unary("swish"),
    "mish": ops.Unary("mish"),
    "hardswish": Formula(_hard_swish),
    "logistic": ops.Unary("sigmoid"),
    "tanh": ops.Unary("tanh"),
    "elu": ops.Unary("elu", (1,)),
    "gelu": Formula(lambda x: x * 0.5 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3))),
    "softplus": Formula(lambda x: np.logaddexp(x, 0)),
    "linear": ops.Identity(),
}


def _activation_name(op: ops.Op) -> str | None:
    if isinstance(op, ops.Unary) and op.kind == "leaky":
        return f"leaky with slope {op.parameters[0]:.4g}"
    return next((name for name, known in _ACTIVATIONS.items() if known == op), None)


def other_activation(site: Site) -> Iterator[Change]:
    if site.activates is None:
        return
    own = _activation_name(site.node.op) if site.node.inputs == (site.activates,) else None
    for op in (*_ACTIVATIONS.values(), *(ops.Unary("leaky", (slope,)) for slope in site.slopes)):
        name = _activation_name(op)
        if site.is_output and (own, name) == ("linear", "logistic"):
            continue  # maps after the sigmoid are a layout, and no fault
        if name == "linear" and name != own:
            yield site.change(f"the activation{f' ({own})' if own else ''} is skipped", op, site.activates)
        elif name != own:
            yield site.change(f"the activation is {name}, where the source has {own or 'another'}", op, site.activates)


def _paddings(op: ops.Conv | ops.Pool, x: Array, reach: Sequence[int]) -> list[ops.Pads]:
    """The usual ways to pad for a window, apart from the operation's own."""
    amounts = [(0, (size - 1) // 2, size // 2, size - 1) for size in reach]
    found = [(*before, *after) for before, after in product(zip(*amounts, strict=True), repeat=2)]
    # ONNX's SAME_UPPER and SAME_LOWER.
    sides = zip(x.shape[2:], reach, op.strides, strict=True)
    totals = [max(0, size - (side % stride or stride)) for side, size, stride in sides]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    found += [(*less, *more), (*more, *less)]
    return [(a, b, c, d) for a, b, c, d in dict.fromkeys(found) if (a, b, c, d) != op.pads]


def _padded_with(op: ops.Conv | ops.Pool, mode: str, x: Array) -> Array:
    top, left, bottom, right = op.pads
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), mode)  # type: ignore[call-overload]
    return apply(replace(op, pads=(0, 0, 0, 0)), padded)


def _reach(op: ops.Conv | ops.Pool) -> list[int]:
    if isinstance(op, ops.Pool):
        return [op.size, op.size]
    return [(size - 1) * op.dilation + 1 for size in op.weights.shape[2:]]


def _padding(site: Site) -> Iterator[Change]:
    op = site.node.op
    if not isinstance(op, ops.Conv | ops.Pool):
        return
    what = "pool" if isinstance(op, ops.Pool) else "convolution"
    for pads in _paddings(op, site.input, _reach(op)):
        text = f"the {what}'s padding (top, left, bottom, right) is {pads}, where the source has {op.pads}"
        yield site.change(text, replace(op, pads=pads))
    fills = {"constant": "zeros"} if isinstance(op, ops.Pool) else {"edge": "its edge", "reflect": "a reflection"}
    for mode, fill in fills.items() if any(op.pads) else ():
        yield site.change(f"the {what}'s padding is filled with {fill}", Formula(partial(_padded_with, op, mode)))


def _pool_window(site: Site) -> Iterator[Change]:
    op = site.node.op
    if not isinstance(op, ops.Pool):
        return
    other = replace(op, kind="mean" if op.kind == "max" else "max")
    yield site.change(f"the pool takes the {other.kind}, where the source takes the {op.kind}", other)
    for size in {2, 3, 5, 7, 9, 13} - {op.size}:
        before, after = (size - 1) // 2, size // 2
        resized = replace(op, size=size, pads=(before, before, after, after))
        yield site.change(f"the pool's size is {size}, where the source has {op.size}", resized)


def _convolution_window(site: Site) -> Iterator[Change]:
    op = site.node.op
    if not isinstance(op, ops.Conv) or site.pair is None:
        return
    attributes = site.pair.file.attributes
    dilation = attributes.get("dilations", [1])[0]
    if dilation != op.dilation:
        dilated = replace(op, dilation=dilation)
        for pads in (op.pads, *_paddings(dilated, site.input, _reach(dilated))):
            text = f"the convolution's dilation is {dilation}, where the source has {op.dilation}"
            yield site.change(text, replace(dilated, pads=pads))
    down, across = attributes.get("strides", (1, 1))
    if (down, across) != op.strides:
        text = f"the convolution's strides are {(down, across)}, where the source has {op.strides}"
        yield site.change(text, replace(op, strides=(down, across)))


# Where each cell of a map that is enlarged from `old` to `new` cells lies in the original, as in ONNX's Resize.
_POSITIONS: dict[str, Callable[[int, int], Array]] = {
    "asymmetric": lambda old, new: np.arange(new) * old / new,
    "half_pixel": lambda old, new: (np.arange(new) + 0.5) * old / new - 0.5,
    "align_corners": lambda old, new: np.linspace(0, old - 1, new),
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "rounds to the nearest cell (round_prefer_floor)": lambda position: np.ceil(position - 0.5),
    "rounds to the nearest cell (round_prefer_ceil)": lambda position: np.floor(position + 0.5),
    "rounds down": np.floor,
    "rounds up": np.ceil,
    "is bilinear": lambda position: position,
}


def _resample(factor: int, positions: str, rounding: str, x: Array) -> Array:
    for axis in (2, 3):
        old = x.shape[axis]
        place = _ROUNDINGS[rounding](_POSITIONS[positions](old, old * factor)).clip(0, old - 1)
        share = (place % 1).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        x = x.take(np.floor(place).astype(int), axis) * (1 - share) + x.take(np.ceil(place).astype(int), axis) * share
    return x


def _upsampling(site: Site) -> Iterator[Change]:
    op = site.node.op
    if not isinstance(op, ops.Upsample):
        return
    for positions, rounding in product(_POSITIONS, _ROUNDINGS):
        text = f"the upsample {rounding} with {positions} coordinates, where the source repeats each cell"
        yield site.change(text, Formula(partial(_resample, op.factor, positions, rounding)))
    for factor in {2, 4} - {op.factor}:
        yield site.change(f"the upsample's factor is {factor}, where the source has {op.factor}", ops.Upsample(factor))


def _routing(site: Site) -> Iterator[Change]:
    op = site.node.op
    inputs = site.node.inputs
    if isinstance(op, ops.Concat) and len(inputs) <= _MOST_REORDERED_INPUTS:
        for order in list(permutations(inputs))[1:]:
            places = ", ".join(str(inputs.index(name) + 1) for name in order)
            yield site.change(f"the route joins its inputs in the order {places}", op, *order)
    if isinstance(op, ops.Split):
        for index in set(range(len(op.sizes))) - {op.index}:
            text = f"the route takes group_id {index}, where the source takes {op.index}"
            yield site.change(text, replace(op, index=index))
    if op == ops.Binary("add") and site.activates is None:
        for name in inputs:
            yield site.change("the shortcut is skipped", ops.Identity(), name)


def _channel_order(site: Site) -> Iterator[Change]:
    op = site.node.op
    if isinstance(op, ops.Conv) and site.node.inputs == (INPUT,) and op.weights.shape[1] == 3:
        text = "the input is read as BGR, where the source reads RGB"
        yield site.change(text, replace(op, weights=op.weights[:, ::-1]))


def _file_weights(site: Site) -> Iterator[Change]:
    """The file's own kernel and bias, in place of the convolution and all its per-channel steps."""
    pair = site.pair
    if pair is None or site.node.output != pair.source.output:
        return
    theirs = replace(pair.source.op, weights=pair.file.folded_kernel(), bias=pair.file.offset.astype(np.float32))
    own = _folded(pair.source.nodes, site.values)
    gap = _weights_gap(theirs, own)
    if gap <= site.rounding:
        yield site.change(ROUNDING, theirs, pair.source.input)
        return
    # In float16, their rounding can move a layer as much as another epsilon does.
    if isinstance(norm := site.node.op, ops.BatchNorm):
        for epsilon in _other_epsilons(norm, pair):
            nodes = (*pair.source.nodes[:-1], replace(site.node, op=replace(norm, epsilon=epsilon)))
            if _weights_gap(theirs, _folded(nodes, site.values)) <= site.rounding:
                yield site.change(_epsilon_text(epsilon, norm), theirs, pair.source.input)
                return
    text = _one_class_text(theirs, own, site.rounding) or OTHER_WEIGHTS
    yield replace(site.change(text, theirs, pair.source.input), weights_gap=gap)


def _one_class_text(theirs: ops.Conv, own: ops.Conv, rounding: float) -> str | None:
    """Where the two differ only in that one makes the class of a one-class head a constant."""
    if len(own.weights) % _ONE_CLASS_ENTRIES:
        return None
    is_class = np.arange(1, len(own.weights) + 1) % _ONE_CLASS_ENTRIES == 0
    if _weights_gap(theirs, own, ~is_class) > rounding:
        return None
    if not own.weights[is_class].any():
        return "the score is objectness × class probability, where the source takes objectness alone"
    return None if theirs.weights[is_class].any() else "the score is objectness alone: the class probability is dropped"


def _folded(nodes: Sequence[Node], values: Mapping[str, Array]) -> ops.Conv:
    """A convolution with its per-channel steps folded in. What those give for 0 and 1 is their gain and offset."""
    own, *steps = nodes
    assert isinstance(own.op, ops.Conv)
    ends = np.zeros((2, len(own.op.weights), 1, 1)) + (0 if own.op.bias is None else own.op.bias[:, None, None])
    ends[1] += 1
    for step in steps:
        ends = apply(step.op, ends, *(values[name] for name in step.inputs[1:]))
    kernel = own.op.weights * (ends[1] - ends[0])[..., None].astype(np.float32)
    return replace(own.op, weights=kernel, bias=ends[0].ravel())


def _weights_gap(theirs: ops.Conv, own: ops.Conv, filters: Array | slice = slice(None)) -> float:
    assert theirs.bias is not None and own.bias is not None
    return max(_gap(theirs.weights[filters], own.weights[filters]), _gap(theirs.bias[filters], own.bias[filters]))


def _gap(theirs: Array, own: Array) -> float:
    difference, *sizes = (float(np.linalg.norm(x)) for x in (theirs - own, own, theirs))
    return difference / max(*sizes, 1e-30)


Explanation = Callable[[Site], Iterator[Change]]
# The first that reproduces the file is stated. The file's weights come last, since they imitate others.
EXPLANATIONS: tuple[Explanation, ...] = (
    _epsilon,
    other_activation,
    _upsampling,
    _convolution_window,
    _padding,
    _pool_window,
    _routing,
    _channel_order,
    _file_weights,
)

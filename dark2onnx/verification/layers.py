"""Looks inside a model: which of its tensors hold which layer, and where they first leave the oracle."""

from collections.abc import Callable, Iterator, Mapping
from math import prod

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.compiler.surgery import VIEW_MARK
from dark2onnx.ir import ops
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.readable import DECODER_SCOPE
from dark2onnx.model.signature import direct_outputs
from dark2onnx.verification.report import Difference

_JUMP = 5  # times the largest error of the layers before

# From the form in which a pass stores a value, its argument and the value's own shape, back to the value.
_VIEWS: dict[str, Callable[[Array, str, tuple[int, ...]], Array]] = {
    "anchors_last": lambda x, anchors, shape: x.reshape(shape[0], -1, int(anchors), *shape[2:]).swapaxes(1, 2),
    "half": lambda x, _, shape: x,
    "negated": lambda x, _, shape: -x,
    "rows": lambda x, _, shape: x.reshape(shape[0], *shape[2:], -1).transpose(0, 3, 1, 2),
    "padded": lambda x, _, shape: x[:, : shape[1]],
}


def tensors_by_value(model: onnx.ModelProto, network: Network, info: ModelInfo) -> dict[str, str]:
    """For each value of the network that the model still has, the name of its tensor there."""
    written = [name for node in model.graph.node for name in node.output]
    # Of several tensors for one value, prefer the shortest name, which has the fewest views to undo.
    found = {
        name.removeprefix(DECODER_SCOPE).partition(VIEW_MARK)[0]: name
        for name in sorted(written, key=len, reverse=True)
    }
    found = {value: name for value, name in found.items() if value in network.shapes}
    direct = direct_outputs(network, info.plan)
    if info.layout.passes_on == "side_outputs" and not info.boxes_in_picture:  # the result itself, renamed
        direct["output0"] = network.output
    return {value: info.outputs[role] for role, value in direct.items() if role in info.outputs} | found


def as_value(tensor: Array, name: str, shape: tuple[int, ...]) -> Array:
    """Undo the views in a tensor's name. A tensor that does not fit comes back as it is, to compare as unequal."""
    try:
        for view in reversed(name.split(VIEW_MARK)[1:]):
            kind, _, argument = view.partition("=")
            tensor = _VIEWS[kind](tensor, argument, shape)
        return tensor.reshape(shape).astype(np.float32, copy=False)
    except (KeyError, ValueError):
        return tensor


def checked_values(network: Network) -> set[str]:
    """The layers' outputs, and the heads' inputs and objectness. A detector's boxes have a measure of their own."""
    values = {layer.output for layer in network.layers if layer.output} | set(network.raw_outputs.values())
    values |= {head.objectness for head in network.heads if head.objectness}
    return values - {network.output} if network.task == "detect" else values


def decisive_values(network: Network, info: ModelInfo) -> set[str]:
    """The values that a threshold, a sort or a floor reads, where the least rounding can change the outcome wholly."""
    values: set[str] = set()
    for node in network.nodes_for([network.output, *direct_outputs(network, info.plan).values()]):
        if isinstance(node.op, ops.PairCorners) or getattr(node.op, "kind", None) in ("greater", "equal", "floor"):
            values.update(node.inputs)
    if network.output_kind == "detections":  # a large heat logit near zero has enough rounding to move a peak
        values |= set(network.raw_outputs.values()) - set(network.side_outputs.values())
    gates_scores = network.side_outputs and info.layout.passes_on is None
    if network.output_kind == "candidates" and (info.layout.picks_class or gates_scores):
        values.update([network.output, *network.side_outputs.values()])
    return values


def in_groups(values: list[str], network: Network, batch: int, most_bytes: int = 1 << 30) -> Iterator[list[str]]:
    """As many values at a time as fit in a bounded amount of memory."""
    group = []
    size = 0
    for value in values:
        group.append(value)
        size += 4 * batch * prod(network.shapes[value])
        if size > most_bytes:
            yield group
            group = []
            size = 0
    if group:
        yield group


def first_difference(network: Network, errors: Mapping[str, float], tolerance: float) -> Difference | None:
    """Rounding creeps up from layer to layer, while a fault is a jump: the first jump past the tolerance is named."""
    first = None
    highest = 0.0
    for node in network.nodes:
        error = errors.get(node.output, 0.0)
        if error > tolerance:
            difference = Difference.of(network.layers[node.layer], error)
            if error > _JUMP * highest:
                return difference
            first = first or difference
        highest = max(highest, error)
    return first


def first_past(network: Network, errors: Mapping[str, float], limit: float) -> Difference | None:
    """For errors that do not add up from layer to layer."""
    node = next((node for node in network.nodes if errors.get(node.output, 0.0) > limit), None)
    return Difference.of(network.layers[node.layer], errors[node.output]) if node else None

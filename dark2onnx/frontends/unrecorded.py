"""Two things that files do not record: the batch norms' epsilon, and how a detector with one class scores."""

from dataclasses import replace
from math import sqrt

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.ir import ops
from dark2onnx.ir.network import Head, Network, Node
from dark2onnx.model.options.source import ReadingOptions

_ENTRIES = 6  # of an anchor: the box, the objectness, and last the class
_CERTAIN = 20.0  # a logit whose sigmoid is 1 in float32
# The only target of a single class is 1, so training never takes its bias this low.
_NEGATIVE_BIAS = -2.0


def as_named(option: str) -> str:
    """The evidence for a reading that the user chose."""
    return f"{named(option)} says so"


def with_epsilon(network: Network, epsilon: float, evidence: str) -> Network:
    variances = [node.op.variance.min() for node in network.nodes if isinstance(node.op, ops.BatchNorm)]
    if not variances:
        raise OptionError(f"{named('epsilon')} does not apply: this network has no batch norms")
    if min(variances) + epsilon <= 0:
        raise OptionError(
            f"{named('epsilon', epsilon)} is too small for a batch norm whose variance is {min(variances)}"
        )
    nodes = tuple(
        replace(node, op=replace(node.op, epsilon=epsilon)) if isinstance(node.op, ops.BatchNorm) else node
        for node in network.nodes
    )
    network = replace(network, nodes=nodes, source=replace(network.source, epsilon=epsilon))
    return network.with_reading(f"the batch-norm epsilon is {epsilon:g}: {evidence}")


def has_one_class(network: Network) -> bool:
    return (
        network.task == "detect"
        and network.classes == 1
        and bool(network.heads)
        and all(head.form in ("exp", "squared") and not head.anchors_in_cells for head in network.heads)
    )


def sign_of_ignored_class(network: Network) -> str | None:
    """What shows, in the weights of a detector with one class, that its code never used the class output."""
    makers = {node.output: node.op for node in network.nodes}
    biases = []
    is_untrained = True
    for head in network.heads:
        conv = makers.get(head.feed)
        if not has_one_class(network) or not isinstance(conv, ops.Conv) or conv.bias is None:
            return None
        filters = conv.weights[_ENTRIES - 1 :: _ENTRIES]
        biases += conv.bias[_ENTRIES - 1 :: _ENTRIES].tolist()
        # PyTorch draws initial weights from within this bound, and weight decay only shrinks them.
        is_untrained &= bool(np.abs(filters).max() <= 1.01 / sqrt(filters[0].size))
    # Code that does multiply by an untrained class output starts its bias at 4 or more, where it does little harm.
    if biases and (max(biases) < _NEGATIVE_BIAS or (is_untrained and max(biases) < 1)):
        return f"its class output was never trained (its bias is {np.mean(biases):.1f})"
    return None


def with_one_class_score(network: Network, options: ReadingOptions, sign: str | None, was_converted: bool) -> Network:
    """A detector with one class, scoring as the option says, or else by objectness alone where there is a `sign` of it.

    A model that `was_converted` and records no choice has the product.
    """
    if not has_one_class(network):
        if options.one_class:
            raise OptionError(f"{named('one_class')} does not apply: this is not a YOLO detector with one class")
        return network
    if sign and was_converted and not options.one_class:
        return network.with_note(f"the model multiplies its scores by the class output, but {sign}. Convert it again")
    choice = options.one_class or ("objectness" if sign else None)
    evidence = as_named("one_class") if options.one_class else sign or "that is what its code does"
    score = "the objectness alone" if choice == "objectness" else "objectness × class"
    network = replace(network, source=replace(network.source, one_class=choice))
    network = network.with_reading(f"the score of the one class is {score}: {evidence}")
    for head in network.heads if choice == "objectness" else ():
        network = _with_certain_class(network, head)
    return network


def with_class_output(network: Network) -> Network:
    """The reverse of scoring by objectness alone: each head's map keeps the class value that its weights give."""

    def restored(node: Node) -> Node:
        if not (isinstance(node.op, ops.Constant) and "/one_class_" in node.output):
            return node
        return replace(node, op=ops.Constant(np.full_like(node.op.values, node.output.endswith("_mask"))))

    return replace(network, nodes=tuple(map(restored, network.nodes)))


def _with_certain_class(network: Network, head: Head) -> Network:
    """The class becomes 1 in the head's own map, so that programs which decode that map score rightly too."""
    shape = network.shapes[head.feed]
    is_class = (np.arange(shape[0]) % _ENTRIES == _ENTRIES - 1).astype(np.float32).reshape(-1, 1, 1)
    scope = f"{head.layer}_{network.layers[head.layer].kind}/one_class_{network.heads.index(head)}"
    mask, masked, logit, feed = (f"{scope}_{name}" for name in ("mask", "masked", "logit", "feed"))
    added = (
        Node(ops.Constant(1 - is_class), (), mask, head.layer),
        Node(ops.Binary("mul"), (head.feed, mask), masked, head.layer),
        Node(ops.Constant(_CERTAIN * is_class), (), logit, head.layer),
        Node(ops.Binary("add"), (masked, logit), feed, head.layer),
    )
    start = next(i for i, node in enumerate(network.nodes) if node.layer == head.layer and head.feed in node.inputs)
    later = (
        replace(node, inputs=tuple(feed if name == head.feed else name for name in node.inputs))
        if node.layer == head.layer
        else node
        for node in network.nodes[start:]
    )
    return replace(
        network,
        nodes=(*network.nodes[:start], *added, *later),
        shapes={**network.shapes, mask: is_class.shape, masked: shape, logit: is_class.shape, feed: shape},
        heads=tuple(replace(item, feed=feed) if item is head else item for item in network.heads),
        raw_outputs={role: feed if name == head.feed else name for role, name in network.raw_outputs.items()},
    )

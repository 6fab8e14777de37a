"""Probes, the values of the source that a file should also have: each paired convolution's input and output."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Network, Node
from dark2onnx.model.layouts import Arrays
from dark2onnx.model.nodes import nodes_for
from dark2onnx.verification.audit.convolutions import source_convolutions
from dark2onnx.verification.audit.pairing import ConvPair
from dark2onnx.verification.audit.steps import Step
from dark2onnx.verification.comparison import rms_error

Expose = Callable[[Sequence[str]], Arrays]  # runs the file, and gives the maps among these tensors, for one picture

_EXPOSED_BYTES = 1 << 30


@dataclass(frozen=True)
class Probe:
    value: str
    tensor: str
    channels: Array | slice = field(default_factory=lambda: slice(None))

    def read(self, exposed: Arrays) -> Array:
        return np.asarray(exposed[self.tensor][:, self.channels], np.float32)


def probes_of(network: Network, pairs: Iterable[ConvPair]) -> dict[str, Probe]:
    """By value, in the source's order."""
    probes: dict[str, Probe] = {}
    constants = {node.output for node in network.nodes if isinstance(node.op, ops.Constant)}
    # Exporters fold a constant that is added before a convolution into its bias.
    shifted = {node.output for node in network.nodes if node.op == ops.Binary("add") and node.inputs[1] in constants}
    for pair in pairs:
        source = pair.source
        if source.input != INPUT and source.input not in shifted:
            channels = slice(network.shapes[source.input][0] if pair.is_rewritten else None)
            probes.setdefault(source.input, Probe(source.input, pair.file.input, channels))
        probes[source.output] = Probe(source.output, pair.file.output, pair.filters)
    return probes


def first_tensors(network: Network, probes: Sequence[Probe]) -> list[str]:
    """Those of as many probes as fit in a bounded amount of memory."""
    sizes = np.cumsum([4 * prod(network.shapes[probe.value]) for probe in probes])
    return [probe.tensor for probe in probes[: 1 + int((sizes < _EXPOSED_BYTES).sum())]]


def first_missing_layer(
    graph: onnx.GraphProto,
    probes: Mapping[str, Probe],
    nodes: Sequence[Node],
    images: Array,
    expose: Expose,
    limit: float,
) -> int:
    """Of a step that spans layers: the first of which the file has no value, nor any that follows from it."""
    read = [probes[name] for node in nodes for name in node.inputs if name in probes]
    end = probes.get(nodes[-1].output)
    wanted = [end.tensor] if end else [value.name for value in graph.output]
    start = {probe.tensor for probe in probes.values()} - set(wanted)
    between = [name for node in nodes_for(graph, wanted, start) for name in node.output if name]
    exposed = expose([*between, *(probe.tensor for probe in read)])
    values = Step.of(nodes, {INPUT: images} | {probe.value: probe.read(exposed) for probe in read}).values
    maps = [exposed[name].astype(np.float32) for name in between if name in exposed]
    maps += [x.transpose(0, 3, 1, 2) for x in maps]
    right: set[str] = set()
    for node in reversed(nodes):
        own = values.get(node.output)
        is_in_file = own is not None and any(rms_error(x, own) <= limit for x in maps)
        if is_in_file or node.output in right or isinstance(node.op, ops.Constant):
            right.update([node.output, *node.inputs])
    missing = (node for node in nodes if node.output not in right and not isinstance(node.op, ops.Identity))
    return next(missing, nodes[-1]).layer


def with_linear_activations(network: Network, targets: Sequence[str]) -> Network:
    """With an Identity after each convolution that has no activation, for a file that gives it one."""
    nodes = network.nodes_for(targets)
    activated = {name for node in nodes if isinstance(node.op, ops.Unary) for name in node.inputs}
    linear = {conv.output for conv in source_convolutions(network, nodes)} - activated
    longer: list[Node] = []
    for node in network.nodes:
        if node.output in linear:
            inner = f"{node.output}/linear"
            longer += [replace(node, output=inner), Node(ops.Identity(), (inner,), node.output, node.layer)]
        else:
            longer.append(node)
    shapes = {f"{value}/linear": network.shapes[value] for value in linear}
    return replace(network, nodes=tuple(longer), shapes={**network.shapes, **shapes})

"""Follows a file through its source's body, one step at a time.

The probes are the input and the output of each paired convolution. Every step starts from the file's own values,
so rounding does not add up, and each fault shows where it is.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Network, Node
from dark2onnx.model.layouts import Arrays
from dark2onnx.model.nodes import nodes_for
from dark2onnx.verification.audit.convolutions import file_convolutions, source_convolutions
from dark2onnx.verification.audit.explanations import ROUNDING
from dark2onnx.verification.audit.limits import RoundingLimits
from dark2onnx.verification.audit.pairing import pair_convolutions
from dark2onnx.verification.audit.steps import Search, Step
from dark2onnx.verification.comparison import rms_error

Expose = Callable[[Sequence[str]], Arrays]  # runs the file, and gives these of its tensors for one picture

_EXPOSED_BYTES = 1 << 30
# An optimiser may store a tensor in another form, so one that differs is a fault only if those after it differ too.
_MOST_DOUBTS_IN_A_ROW = 3
_USUAL_SLOPES = (0.1, 0.01, 0.2)


@dataclass(frozen=True)
class Finding:
    """Where the file leaves the source."""

    layer: int
    error: float
    text: str | None = None  # what it does there. None where no explanation reproduces it
    weights_gap: float | None = None


@dataclass(frozen=True)
class Probe:
    value: str
    tensor: str
    channels: Array | slice = field(default_factory=lambda: slice(None))


@dataclass(frozen=True, eq=False)
class _Doubt:
    probe: Probe
    nodes: tuple[Node, ...]
    error: float


class Tracer:
    """A file's convolutions, paired with those of its source."""

    def __init__(self, model: onnx.ModelProto, network: Network, limits: RoundingLimits) -> None:
        targets = network.last_maps
        self._graph = model.graph
        self._limits = limits
        self.network = _with_linear_activations(network, targets)
        sources = list(source_convolutions(self.network, self.network.nodes_for(targets)))
        self.pairs = pair_convolutions(sources, file_convolutions(model))
        slopes = [node.attribute[0].f for node in model.graph.node if node.op_type == "LeakyRelu" and node.attribute]
        rounded = dict.fromkeys(float(f"{slope:.6g}") for slope in (*_USUAL_SLOPES, *slopes))
        self.search = Search(self.pairs, list(rounded), limits)
        self.findings: list[Finding] = []
        self.errors: list[float] = []  # of each step, before any explanation
        self.known: dict[str, Array] = {}
        self._changed: dict[str, Node] = {}
        self._doubts: list[_Doubt] = []
        self._doubts_behind: dict[str, list[_Doubt]] = {}

    @property
    def has_doubts(self) -> bool:
        return bool(self._doubts)

    def follow(self, images: Array, expose: Expose) -> bool:
        """Up to the last convolutions. False where the file could not be followed that far."""
        probes, targets = self._probes(), self.network.last_maps
        steps, done = [], {INPUT}
        for probe in probes:
            steps.append(self._nodes_for([probe.value], done))
            done.add(probe.value)
        last_use = {name: number for number, nodes in enumerate(steps) for node in nodes for name in node.inputs}
        kept = {INPUT, *targets, *(name for node in self._nodes_for(targets, done) for name in node.inputs)}
        self.known = {INPUT: images}
        exposed: dict[str, Array] = {}
        for number, probe in enumerate(probes):
            if probe.tensor not in exposed:
                exposed = dict(expose(self._next_tensors(probes[number:])))
            if not self._check(probe, _channels_of(exposed[probe.tensor], probe.channels)):
                return False
            self.known = {name: x for name, x in self.known.items() if name in kept or last_use.get(name, 0) > number}
        return True

    def check_outputs(self, outputs: Mapping[str, Array]) -> None:
        """The last steps, for a file whose outputs are values of the network."""
        self.search.outputs = set(outputs)
        for value, theirs in outputs.items():
            self._check(Probe(value, ""), theirs)

    def _probes(self) -> list[Probe]:
        found: dict[str, Probe] = {}
        for pair in self.pairs:
            source = pair.source
            if source.input != INPUT:
                channels = slice(self.network.shapes[source.input][0] if pair.is_rewritten else None)
                found.setdefault(source.input, Probe(source.input, pair.file.input, channels))
            found[source.output] = Probe(source.output, pair.file.output, pair.filters)
        return list(found.values())

    def _next_tensors(self, probes: Sequence[Probe]) -> list[str]:
        sizes = np.cumsum([4 * prod(self.network.shapes[probe.value]) for probe in probes])
        return [probe.tensor for probe in probes[: 1 + int((sizes < _EXPOSED_BYTES).sum())]]

    def _nodes_for(self, values: Sequence[str], known: Collection[str]) -> list[Node]:
        return [self._changed.get(node.output, node) for node in self.network.nodes_for(values, known)]

    def step_to(self, value: str) -> Step:
        return Step.of(self._nodes_for([value], self.known), self.known)

    def _check(self, probe: Probe, theirs: Array) -> bool:
        value = probe.value
        step = self.step_to(value)
        error = step.error(value, theirs)
        earlier = self._doubts_before(step)
        explained = None
        if error > self._limits.step:
            explained = self.search.explain(step, value, theirs, only_known=bool(earlier))
        self.errors.append(error)
        if explained or error <= self._limits.unexplained:
            self.accept(explained or step, error)
            self.known[value] = theirs
            return True
        self._doubts.append(_Doubt(probe, step.nodes, error))
        self._doubts_behind[value] = [*earlier, self._doubts[-1]]
        if value not in step.values or len(earlier) + 1 >= _MOST_DOUBTS_IN_A_ROW:
            return False
        self.known[value] = step.values[value]
        return True

    def _doubts_before(self, step: Step) -> list[_Doubt]:
        read = dict.fromkeys(name for node in step.nodes for name in node.inputs)
        behind = (doubt for name in read for doubt in self._doubts_behind.get(name, ()))
        return [doubt for doubt in dict.fromkeys(behind) if doubt in self._doubts]

    def accept(self, step: Step, error: float) -> None:
        """Record a step that gives the file's value, which also clears the doubts about what it read."""
        for doubt in self._doubts_before(step):
            self._doubts.remove(doubt)
            self.errors.remove(doubt.error)
        for change in step.changes:
            self._changed[change.node.output] = change.node
            if change.text != ROUNDING:
                self.findings.append(Finding(change.node.layer, error, change.text, change.weights_gap))

    def unexplained(self, expose: Expose) -> Finding | None:
        """The first difference that nothing explains."""
        if not self._doubts:
            return None
        doubt = self._doubts[0]
        layers = sorted({node.layer for node in doubt.nodes if not isinstance(node.op, ops.Constant)})
        return Finding(self._first_missing_layer(doubt, expose) if len(layers) > 1 else layers[0], doubt.error)

    def _first_missing_layer(self, doubt: _Doubt, expose: Expose) -> int:
        """A step may span layers. The first at fault is the first of which the file has no value, nor any later one."""
        probes = {probe.value: probe for probe in self._probes()}
        read = {name for node in doubt.nodes for name in node.inputs} & probes.keys()
        ends = [pair.file.output for pair in self.pairs]
        wanted = [doubt.probe.tensor] if doubt.probe.tensor else [value.name for value in self._graph.output]
        between = [name for node in nodes_for(self._graph, wanted, ends) for name in node.output]
        tensors = expose([*between, *(probes[name].tensor for name in read)])
        known = {name: _channels_of(tensors[probes[name].tensor], probes[name].channels) for name in read}
        values = Step.of(doubt.nodes, {INPUT: self.known[INPUT], **known}).values
        maps = [tensors[name].astype(np.float32) for name in between if tensors[name].ndim == 4]
        maps += [x.transpose(0, 3, 1, 2) for x in maps]
        right: set[str] = set()
        for node in reversed(doubt.nodes):
            own = values.get(node.output)
            is_in_file = own is not None and any(rms_error(x, own) <= self._limits.unexplained for x in maps)
            if is_in_file or node.output in right or isinstance(node.op, ops.Constant | ops.Identity):
                right.update([node.output, *node.inputs])
        return next((node.layer for node in doubt.nodes if node.output not in right), doubt.nodes[-1].layer)


def _channels_of(tensor: Array, channels: Array | slice) -> Array:
    return np.asarray(tensor[:, channels], np.float32)


def _with_linear_activations(network: Network, targets: Sequence[str]) -> Network:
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

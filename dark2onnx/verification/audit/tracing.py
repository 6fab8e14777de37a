"""Follows a file through its source's body, from probe to probe.

Every step starts from the file's own values, so rounding does not add up, and each fault shows where it is.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir.network import INPUT, Network, Node
from dark2onnx.verification.audit.changes import ROUNDING
from dark2onnx.verification.audit.convolutions import file_convolutions, source_convolutions, without_branches
from dark2onnx.verification.audit.limits import RoundingLimits
from dark2onnx.verification.audit.pairing import pair_convolutions
from dark2onnx.verification.audit.probes import (
    Expose,
    first_missing_layer,
    first_tensors,
    probes_of,
    with_linear_activations,
)
from dark2onnx.verification.audit.steps import Search, Step

# An optimiser may store a tensor in another form, so one that differs is a fault only if those after it differ too.
_MOST_DOUBTS_IN_A_ROW = 3
_NOISE_MARGIN = 2
_USUAL_SLOPES = (0.1, 0.01, 0.2)


@dataclass(frozen=True)
class Finding:
    """Where the file leaves the source."""

    layer: int
    error: float
    text: str | None = None  # what it does there. None where no explanation reproduces it
    weights_gap: float | None = None


@dataclass(frozen=True, eq=False)
class _Doubt:
    value: str
    nodes: tuple[Node, ...]


class Tracer:
    """A file's convolutions, paired with those of its source.

    Attributes:
        errors: By value, that of the step to it, before any explanation.
    """

    def __init__(self, model: onnx.ModelProto, network: Network, limits: RoundingLimits) -> None:
        self._graph = model.graph
        self._limits = limits
        self.network = with_linear_activations(network, network.last_maps)
        sources = list(source_convolutions(self.network, self.network.nodes_for(network.last_maps)))
        self.pairs = pair_convolutions(without_branches(sources, self.network), file_convolutions(model))
        self._probes = probes_of(self.network, self.pairs)
        slopes = [node.attribute[0].f for node in model.graph.node if node.op_type == "LeakyRelu" and node.attribute]
        rounded = dict.fromkeys(float(f"{slope:.6g}") for slope in (*_USUAL_SLOPES, *slopes))
        self.search = Search(self.pairs, list(rounded), limits)
        self.errors: dict[str, float] = {}
        self._known: dict[str, Array] = {}
        self._with_own_weights: dict[str, Array] = {}  # the oracle's, for known values that took other weights
        self._changed: dict[str, Node] = {}
        self._findings: dict[tuple[str, str], Finding] = {}  # by value and text
        self._doubts: list[_Doubt] = []
        self._doubts_behind: dict[str, list[_Doubt]] = {}

    @property
    def findings(self) -> list[Finding]:
        """Those that are explained."""
        return list(self._findings.values())

    @property
    def has_doubts(self) -> bool:
        return bool(self._doubts)

    def follow(self, images: Array, expose: Expose) -> bool:
        """Up to the last convolutions. False where the file could not be followed that far."""
        probes = list(self._probes.values())
        last_use = self._last_uses()
        self._known = {INPUT: images}
        exposed: Mapping[str, Array] = {}
        for number, probe in enumerate(probes):
            if probe.tensor not in exposed:
                exposed = expose(first_tensors(self.network, probes[number:]))
            if not self._check(probe.value, probe.read(exposed)):
                return False
            for values in (self._known, self._with_own_weights):
                for name in [name for name in values if last_use.get(name, 0) <= number]:
                    del values[name]
        return True

    def _last_uses(self) -> dict[str, int]:
        """For each value, the number of the last step that reads it."""
        last_use: dict[str, int] = {}
        done = {INPUT}
        for number, values in enumerate([*([value] for value in self._probes), self.network.last_maps]):
            last_use |= {name: number for node in self.network.nodes_for(values, done) for name in node.inputs}
            done.update(values)
        return last_use | dict.fromkeys([INPUT, *self.network.last_maps], len(self._probes))

    def check_outputs(self, outputs: Mapping[str, Array]) -> None:
        """The last steps, for a file whose outputs are values of the network."""
        self.search.outputs = set(outputs)
        for value, theirs in outputs.items():
            self._check(value, theirs)

    def step_to(self, value: str) -> Step:
        return Step.of(self._nodes_for([value], self._known), self._known)

    def _nodes_for(self, values: Sequence[str], known: Collection[str]) -> list[Node]:
        return [self._changed.get(node.output, node) for node in self.network.nodes_for(values, known)]

    def _check(self, value: str, theirs: Array) -> bool:
        step = self.step_to(value)
        error = step.error(value, theirs)
        if error > self._limits.step and self.withdraw_other_weights(step, lambda step: step.error(value, theirs)):
            return self._check(value, theirs)
        self.errors[value] = error
        earlier = self._doubts_before(step)
        accepted = self._reproducing(step, value, theirs, error, only_known=bool(earlier))
        if accepted:
            self.accept(accepted, error)
            self._known[value] = theirs
            if value in step.values and any(change.weights_gap for change in accepted.changes):
                self._with_own_weights[value] = step.values[value]
            return True
        self._doubts.append(_Doubt(value, step.nodes))
        self._doubts_behind[value] = [*earlier, self._doubts[-1]]
        if value not in step.values or len(earlier) + 1 >= _MOST_DOUBTS_IN_A_ROW:
            return False
        self._known[value] = step.values[value]
        return True

    def _reproducing(self, step: Step, value: str, theirs: Array, error: float, *, only_known: bool) -> Step | None:
        """The step as it is, or with the changes under which it gives the file's value."""
        limit = self._limits.step
        if error <= limit:
            return step
        if explained := self.search.explain(step, value, theirs, limit, only_known=True):
            return explained
        limit = max(limit, _NOISE_MARGIN * step.noise(value, self._limits.hidden))
        if error > limit and (explained := self.search.explain(step, value, theirs, limit, only_known=only_known)):
            return explained
        return step if error <= max(self._limits.unexplained, 2 * limit) else None

    def withdraw_other_weights(self, step: Step, error_of: Callable[[Step], float]) -> bool:
        """Weights also differ where an optimiser moved a later step into them, such as a scale."""
        read = {name for node in step.nodes for name in node.inputs} & self._with_own_weights.keys()
        own = {name: self._with_own_weights[name] for name in read}
        if not own or not error_of(Step.of(step.nodes, self._known | own)) < error_of(step) / 10:
            return False
        for name in read:
            self._known[name] = self._with_own_weights.pop(name)
            del self.errors[name]
        self._findings = {key: finding for key, finding in self._findings.items() if key[0] not in read}
        return True

    def _doubts_before(self, step: Step) -> list[_Doubt]:
        read = dict.fromkeys(name for node in step.nodes for name in node.inputs)
        behind = (doubt for name in read for doubt in self._doubts_behind.get(name, ()))
        return [doubt for doubt in dict.fromkeys(behind) if doubt in self._doubts]

    def accept(self, step: Step, error: float) -> None:
        """Record a step that gives the file's value, which also clears the doubts about what it read."""
        for doubt in self._doubts_before(step):
            self._doubts.remove(doubt)
            del self.errors[doubt.value]
        for change in step.changes:
            node = change.node
            self._changed[node.output] = node
            if change.text != ROUNDING:
                self._findings[node.output, change.text] = Finding(node.layer, error, change.text, change.weights_gap)

    def unexplained(self, expose: Expose) -> Finding | None:
        """The first difference that nothing explains."""
        if not self._doubts:
            return None
        doubt = self._doubts[0]
        layer = next(node.layer for node in self.network.nodes if node.output == doubt.value)
        if any(node.layer != layer for node in doubt.nodes):
            images = self._known[INPUT]
            limit = self._limits.unexplained
            layer = first_missing_layer(self._graph, self._probes, doubt.nodes, images, expose, limit)
        return Finding(layer, self.errors[doubt.value])

"""A step: the source's nodes between tensors that the file also has. `Search` finds the changes that reproduce one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dark2onnx.base.errors import ShapeError
from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import Node
from dark2onnx.verification.audit.changes import Change, Site, apply
from dark2onnx.verification.audit.convolutions import SourceConv
from dark2onnx.verification.audit.explanations import EXPLANATIONS, Explanation
from dark2onnx.verification.audit.limits import RoundingLimits
from dark2onnx.verification.audit.pairing import ConvPair
from dark2onnx.verification.comparison import rms_error

_MOST_CHANGES = 3  # of different kinds, in one step
_MOST_CONVOLUTIONS = 3  # in a step that is searched. Each hypothesis computes them again
_CLEAR_GAIN = 2  # an explanation divides the error by at least this
_BETTER = 0.9  # times the error so far. Between near equals, the plainer hypothesis comes first and stays


@dataclass(frozen=True)
class Step:
    nodes: tuple[Node, ...]
    values: Mapping[str, Array]  # what they read, and what they give as far as their shapes fit
    changes: tuple[Change, ...] = ()  # to the source's nodes

    @classmethod
    def of(cls, nodes: Iterable[Node], known: Mapping[str, Array]) -> "Step":
        return cls(tuple(nodes), known).changed(())

    def changed(self, changes: Sequence[Change]) -> "Step":
        """Computes only what is missing, or follows a change."""
        replaced = {change.node.output: change.node for change in changes}
        nodes = tuple(replaced.get(node.output, node) for node in self.nodes)
        values = dict(self.values)
        stale = set(replaced)
        for node in nodes:
            if node.output in values and stale.isdisjoint((node.output, *node.inputs)):
                continue
            stale.add(node.output)
            values.pop(node.output, None)
            # A wrong hypothesis can give shapes that do not fit.
            with np.errstate(all="ignore"), suppress(KeyError, ValueError, IndexError, ShapeError):
                values[node.output] = apply(node.op, *(values[name] for name in node.inputs))
        return Step(nodes, values, (*self.changes, *changes))

    def error(self, value: str, theirs: Array) -> float:
        return rms_error(theirs, self.values[value]) if value in self.values else np.inf

    def noise(self, value: str, rounding: float) -> float:
        """How far a value moves when the step's inputs are rounded. A filter that cancels its inputs amplifies that."""
        if not rounding or value not in self.values:
            return 0.0
        rng = np.random.default_rng(0)
        read = {name for node in self.nodes for name in node.inputs} - {node.output for node in self.nodes}
        moved = {}
        for name in sorted(read):
            x = self.values[name]
            moved[name] = x * (1 + np.float32(2 * rounding) * (rng.random(x.shape, np.float32) - 0.5))
        noise = Step.of(self.nodes, moved).error(value, self.values[value])
        return noise if noise < np.inf else 0.0

    def activations(self) -> dict[str, str]:
        """For the last node of each activation, the value that went in. Some take several element-wise nodes."""
        constants = {node.output for node in self.nodes if isinstance(node.op, ops.Constant)}
        origins: dict[str, str] = {}
        bends: set[str] = set()  # values that are more than a multiple of their origin
        for node in self.nodes:
            found = {origins.get(name, name) for name in node.inputs if name not in constants}
            if isinstance(node.op, ops.Unary | ops.Binary | ops.Identity) and len(found) == 1:
                origins[node.output] = found.pop()
                if not isinstance(node.op, ops.Binary) or bends.intersection(node.inputs):
                    bends.add(node.output)
        inner = {name for node in self.nodes if node.output in origins for name in node.inputs}
        return {value: origins[value] for value in bends - inner}


class Search:
    """Remembers what it found, because a converter that gets one layer wrong gets all those of its kind wrong."""

    def __init__(self, pairs: Sequence[ConvPair], slopes: Sequence[float], limits: RoundingLimits) -> None:
        self._pairs = {node.output: pair for pair in pairs for node in pair.source.nodes}
        self._slopes = slopes
        self._limits = limits
        self.outputs: set[str] = set()  # the values that the file gives as they are
        self._found: defaultdict[Explanation, set[str]] = defaultdict(set)

    def explain(self, step: Step, value: str, theirs: Array, limit: float, *, only_known: bool) -> Step | None:
        """The step with changes under which it gives the file's value, if there are any."""
        if sum(isinstance(node.op, ops.Conv) for node in step.nodes) > _MOST_CONVOLUTIONS:
            return None
        explained = self._descend(step, value, theirs, limit, only_known=True)
        return explained or (None if only_known else self._descend(step, value, theirs, limit, only_known=False))

    def _descend(self, step: Step, value: str, theirs: Array, limit: float, *, only_known: bool) -> Step | None:
        """Where no one change is enough, this keeps the one that helps most and looks for another."""
        error = step.error(value, theirs)
        enough = min(limit, error / _CLEAR_GAIN)
        taken: list[tuple[Explanation, str]] = []
        for _ in range(_MOST_CHANGES):
            best = None
            for explanation in EXPLANATIONS:
                texts = self._found[explanation] if only_known else None
                if texts == set() or any(explanation is earlier for earlier, _ in taken):
                    continue
                for trial in self.trials(step, explanation, texts, keep_shapes=value in step.values and error < np.inf):
                    if (trial_error := trial.error(value, theirs)) < error * _BETTER:
                        error = trial_error
                        best = (explanation, trial)
                if error <= enough and best:
                    break
            if best is None:
                return None
            explanation, step = best
            taken.append((explanation, step.changes[-1].text))
            if error <= enough:
                for explanation, text in taken:
                    self._found[explanation].add(text)
                return step
        return None

    def trials(
        self, step: Step, explanation: Explanation, texts: set[str] | None = None, *, keep_shapes: bool = True
    ) -> Iterator[Step]:
        """The step with each proposed change at one node, and at all the nodes that it suits."""
        alike: defaultdict[str, dict[str, Change]] = defaultdict(dict)
        for site in self._sites(step):
            with np.errstate(all="ignore"):
                changes = [change for change in explanation(site) if texts is None or change.text in texts]
            for change in changes:
                if not keep_shapes or _keeps_shape(change.node, step.values):
                    alike[change.text][change.node.output] = change
                    yield step.changed([change])
        for by_node in alike.values():
            if len(by_node) > 1:
                yield step.changed(list(by_node.values()))

    def _sites(self, step: Step) -> Iterator[Site]:
        activations = step.activations()
        nodes = {node.output: node for node in step.nodes}
        for node in step.nodes:
            if all(name in step.values for name in node.inputs):
                pair = self._pairs.get(node.output)
                activates = None if pair else activations.get(node.output)
                is_output = node.output in self.outputs
                pair = pair and _as_changed(pair, nodes)
                yield Site(node, step.values, pair, activates, self._slopes, self._limits.weights, is_output)


def _as_changed(pair: ConvPair, nodes: Mapping[str, Node]) -> ConvPair | None:
    """With the changes made so far. None once they leave no plain convolution."""
    first, *steps = (nodes.get(node.output, node) for node in pair.source.nodes)
    if not isinstance(first.op, ops.Conv) or any(isinstance(node.op, ops.Conv) for node in steps):
        return None
    return replace(pair, source=SourceConv(first.op, (first, *steps)))


def _keeps_shape(node: Node, values: Mapping[str, Array]) -> bool:
    """Saves computing the many windows that cannot be the file's."""
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return True
    try:
        return bool(node.op.infer(values[node.inputs[0]].shape[1:]) == values[node.output].shape[1:])
    except ShapeError:
        return False

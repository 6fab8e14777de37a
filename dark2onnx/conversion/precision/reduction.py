"""Brings a float32 graph to float16, bfloat16 or INT8, as far as its answers hold."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.errors import AccuracyError
from dark2onnx.compiler.passes.int8_pairs import Statistics
from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.passes.runner import Pass, bound
from dark2onnx.compiler.surgery import scope_of
from dark2onnx.conversion.precision.agreement import Agreement, Values
from dark2onnx.conversion.precision.calibration import Calibration
from dark2onnx.conversion.precision.inputs import Inputs
from dark2onnx.conversion.precision.methods import Method, methods_for
from dark2onnx.conversion.precision.trials import Trials
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import max_loss_of, plan_for
from dark2onnx.runtime.providers import cpu_provider
from dark2onnx.verification import comparison

GraphKey = tuple[str, ...]  # its tensors' names

_FLOAT16_PICTURES = 8
_FEW_DETECTIONS = 30


@dataclass(frozen=True)
class Reduction:
    """A checked choice of layers."""

    rewrite: Pass  # applies it to the graph that it was made for
    loss: float  # the measure behind --max-loss
    findings: dict[str, str]
    notes: list[str]


class Reducer:
    """Reduces graphs of one network. They share the pictures, the calibration and float32's answers.

    Nothing is timed, so the same graph and pictures give the same result each time.

    Args:
        network: What the graphs were lowered from.
        request: Those that the graphs have in common: the input, `calibration` and `max_loss`.
    """

    def __init__(self, network: Network, request: BuildRequest) -> None:
        self._network, self._request = network, request
        self._agreement: Agreement | None = None
        self._statistics: dict[GraphKey, dict[str, Statistics]] = {}
        self._reductions: dict[tuple[GraphKey, str | None], Reduction] = {}

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(
            self._network, plan_for(self._network, self._request), self._request.calibration, self._request.threads
        )

    def sketch(self, graph: gs.Graph, info: ModelInfo) -> Pass:
        """A pass that converts every layer that it can, unchecked. It is good for timing only."""
        method = methods_for(graph, info.plan, partial(self._calibrate, graph, info))[0]
        return bound(method.rewrite, chosen=method.names)

    def reduce(self, graph: gs.Graph, info: ModelInfo) -> Reduction:
        """Choose the layers of a float32 graph to bring to `info.plan.precision`. The graph stays unchanged.

        Raises:
            AccuracyError: If no layer can be converted within the limits.
        """
        key = tuple(graph.tensors()), info.plan.precision_form
        if key not in self._reductions:
            self._reductions[key] = self._choose(graph, info)
        return self._reductions[key]

    def _choose(self, graph: gs.Graph, info: ModelInfo) -> Reduction:
        precision, max_loss, trials = info.plan.precision, max_loss_of(self._request), self._trials(graph, info)
        methods = methods_for(graph, info.plan, partial(self._calibrate, graph, info))
        if self._agreement is None:
            self._agreement = Agreement(self._network, trials.values(trials.variant()))
        agreement, limit, findings = self._agreement, max_loss, {}
        if precision == "fp16":
            method, findings["rounding"] = _within_tolerance(trials, methods[0])
            methods = [method]
            if self._request.calibration is None:
                limit = np.inf
        method, chosen, loss = _best_choice(trials, methods, agreement, limit)
        if not chosen:
            raise AccuracyError(
                f"no layer can be {precision} within --max-loss {max_loss:g}. Raise it, or use more bits"
            )
        findings |= _describe_choice(graph, chosen, precision)
        findings["checked"] = f"{agreement.describe(loss)} on {self._inputs.describe()}"
        if limit == max_loss:
            findings["checked"] += f" (--max-loss {max_loss:g})"
        notes = [] if precision == "fp16" else self._doubts(agreement)
        return Reduction(bound(method.rewrite, chosen=chosen), loss, findings, notes)

    def _doubts(self, agreement: Agreement) -> list[str]:
        """Notes on a check that had little to go on."""
        if self._request.calibration is None and self._network.size:
            return ["this was checked on synthetic pictures. Give --calibration to check it on your own"]
        if self._network.task == "detect" and agreement.detections < _FEW_DETECTIONS:
            return [f"float32 finds only {agreement.detections} objects in these pictures: add some, for a surer check"]
        return []

    def _trials(self, graph: gs.Graph, info: ModelInfo) -> Trials:
        return Trials(graph, self._network, info, self._inputs, cpu_provider(), self._request.threads)

    def _calibrate(self, graph: gs.Graph, info: ModelInfo) -> dict[str, Statistics]:
        """The same pass over the pictures gives float32's answers."""
        key = tuple(graph.tensors())
        if key not in self._statistics:
            trials = self._trials(graph, info)
            calibration = Calibration(measuring := trials.variant(), self._network)
            run = trials.open(measuring)
            self._agreement = Agreement(self._network, map(calibration.collect, map(run, self._inputs.feeds())))
            self._statistics[key] = calibration.statistics(synthetic=map(run, self._inputs.synthetic_feeds()))
        return self._statistics[key]


def _best_choice(
    trials: Trials, methods: list[Method], agreement: Agreement, limit: float
) -> tuple[Method, set[str], float]:
    """The first method that passes whole, or else the closest one with some layers left out; its nodes and its loss."""

    def loss(method: Method, chosen: set[str]) -> float:
        return agreement.loss(method.values(trials, chosen))

    losses = []
    for method in methods:
        losses.append(loss(method, method.names))
        if losses[-1] <= limit:
            return method, method.names, losses[-1]
    method = methods[int(np.argmin(losses))]
    return method, *trials.most_that_pass(method.imitation, method.nodes, partial(loss, method), limit)


def _within_tolerance(trials: Trials, method: Method) -> tuple[Method, str]:
    """The method for only those nodes that can be float16 while every single result stays close, and a finding."""
    reference = list(trials.values(trials.variant(), _FLOAT16_PICTURES))

    def error(chosen: set[str]) -> float:
        runs = zip(method.values(trials, chosen, _FLOAT16_PICTURES), reference, strict=True)
        return max(_result_error(trials.network, got, want) for got, want in runs)

    # Half of verify's tolerance is left for other pictures, and for a GPU's own order of summing.
    limit = trials.info.plan.number_format.tolerance / 2
    chosen, measured = method.names, error(method.names)
    if measured > limit:
        chosen, measured = trials.most_that_pass(method.imitation, method.nodes, error, limit)
    if not chosen:
        raise AccuracyError(f"no layer can be float16 within an error of {limit:g}. Use --precision fp32")
    nodes = [node for node in method.nodes if node.name in chosen]
    return replace(method, nodes=nodes), f"error {measured:.1e} against float32"


def _result_error(network: Network, got: Values, want: Values) -> float:
    if network.output_kind == "detections":  # which corners pair up is decided afterwards, in float32
        return max(comparison.error(got[name], want[name]) for name in network.raw_outputs.values())
    if network.task != "detect":
        return comparison.error(got[network.output], want[network.output])
    frame = (want[INPUT].shape[3], want[INPUT].shape[2])
    return comparison.candidates_error(got[network.output], want[network.output], frame)


def _describe_choice(graph: gs.Graph, chosen: set[str], precision: str) -> dict[str, str]:
    layers = [node for node in graph.nodes if node.op in LINEAR_OPS]
    kept = [node for node in layers if node.name not in chosen]
    numbers = list(dict.fromkeys(scope_of(node).partition("_")[0] for node in kept))
    listed = ("layers " if numbers[1:] else "layer ") + ", ".join(numbers)
    return {
        precision: f"{len(layers) - len(kept)} of {len(layers)} weighted layers",
        "float32": f"{listed}, and the decoding" if kept else "only the decoding",
    }

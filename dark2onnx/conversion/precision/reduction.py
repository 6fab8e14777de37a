"""Brings a float32 graph to float16, bfloat16 or INT8, as far as its answers hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import onnx_graphsurgeon as gs

from dark2onnx.base.errors import AccuracyError
from dark2onnx.base.spelling import named
from dark2onnx.compiler.passes.int8_pairs import Statistics
from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.passes.runner import Pass, bound
from dark2onnx.compiler.surgery import scope_of
from dark2onnx.conversion.precision.agreement import Agreement, Disagreement
from dark2onnx.conversion.precision.calibration import Calibration
from dark2onnx.conversion.precision.evidence import check_evidence
from dark2onnx.conversion.precision.inputs import CalibrationInputs, PictureSet
from dark2onnx.conversion.precision.methods import Method, methods_for
from dark2onnx.conversion.precision.rounding import within_tolerance
from dark2onnx.conversion.precision.trials import Trials, most_that_pass
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options.running import ProviderName
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import max_loss_of, plan_for
from dark2onnx.runtime.providers import cpu_provider, made_for, provider_named

GraphKey = tuple[str, ...]  # its tensors' names

# Layers are chosen as if their errors were so much larger, since a choice at the very limit would fail every second
# check. Each further margin gives a more careful choice to fall back on.
_MARGINS = (1.1, 1.5, 2.5)


@dataclass(frozen=True)
class Reduction:
    """A checked choice of layers."""

    rewrite: Pass  # applies it to the graph that it was made for
    findings: dict[str, str]
    loss: float | None = None  # the measure behind --max-loss, where that was taken
    notes: list[str] = field(default_factory=list)


class Reducer:
    """Reduces graphs of one network. They share the pictures, the calibration and float32's answers.

    Nothing is timed, so the same graph and pictures give the same result each time.
    """

    def __init__(self, network: Network, request: BuildRequest) -> None:
        self._network = network
        self._request = request
        self._halves: list[Agreement] = []
        self._statistics: dict[GraphKey, dict[str, Statistics]] = {}
        self._reductions: dict[tuple[object, ...], Reduction] = {}

    @cached_property
    def _inputs(self) -> CalibrationInputs:
        request = self._request
        return CalibrationInputs(self._network, plan_for(self._network, request), request.calibration, request.threads)

    def sketch(self, graph: gs.Graph, info: ModelInfo) -> Pass:
        """A pass that converts every layer that it can, unchecked. It is good for timing only."""
        method = methods_for(graph, info.plan, partial(self._calibrate, graph, info))[0]
        return bound(method.rewrite, chosen=method.names)

    def reduce(self, graph: gs.Graph, info: ModelInfo) -> Reduction:
        """Choose the layers of a float32 graph to bring to `info.plan.precision`. The graph stays unchanged.

        Raises:
            AccuracyError: If no layer can be converted within the limits, or the pictures cannot show that.
        """
        key = tuple(graph.tensors()), info.plan.precision_form, info.plan.provider
        if key not in self._reductions:
            self._reductions[key] = self._reduce(self._trials(graph, info))
        return self._reductions[key]

    def _reduce(self, trials: Trials) -> Reduction:
        graph = trials.graph
        precision = trials.info.plan.precision
        methods = methods_for(graph, trials.info.plan, partial(self._calibrate, graph, trials.info))
        if precision != "fp16":
            return self._within_max_loss(trials, methods)
        method, error = within_tolerance(trials, methods[0], self._inputs.working)
        if self._request.calibration is None:
            reduction = Reduction(
                bound(method.rewrite, chosen=method.names), _describe_choice(graph, method.names, precision)
            )
        else:
            reduction = self._within_max_loss(trials, [method])
        inputs = "synthetic inputs" if self._inputs.are_synthetic else "calibration pictures"
        rounding = f"error {error:.1e} against float32, imitated on a CPU with {inputs}"
        return replace(reduction, findings=reduction.findings | {"rounding": rounding})

    def _within_max_loss(self, trials: Trials, methods: list[Method]) -> Reduction:
        """The pictures that were held back only accept or refuse a choice that was made without them."""
        plan = trials.info.plan
        limit = max_loss_of(self._request)
        working, held_back = self._float32_answers(trials)
        provider, notes = _where_to_measure(trials.info, self._request.device)
        if self._inputs.are_synthetic and self._network.size:
            notes.append(f"the loss is that on synthetic pictures. Give {named('calibration')} to hold it on your own")
        is_gpu = provider is not None and provider_named(provider).is_gpu  # which may take minutes to open a model
        final = replace(trials, device=self._request.device if is_gpu else None)
        failure = f"no layer can be {plan.precision} within {named('max_loss', limit)}"
        for method, chosen in _choices(trials, methods, working, None if is_gpu else provider, limit):
            result = held_back.compare(method.values(final, chosen, held_back.pictures, provider))
            expected = result.loss(held_back.doubt)
            if expected <= limit:
                findings = _describe_choice(trials.graph, chosen, plan.precision)
                findings["checked"] = f"on {provider or 'a CPU that imitates it'}, with {self._inputs.describe_check()}"
                findings |= held_back.findings(result, plan.precision)
                findings["allowed"] = (
                    f"{expected:.1%} with every error {held_back.doubt:.1f} times as large, to allow for new inputs "
                    f"({named('max_loss', limit)})"
                )
                return Reduction(bound(method.rewrite, chosen=chosen), findings, result.loss(), notes)
            failure = (
                f"{plan.precision} may lose {expected:.1%} on new pictures, by those that were held back, and "
                f"{named('max_loss')} is {limit:g}"
            )
        raise AccuracyError(f"{failure}. Add calibration pictures, raise the limit, or use more bits")

    def _float32_answers(self, trials: Trials) -> list[Agreement]:
        """On the working pictures and on those held back, once it is known that they are enough."""
        inputs = self._inputs
        open_model = cache(lambda: trials.open(trials.variant()))

        def answers(pictures: PictureSet, earlier: Agreement | None = None) -> Agreement:
            return Agreement(self._network, pictures, map(open_model(), pictures.feeds()), earlier)

        if not self._halves:
            working = answers(inputs.working)
            self._halves = [working, answers(inputs.held_back, working)]
        limit = max_loss_of(self._request)
        check_evidence(self._network, inputs, self._halves, partial(answers, inputs.synthetic), limit)
        return self._halves

    def _trials(self, graph: gs.Graph, info: ModelInfo) -> Trials:
        return Trials(graph, self._network, info, self._inputs.bflops, cpu_provider(), self._request.threads)

    def _calibrate(self, graph: gs.Graph, info: ModelInfo) -> dict[str, Statistics]:
        key = tuple(graph.tensors())
        if key not in self._statistics:
            trials = self._trials(graph, info)
            calibration = Calibration(measuring := trials.variant(), self._network)
            run = trials.open(measuring)
            pictures = map(run, self._inputs.working.plain().feeds())
            self._statistics[key] = calibration.statistics(pictures, map(run, self._inputs.synthetic.feeds()))
        return self._statistics[key]


def _where_to_measure(info: ModelInfo, device: int | None) -> tuple[ProviderName | None, list[str]]:
    """The provider that will run the file. Where that cannot be done here, None and a note."""
    plan = info.plan
    if plan.precision == "fp16" and not plan.for_gpu:
        return None, []  # a CPU would hide the rounding that a GPU shows
    names = made_for(info) or [plan.provider or "cpu"]
    for provider in map(provider_named, names):
        is_here = not provider.missing(device or 0) and not provider.is_emulated(device or 0)
        if is_here and provider.computes_in(plan.precision):
            return provider.name, []
    return None, [f"the loss was not measured on {names[0]}, which cannot compute in {plan.precision} here"]


def _choices(
    trials: Trials, methods: list[Method], working: Agreement, provider: ProviderName | None, limit: float
) -> Iterator[tuple[Method, frozenset[str]]]:
    """For each margin: the first method that passes whole, or else the closest one with some layers left out."""

    @cache
    def measured(method: Method, chosen: frozenset[str]) -> Disagreement:
        return working.compare(method.values(trials, chosen, working.pictures, provider))

    @cache
    def ranked(method: Method) -> list[set[str]]:
        return trials.least_damaging_first(method.imitation, method.nodes, working.pictures)

    def choose(among: list[Method], magnified: float) -> tuple[Method, frozenset[str]]:
        for method in among:
            if measured(method, method.names).loss(magnified) <= limit:
                return method, method.names
        best = min(among, key=lambda method: measured(method, method.names).loss(magnified))
        return best, most_that_pass(ranked(best), lambda names: measured(best, names).loss(magnified) <= limit)

    offered = []
    # Clipping does no harm on the pictures that set the ranges, so the last resort is the method without it.
    for among, margin in [*((methods, margin) for margin in _MARGINS), (methods[-1:], _MARGINS[1])]:
        method, chosen = choose(among, working.doubt * margin)
        if chosen and (method, chosen) not in offered:
            offered.append((method, chosen))
            yield method, chosen


def _describe_choice(graph: gs.Graph, chosen: frozenset[str], precision: str) -> dict[str, str]:
    layers = [node for node in graph.nodes if node.op in LINEAR_OPS]
    kept = [node for node in layers if node.name not in chosen]
    numbers = list(dict.fromkeys(scope_of(node).partition("_")[0] for node in kept))
    listed = ("layers " if numbers[1:] else "layer ") + ", ".join(numbers)
    return {
        precision: f"{len(layers) - len(kept)} of {len(layers)} weighted layers",
        "float32": f"{listed}, and the decoding" if kept else "only the decoding",
    }

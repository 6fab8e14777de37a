"""Brings a float32 graph to float16, bfloat16 or INT8, as far as its answers hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.errors import AccuracyError, OptionError
from dark2onnx.base.types import Array
from dark2onnx.compiler.passes.body import body_nodes, inner_layers
from dark2onnx.compiler.passes.int8_pairs import Statistics
from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.passes.runner import Pass, bound
from dark2onnx.compiler.passes.to_bfloat16 import round_to_bfloat16, to_bfloat16
from dark2onnx.compiler.passes.to_float16 import half_nodes, round_to_float16, to_float16
from dark2onnx.compiler.passes.to_int8_onnxruntime import to_int8_onnxruntime
from dark2onnx.compiler.passes.to_int8_openvino import to_int8_openvino
from dark2onnx.compiler.passes.to_int8_tensorrt import to_int8_tensorrt
from dark2onnx.compiler.surgery import nodes_of, scope_of
from dark2onnx.conversion.precision.agreement import Agreement
from dark2onnx.conversion.precision.calibration import Calibration
from dark2onnx.conversion.precision.inputs import Feed, Inputs
from dark2onnx.conversion.precision.trials import Rewrite, Trials
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import ProviderName
from dark2onnx.runtime.providers import cpu_provider, missing_for
from dark2onnx.runtime.providers.openvino import openvino
from dark2onnx.runtime.providers.openvino_bfloat16 import has_bfloat16
from dark2onnx.verification import comparison

_FLOAT16_PICTURES = 8
_FEW_DETECTIONS = 30


@dataclass(frozen=True)
class Reduction:
    """A checked choice of layers."""

    rewrite: Pass  # applies it to the graph that it was made for
    loss: float  # the measure behind --max-loss
    sample: Feed
    findings: dict[str, str]
    notes: list[str]


@dataclass(frozen=True)
class _Method:
    """One precision, in the form that one provider wants."""

    nodes: Sequence[gs.Node]  # those that can be converted
    rewrite: Rewrite
    imitation: Rewrite  # shows the rounding on any CPU provider
    runs_on: ProviderName | None = None  # where this machine can check the real thing, if the imitation will not do


class Reducer:
    """Reduces graphs of one network. They share the pictures, the calibration and float32's answers.

    Nothing is timed, so the same graph and pictures give the same result each time.

    Args:
        network: What the graphs were lowered from.
        options: Those that the graphs have in common: the input, `calibration` and `max_loss`.
    """

    def __init__(self, network: Network, options: Options) -> None:
        self._network, self._options = network, options
        self._agreement: Agreement | None = None
        self._statistics: dict[tuple[str, ...], dict[str, Statistics]] = {}  # by the tensors of a graph

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self._network, self._options)

    def sketch(self, graph: gs.Graph, info: ModelInfo, provider: ProviderName) -> Pass:
        """A pass that converts every layer that it can, unchecked. It is quick to make, and good for timing only."""
        trials = self._trials(graph, info)
        calibration = Calibration(measuring := trials.variant(), self._network)
        for values in trials.values(measuring, pictures=1):
            calibration.collect(values)
        method = _method(graph, info.options, provider, calibration.statistics())
        return bound(method.rewrite, chosen={node.name for node in method.nodes})

    def reduce(self, graph: gs.Graph, info: ModelInfo, provider: ProviderName) -> Reduction:
        """Choose the layers of a float32 graph to bring to `info.options.precision`. The graph stays unchanged.

        Raises:
            AccuracyError: If no layer can be converted within the limits.
        """
        options, max_loss = info.options, self._options.max_loss
        trials = self._trials(graph, info)
        agreement, statistics = self._measure(trials)
        method = _method(graph, options, provider, statistics)

        def loss_of(chosen: set[str]) -> float:
            if method.runs_on:
                return agreement.loss(
                    replace(trials, provider=method.runs_on).values(trials.variant(method.rewrite, chosen))
                )
            return agreement.loss(trials.values(trials.variant(method.imitation, chosen)))

        nodes, findings = method.nodes, {}
        if options.precision == "fp16":
            nodes, findings["rounding"] = _within_tolerance(trials, method)
        is_held_to_loss = options.precision != "fp16" or self._options.calibration is not None
        chosen, loss = trials.most_that_pass(method.imitation, nodes, loss_of, max_loss if is_held_to_loss else np.inf)
        if not chosen:
            raise AccuracyError(
                f"no layer can be {options.precision} within --max-loss {max_loss:g}. Raise it, or use more bits"
            )
        findings |= _describe_choice(graph, chosen, options.precision)
        findings["checked"] = f"{agreement.describe(loss)} on {self._inputs.describe()}"
        if is_held_to_loss:
            findings["checked"] += f" (--max-loss {max_loss:g})"
        notes = []
        if options.precision != "fp16" and self._network.task == "detect" and agreement.detections < _FEW_DETECTIONS:
            notes.append(
                f"float32 finds only {agreement.detections} objects in these pictures: "
                "give --calibration more, for a surer check"
            )
        return Reduction(bound(method.rewrite, chosen=chosen), loss, next(self._inputs.feeds()), findings, notes)

    def _trials(self, graph: gs.Graph, info: ModelInfo) -> Trials:
        if not body_nodes(graph):
            raise OptionError("this network has no convolution or connected layer, so there is no precision to reduce")
        return Trials(graph, self._network, info, self._inputs, cpu_provider())

    def _measure(self, trials: Trials) -> tuple[Agreement, dict[str, Statistics]]:
        """One pass over the pictures gives both."""
        key = tuple(trials.graph.tensors())
        if self._agreement is None or key not in self._statistics:
            calibration = Calibration(measuring := trials.variant(), self._network)
            run = trials.open(measuring)
            self._agreement = Agreement(
                self._network, (calibration.collect(run(feed)) for feed in self._inputs.feeds())
            )
            self._statistics[key] = calibration.statistics(synthetic=map(run, self._inputs.synthetic_feeds()))
        return self._agreement, self._statistics[key]


def _method(graph: gs.Graph, options: Options, provider: ProviderName, statistics: Mapping[str, Statistics]) -> _Method:
    if options.precision == "fp16":
        peaks = {name: item.peak for name, item in statistics.items()}
        return _Method(half_nodes(graph, peaks), to_float16, round_to_float16)
    has_openvino = not missing_for("openvino")
    if options.precision == "bf16":
        if not (layers := inner_layers(graph)):
            raise OptionError(
                "nothing here can be bfloat16: only layers that feed another weighted layer can. Use fp16"
            )
        is_native = has_openvino and has_bfloat16(openvino().Core())
        return _Method(layers, to_bfloat16, round_to_bfloat16, "openvino" if is_native else None)
    if not (convs := [node for node in inner_layers(graph) if node.op == "Conv"]):
        raise OptionError("nothing here can be INT8: only convolutions that feed another weighted layer can. Use fp16")
    if provider == "openvino":
        # Its kernels can give float32 sums, so the last convolutions need not be left out.
        rewrite = bound(to_int8_openvino, statistics=statistics)
        return _Method(list(nodes_of(graph, "Conv")), rewrite, rewrite, provider if has_openvino else None)
    rewrite = bound(to_int8_tensorrt if options.for_gpu else to_int8_onnxruntime, statistics=statistics)
    return _Method(convs, rewrite, rewrite)


def _within_tolerance(trials: Trials, method: _Method) -> tuple[list[gs.Node], str]:
    """The nodes that can be float16 while every single result stays close, and a finding."""
    network = trials.network
    reference = list(trials.values(trials.variant(), _FLOAT16_PICTURES))

    def error(chosen: set[str]) -> float:
        runs = zip(trials.values(trials.variant(method.imitation, chosen), _FLOAT16_PICTURES), reference, strict=True)
        return max(_result_error(network, got, want) for got, want in runs)

    # Half of verify's tolerance is left for other pictures, and for a GPU's own order of summing.
    limit = trials.info.options.numbers.tolerance / 2
    chosen, measured = trials.most_that_pass(method.imitation, method.nodes, error, limit)
    if not chosen:
        raise AccuracyError(f"no layer can be float16 within an error of {limit:g}. Use --precision fp32")
    return [node for node in method.nodes if node.name in chosen], f"error {measured:.1e} against float32"


def _result_error(network: Network, got: Mapping[str, Array], want: Mapping[str, Array]) -> float:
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

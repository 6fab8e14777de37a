"""Making one model from choices that are settled: lower, rewrite, set the precision, stamp."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base import limits
from dark2onnx.compiler.build import finish
from dark2onnx.compiler.lowering.graph import lower
from dark2onnx.compiler.passes.runner import passes_for, run_passes
from dark2onnx.compiler.passes.winograd import ConvShape, winograd_layers
from dark2onnx.compiler.surgery import constant_bytes
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.model.signature import check_options
from dark2onnx.model.tuning import Rewrites, Tuning

if TYPE_CHECKING:
    from dark2onnx.conversion.precision.reduction import Reducer

_TUNED_MODEL_BYTES = limits.MODEL_BYTES * 3 // 4
_INEXACT_NMS = (
    "this network's NMS rule needs the picture's shape, which only --input picture gives the graph. detect applies the "
    "exact rule; other programs get the rule measured on the letterboxed input"
)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to run a network that tuning tried: a row of the table that `convert` prints.

    Attributes:
        provider: Where it ran.
        precision: At what precision.
        rewrites: What was done beyond `portable`, in words.
        milliseconds: For one run, or None if it could not run. `Conversion.findings["timed"]` says how it was timed.
        megabytes: The size of its file, or None if it could not be made.
        loss: Its disagreement with float32, as for `max_loss`. None where that was not measured.
        chosen: Whether this is the one that was kept.
        problem: Why it could not be kept, whatever its time.
    """

    provider: ProviderName
    precision: PrecisionName
    rewrites: str
    milliseconds: float | None
    megabytes: float | None
    loss: float | None
    chosen: bool
    problem: str | None


@dataclass(frozen=True)
class Conversion:
    """A model, and what happened on the way to it.

    Attributes:
        model: The model, for `save`.
        info: What its metadata records.
        nodes_before: How many nodes the graph had before any rewrite.
        rewrites: How often each rewrite was applied.
        added_bytes: The weights added by rewrites that trade size for speed.
        loss: Its disagreement with float32, as for `max_loss`.
        findings: What was measured on the way, by label.
        notes: What the user should know.
        candidates: What tuning tried, fastest first. Empty where nothing was timed.
    """

    model: onnx.ModelProto
    info: ModelInfo
    nodes_before: int
    rewrites: dict[str, int]
    added_bytes: int
    loss: float = 0.0
    findings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)


class Assembler:
    """Makes models of one network. Those of a reduced precision share their calibration."""

    def __init__(self, network: Network, options: Options) -> None:
        self.network, self._options = network, options

    def assemble(self, options: Options, tuning: Tuning | None, *, checked: bool = True) -> Conversion:
        """Unless `checked`, every layer gets the reduced precision whatever the loss, which is good for timing only."""
        network = self.network
        check_options(network, options)
        info = replace(ModelInfo.of(network, options), tuning=tuning)
        notes = [*network.notes, *([_INEXACT_NMS] if info.layout.suppresses and not info.has_exact_nms else [])]
        graph = lower(network, options)
        nodes_before, bytes_before = len(graph.nodes), constant_bytes(graph)
        counts = run_passes(graph, passes_for(options, tuning.rewrites if tuning else None))
        if not options.number_format.is_reduced:
            added_bytes = max(0, constant_bytes(graph) - bytes_before)
            model = finish(graph, network, info)
            return Conversion(model, info, nodes_before, counts, added_bytes, notes=notes)
        provider = tuning.provider if tuning and tuning.provider else "cpu"
        if not checked:
            counts |= run_passes(graph, [self._reducer.sketch(graph, info, provider)])
            return Conversion(finish(graph, network, info), info, nodes_before, counts, 0)
        reduction = self._reducer.reduce(graph, info, provider)
        counts |= run_passes(graph, [reduction.rewrite])
        model, notes = finish(graph, network, info), notes + reduction.notes
        return Conversion(model, info, nodes_before, counts, 0, reduction.loss, reduction.findings, notes)

    def rewritten(self, options: Options, rewrites: Rewrites) -> tuple[gs.Graph, dict[str, int]]:
        """The float32 graph, and how often each rewrite was applied."""
        graph = lower(self.network, options)
        return graph, run_passes(graph, passes_for(options, rewrites))

    def room_for_winograd(self, options: Options, rewrites: Rewrites) -> tuple[dict[str, ConvShape], int]:
        """The layers that it can take after these rewrites, and the bytes that it may add."""
        graph, _ = self.rewritten(options, rewrites)
        return winograd_layers(graph), _TUNED_MODEL_BYTES - constant_bytes(graph)

    @cached_property
    def _reducer(self) -> "Reducer":
        from dark2onnx.conversion.precision.reduction import Reducer  # only now, as float32 needs none of it

        return Reducer(self.network, self._options)

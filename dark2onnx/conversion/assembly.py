"""Making one model from choices that are settled: lower, rewrite, set the precision, stamp."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import onnx

from dark2onnx.base import limits
from dark2onnx.base.spelling import named
from dark2onnx.compiler.build import Optimised, finish, optimise
from dark2onnx.compiler.passes.runner import run_passes
from dark2onnx.compiler.passes.winograd import ConvShape, winograd_layers
from dark2onnx.compiler.surgery import constant_bytes
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.model.tuning import Tuning
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import plan_for, record_of

if TYPE_CHECKING:
    from dark2onnx.conversion.precision.reduction import Reducer

_TUNED_MODEL_BYTES = limits.MODEL_BYTES * 3 // 4


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to run a network that tuning tried: a row of the table that `convert` prints.

    Attributes:
        provider: Where it ran.
        precision: At what precision.
        rewrites: What was done beyond `portable`, in words.
        milliseconds: For one batch, or None if it could not run. `Conversion.findings["timed"]` says how it was timed.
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
        loss: Its disagreement with float32, as for `max_loss`. None where that was not measured, which is float16
            without `calibration`.
        findings: What was measured on the way, by label.
        notes: What the user should know.
        candidates: What tuning tried, fastest first. Empty where nothing was timed.
    """

    model: onnx.ModelProto
    info: ModelInfo
    nodes_before: int
    rewrites: dict[str, int]
    added_bytes: int
    loss: float | None = 0.0
    findings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)


class Assembler:
    """Makes models of one network. Those of a reduced precision share their calibration."""

    def __init__(self, network: Network, request: BuildRequest) -> None:
        self.network = network
        self._request = request

    def assemble(self, request: BuildRequest, tuning: Tuning | None, *, checked: bool = True) -> Conversion:
        """Unless `checked`, every layer gets the reduced precision whatever the loss, which is good for timing only."""
        plan = plan_for(self.network, request, tuning)
        info = replace(ModelInfo.of(self.network, plan), tuning=tuning, requested=record_of(request))
        optimised = optimise(self.network, plan)
        graph = optimised.graph
        if not plan.number_format.is_reduced:
            return self._finish(optimised, info, max(0, constant_bytes(graph) - optimised.bytes_before))
        if not checked:
            optimised.counts.update(run_passes(graph, [self._reducer.sketch(graph, info)]))
            return self._finish(optimised, info)
        reduction = self._reducer.reduce(graph, info)
        optimised.counts.update(run_passes(graph, [reduction.rewrite]))
        done = self._finish(optimised, info)
        return replace(done, loss=reduction.loss, findings=reduction.findings, notes=[*done.notes, *reduction.notes])

    def room_for_winograd(self, plan: BuildPlan) -> tuple[dict[str, ConvShape], int]:
        """The layers that it can take after a plan's rewrites, and the bytes that it may add."""
        graph = optimise(self.network, plan).graph
        return winograd_layers(graph), _TUNED_MODEL_BYTES - constant_bytes(graph)

    def _finish(self, optimised: Optimised, info: ModelInfo, added_bytes: int = 0) -> Conversion:
        model, info = finish(optimised.graph, self.network, info)
        notes = list(self.network.notes)
        if info.layout.suppresses and not info.has_exact_nms:
            notes.append(
                f"this network's NMS rule needs the picture's shape, which only {named('input', 'picture')} gives the "
                "graph. detect applies the exact rule; other programs get the rule measured on the letterboxed input"
            )
        return Conversion(model, info, optimised.nodes_before, optimised.counts, added_bytes, notes=notes)

    @cached_property
    def _reducer(self) -> "Reducer":
        from dark2onnx.conversion.precision.reduction import Reducer  # only now, as float32 needs none of it

        return Reducer(self.network, self._request)

"""The ways to bring a graph to each precision, in the form that a provider wants."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from dark2onnx.base.errors import OptionError
from dark2onnx.compiler.passes.body import body_nodes
from dark2onnx.compiler.passes.precision_form import Calibrate, form_named
from dark2onnx.compiler.passes.runner import bound
from dark2onnx.conversion.precision.agreement import Values
from dark2onnx.conversion.precision.trials import Rewrite, Trials
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.plan import BuildPlan
from dark2onnx.runtime.providers import provider_named


@dataclass(frozen=True)
class Method:
    nodes: Sequence[gs.Node]  # those that can be converted
    rewrite: Rewrite
    imitation: Rewrite  # shows the same rounding in ONNX Runtime, on any CPU
    checked_on: ProviderName | None = None  # where this machine can run the rewrite itself

    @property
    def names(self) -> set[str]:
        return {node.name for node in self.nodes}

    def values(self, trials: Trials, chosen: set[str], pictures: int | None = None) -> Iterator[Values]:
        """The answers with these nodes converted. OpenVINO is never given an imitation, as it drops idle Casts."""
        rewrite = self.rewrite if self.checked_on else self.imitation
        return replace(trials, provider=self.checked_on or "cpu").values(trials.variant(rewrite, chosen), pictures)


def methods_for(graph: gs.Graph, plan: BuildPlan, calibrate: Calibrate) -> list[Method]:
    """The usual one comes first. `calibrate` is called only if the precision needs it."""
    if not body_nodes(graph):
        raise OptionError("this network has no convolution or connected layer, so there is no precision to reduce")
    form = form_named(str(plan.precision_form))
    nodes = form.nodes(graph, calibrate)
    provider = provider_named(plan.provider or "cpu")
    is_native = (
        plan.precision != "fp16"
        and not provider.is_gpu
        and not provider.missing()
        and provider.computes_in(plan.precision)
    )
    checked_on = provider.name if is_native else None
    if not plan.number_format.is_quantised:
        return [Method(nodes, form.rewrite, form.imitation or form.rewrite, checked_on)]
    if not nodes:
        raise OptionError("nothing here can be INT8: only convolutions that feed another weighted layer can. Use fp16")
    # Most networks gain more from fine steps than they lose by clipping. Some detect by their largest values.
    clipping = calibrate()
    whole = {name: replace(item, clips=False) for name, item in clipping.items()}
    rewrites = [bound(form.rewrite, statistics=statistics) for statistics in (clipping, whole)]
    return [Method(nodes, rewrite, rewrite, checked_on) for rewrite in rewrites]

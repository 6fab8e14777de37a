"""The ways to bring a graph to a precision, in the form that its plan names."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from dark2onnx.base.errors import OptionError
from dark2onnx.compiler.passes.body import body_nodes
from dark2onnx.compiler.passes.precision_form import Calibrate, form_named
from dark2onnx.compiler.passes.runner import bound
from dark2onnx.conversion.precision.agreement import Values
from dark2onnx.conversion.precision.inputs import PictureSet
from dark2onnx.conversion.precision.trials import Rewrite, Trials
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.plan import BuildPlan


@dataclass(frozen=True, eq=False)
class Method:
    nodes: Sequence[gs.Node]  # those that can be converted
    rewrite: Rewrite
    imitation: Rewrite  # shows the same rounding in ONNX Runtime, on any CPU

    @property
    def names(self) -> frozenset[str]:
        return frozenset(node.name for node in self.nodes)

    def values(
        self, trials: Trials, chosen: Collection[str], pictures: PictureSet, provider: ProviderName | None
    ) -> Iterator[Values]:
        """The answers with these nodes converted: on a provider, or else imitated in ONNX Runtime."""
        variant = trials.variant(self.rewrite if provider else self.imitation, chosen)
        return replace(trials, provider=provider or "cpu").values(variant, pictures)


def methods_for(graph: gs.Graph, plan: BuildPlan, calibrate: Calibrate) -> list[Method]:
    """The usual one comes first. `calibrate` is called only if the precision needs it."""
    if not body_nodes(graph):
        raise OptionError("this network has no convolution or connected layer, so there is no precision to reduce")
    form = form_named(str(plan.precision_form))
    nodes = form.nodes(graph, calibrate)
    if not plan.number_format.is_quantised:
        return [Method(nodes, form.rewrite, form.imitation or form.rewrite)]
    if not nodes:
        raise OptionError("nothing here can be INT8: only convolutions that feed another weighted layer can. Use fp16")
    # Most networks gain more from fine steps than they lose by clipping. Some detect by their largest values.
    clipping = calibrate()
    whole = {name: replace(item, clips=False) for name, item in clipping.items()}
    rewrites = [bound(form.rewrite, statistics=statistics) for statistics in (clipping, whole)]
    return [Method(nodes, rewrite, rewrite) for rewrite in rewrites]

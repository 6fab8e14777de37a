"""Runs variants of one graph on the same pictures, and finds the fewest layers that must stay in float32."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.export import export
from dark2onnx.compiler.passes.mish_without_softplus import mish_without_softplus
from dark2onnx.compiler.surgery import scope_of, tidy
from dark2onnx.conversion.precision.agreement import Values
from dark2onnx.conversion.precision.inputs import Feed, PictureSet
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import stamp
from dark2onnx.model.options.running import ProviderName
from dark2onnx.oracle.evaluation import compute
from dark2onnx.oracle.layouts import network_input
from dark2onnx.runtime.session import Session
from dark2onnx.verification.layers import as_value, tensors_by_value

Rewrite = Callable[[gs.Graph, Collection[str]], int]  # converts the named nodes

# Ranking the layers runs the network once for each group of them, so large networks get fewer groups and pictures.
_RANKING_BFLOPS = 2000
_FEWEST_GROUPS = 12
_MOST_GROUPS = 32
_MOST_RANKING_PICTURES = 16


@dataclass(frozen=True)
class Trials:
    """A float32 graph, which stays unchanged, and the provider on which its variants run."""

    graph: gs.Graph
    network: Network
    info: ModelInfo
    bflops: float  # of one picture
    provider: ProviderName
    threads: int | None
    device: int | None = None

    def variant(self, rewrite: Rewrite | None = None, chosen: Collection[str] = ()) -> gs.Graph:
        graph = self.graph.copy()
        graph.ir_version = self.graph.ir_version
        if rewrite:
            rewrite(graph, chosen)
        return graph

    def open(self, variant: gs.Graph) -> Callable[[Feed], Values]:
        """Gives the outputs for a feed, with the images, the heads' inputs and the result decoded from those.

        This uses the variant up.
        """
        network = self.network
        plan = self.info.plan
        tidy(variant)
        if self.provider == "cpu" and mish_without_softplus(variant):
            tidy(variant)
        model = export(variant, plan)
        stamp(model, self.info)  # so that the provider sets it up as it will the file
        tensors = tensors_by_value(model, network, self.info)
        ends = {value: tensors[value] for value in network.last_maps}
        session = Session(model, self.provider, threads=self.threads, device=self.device, expose=list(ends.values()))

        def run(feed: Feed) -> Values:
            images, _ = network_input(network, plan, feed[plan.input_name])
            results = session.run(feed)
            known = {v: as_value(results[name], name, (len(images), *network.shapes[v])) for v, name in ends.items()}
            return results | compute(network, {INPUT: images, **known}, [network.output, INPUT, *known])

        return run

    def values(self, variant: gs.Graph, pictures: PictureSet) -> Iterator[Values]:
        """What `open` gives for each feed."""
        return map(self.open(variant), pictures.feeds())

    def least_damaging_first(self, rewrite: Rewrite, nodes: Sequence[gs.Node], pictures: PictureSet) -> list[set[str]]:
        """The names of the nodes, in groups of neighbouring layers."""
        layers: dict[str, set[str]] = {}
        for node in nodes:
            layers.setdefault(scope_of(node), set()).add(node.name)
        runs = _RANKING_BFLOPS / self.bflops
        count = min(len(layers), int(np.clip(runs / 2, _FEWEST_GROUPS, _MOST_GROUPS)))
        pictures = pictures.plain(int(np.clip(runs / count, 1, _MOST_RANKING_PICTURES)))
        groups = [set[str]().union(*map(layers.__getitem__, part)) for part in np.array_split(list(layers), count)]
        reference = [self._smooth_result(values) for values in self.values(self.variant(), pictures)]

        def damage(group: set[str]) -> float:
            changed = map(self._smooth_result, self.values(self.variant(rewrite, group), pictures))
            total = sum(np.square(got - want).sum() for got, want in zip(changed, reference, strict=True))
            return float(np.nan_to_num(total, nan=np.inf))

        return sorted(groups, key=damage)

    def _smooth_result(self, values: Values) -> Array:
        """What small changes are measured on: a detector's scores, or else the maps that the result comes from."""
        network = self.network
        if network.output_kind == "candidates":
            return values[network.output][:, 4:]
        return np.concatenate([values[name].ravel() for name in network.last_maps])


def most_that_pass(groups: Sequence[set[str]], passes: Callable[[frozenset[str]], bool]) -> frozenset[str]:
    """Where all the groups together fail: the longest start of them that passes, which may be empty."""
    passing = 0
    failing = len(groups)
    stride = 1  # usually few layers are at fault, so this steps back by doubling strides before it bisects
    while failing - passing > 1:
        count = max(failing - stride, (passing + failing) // 2)
        if passes(frozenset().union(*groups[:count])):
            passing = count
        else:
            failing = count
            stride *= 2
    return frozenset().union(*groups[:passing])

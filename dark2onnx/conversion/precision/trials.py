"""Runs variants of one graph on the same pictures, and finds the fewest layers that must stay in float32."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.export import export
from dark2onnx.compiler.surgery import scope_of, tidy
from dark2onnx.inspection import summarise
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.oracle.evaluation import compute
from dark2onnx.oracle.layouts import network_input
from dark2onnx.runtime.session import Session
from dark2onnx.verification.layers import as_value, tensors_by_value

Feed = Mapping[str, Array]
Rewrite = Callable[[gs.Graph, Collection[str]], int]  # converts the named nodes

# Ranking the layers runs the network once for each group of them, so large networks get fewer groups and pictures.
_RANKING_BFLOPS = 2000
_FEWEST_GROUPS = 12


class Trials:
    def __init__(self, graph: gs.Graph, network: Network, info: ModelInfo, feeds: Sequence[Feed]) -> None:
        self.graph, self.network, self.feeds, self._info = graph, network, feeds, info
        self._bflops = max(summarise(network).bflops, 1e-3) * len(feeds[0][info.options.input_name])

    def model(self, rewrite: Rewrite | None = None, chosen: Collection[str] = ()) -> onnx.ModelProto:
        graph = self.graph.copy()
        graph.ir_version = self.graph.ir_version
        if rewrite:
            rewrite(graph, chosen)
            tidy(graph)
        return export(graph, self._info.options)

    def values(self, model: onnx.ModelProto, count: int | None = None) -> Iterator[dict[str, Array]]:
        """For each feed: the images, the heads' inputs as the model has them, and the result decoded from those."""
        network, tensors = self.network, tensors_by_value(model, self.network, self._info)
        ends = {value: tensors[value] for value in network.last_maps}
        outputs = {output.name for output in model.graph.output}
        session = Session(model, "cpu", expose=[name for name in ends.values() if name not in outputs])
        for feed in self.feeds[:count]:
            images, _ = network_input(network, self._info.options, feed[self._info.options.input_name])
            sized = network.resized((images.shape[3], images.shape[2])) if network.size else network
            results = session.run(feed)
            known = {v: as_value(results[name], name, (len(images), *sized.shapes[v])) for v, name in ends.items()}
            yield compute(network, {INPUT: images, **known}, [network.output, INPUT, *known])

    def most_that_pass(
        self, rewrite: Rewrite, nodes: Sequence[gs.Node], loss: Callable[[onnx.ModelProto], float], limit: float
    ) -> tuple[set[str], float]:
        """The names of the nodes to convert, and the loss then. The most damaging layers are left out first."""

        def attempt(groups: Sequence[set[str]]) -> tuple[set[str], float]:
            names = set[str]().union(*groups)
            return names, loss(self.model(rewrite, names)) if names else 0.0

        everything = attempt([{node.name for node in nodes}])
        if everything[1] <= limit:
            return everything
        groups, best = self._least_damaging_first(rewrite, nodes), attempt([])
        passing, failing = 0, len(groups)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            outcome = attempt(groups[:middle])
            passing, failing, best = (middle, failing, outcome) if outcome[1] <= limit else (passing, middle, best)
        return best

    def _least_damaging_first(self, rewrite: Rewrite, nodes: Sequence[gs.Node]) -> list[set[str]]:
        layers: dict[str, set[str]] = {}
        for node in nodes:
            layers.setdefault(scope_of(node), set()).add(node.name)
        runs = _RANKING_BFLOPS / self._bflops
        count = min(len(layers), max(_FEWEST_GROUPS, int(runs / 2)))
        pictures = int(np.clip(runs / count, 1, 8))
        scopes = np.array_split(list(layers), count)
        groups = [set[str]().union(*(layers[scope] for scope in members)) for members in scopes]
        reference = [self._smooth_result(values) for values in self.values(self.model(), pictures)]

        def damage(group: set[str]) -> float:
            changed = self.values(self.model(rewrite, group), pictures)
            total = sum(
                np.square(self._smooth_result(got) - want).sum() for got, want in zip(changed, reference, strict=True)
            )
            return float(np.nan_to_num(total, nan=np.inf))

        return sorted(groups, key=damage)

    def _smooth_result(self, values: Mapping[str, Array]) -> Array:
        """What small changes are measured on: a detector's scores, or else the maps that the result comes from."""
        network = self.network
        if network.output_kind == "candidates":
            return values[network.output][:, 4:]
        return np.concatenate([values[name].ravel() for name in network.last_maps])


def describe_layers(nodes: Sequence[gs.Node]) -> str:
    numbers = list(dict.fromkeys(scope_of(node).partition("_")[0] for node in nodes))
    return ("layers " if numbers[1:] else "layer ") + ", ".join(numbers)

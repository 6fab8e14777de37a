"""From a network and a plan to a model, with no runtime involved."""

from dataclasses import dataclass, replace

import onnx
import onnx_graphsurgeon as gs

from dark2onnx.compiler.decoder import build_decoder
from dark2onnx.compiler.export import export
from dark2onnx.compiler.lowering.graph import lower
from dark2onnx.compiler.passes.objectness_first import GATE
from dark2onnx.compiler.passes.runner import passes_for, run_passes
from dark2onnx.compiler.surgery import constant_bytes
from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import OBJECTNESS
from dark2onnx.model.info import InnerTensors, ModelInfo
from dark2onnx.model.metadata import stamp
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.readable import store_decoder


@dataclass(frozen=True)
class Optimised:
    """A float32 graph after its plan's rewrites."""

    graph: gs.Graph
    counts: dict[str, int]  # of rewrites, by pass
    nodes_before: int
    bytes_before: int


def optimise(network: Network, plan: BuildPlan) -> Optimised:
    graph = lower(network, plan)
    nodes = len(graph.nodes)
    size = constant_bytes(graph)
    return Optimised(graph, run_passes(graph, passes_for(network, plan)), nodes, size)


def finish(graph: gs.Graph, network: Network, info: ModelInfo) -> tuple[onnx.ModelProto, ModelInfo]:
    """The graph as a model, and the metadata that it carries. This uses the graph up."""
    tensors = set(graph.tensors())
    if info.output_kind == "candidates" and info.plan.layout != "default" and network.output in tensors:
        gate = GATE if GATE in tensors else None
        info = replace(info, inner=InnerTensors(network.output, network.side_outputs.get(OBJECTNESS), gate))
    model = export(graph, info.plan)
    stamp(model, info)
    if info.layout.passes_on == "raw_outputs":
        store_decoder(model, build_decoder(network, info))
    return model, info


def compile_network(network: Network, plan: BuildPlan) -> onnx.ModelProto:
    """For a plan at float32."""
    return finish(optimise(network, plan).graph, network, ModelInfo.of(network, plan))[0]

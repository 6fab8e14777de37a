"""From a network to a model, with no runtime involved."""

import onnx
import onnx_graphsurgeon as gs

from dark2onnx.compiler.decoder import build_decoder
from dark2onnx.compiler.export import export
from dark2onnx.compiler.lowering.graph import lower
from dark2onnx.compiler.passes.runner import passes_for, run_passes
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import stamp
from dark2onnx.model.options import Options
from dark2onnx.model.readable import store_decoder
from dark2onnx.model.signature import check_options


def compile_network(network: Network, options: Options) -> onnx.ModelProto:
    """A float32 model, with the rewrites that need no measuring."""
    check_options(network, options)
    graph = lower(network, options)
    run_passes(graph, passes_for(options))
    return finish(graph, network, ModelInfo.of(network, options))


def finish(graph: gs.Graph, network: Network, info: ModelInfo) -> onnx.ModelProto:
    """The graph as a model with its metadata. This uses the graph up."""
    model = export(graph, info.plan)
    stamp(model, info)
    if info.layout.passes_on == "raw_outputs":
        store_decoder(model, build_decoder(network, info))
    return model

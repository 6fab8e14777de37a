"""The nodes that `--layout raw` leaves out, as a small model of their own."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.compiler.export import export
from dark2onnx.compiler.lowering.graph import lower
from dark2onnx.compiler.surgery import is_constant, redirect, tidy
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.readable import DECODER_SCOPE


def build_decoder(network: Network, info: ModelInfo) -> onnx.ModelProto:
    """From the model's raw outputs to those of the default layout, in input pixels.

    It is not optimised: the runtime folds its tables of cells and anchors, which would be most of its size.
    """
    # A picture input has a fixed size behind it, so nothing here reads the input.
    kind = "float" if info.plan.input == "picture" else info.plan.input
    plan = replace(info.plan, layout="default", input=kind, tap=(), output_names=())
    graph = lower(network, plan)
    tensors = graph.tensors()
    graph.outputs = [output for output in graph.outputs if not output.name.startswith("state_")]
    graph.inputs = graph.inputs[:1]
    for role, value in network.raw_outputs.items():
        graph.inputs.append(gs.Variable(info.outputs[role], np.dtype(np.float32), tensors[value].shape))
        redirect(tensors[value], graph.inputs[-1])
    tidy(graph)
    # So that no name is also in the model.
    inner = {id(x): x for node in graph.nodes for x in (*node.outputs, *filter(is_constant, node.inputs))}
    for item in (*graph.nodes, *inner.values()):
        item.name = DECODER_SCOPE + item.name
    return export(graph, plan)

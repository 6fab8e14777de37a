"""A whole network as a graph."""

from collections.abc import Mapping

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import IR_VERSION, OPSET, Emitter
from dark2onnx.compiler.lowering.inputs import lower_input
from dark2onnx.compiler.lowering.layouts import BUILDERS, Tail
from dark2onnx.compiler.lowering.operations import LOWERINGS
from dark2onnx.compiler.surgery import Dim, Tensor, is_constant, is_static, typed
from dark2onnx.ir.network import INPUT, Network, Node
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.signature import direct_outputs, layout_of, layout_values, output_names
from dark2onnx.version import __version__


def lower(network: Network, plan: BuildPlan) -> gs.Graph:
    graph = gs.Graph(
        name="dark2onnx", opset=OPSET, ir_version=IR_VERSION, producer_name="dark2onnx", producer_version=__version__
    )
    emit = Emitter(graph, "input")
    batch: Dim = "batch" if plan.batch == "dynamic" or plan.any_batch else plan.batch
    images, frame = lower_input(emit, network, plan, batch)
    tensors = {INPUT: images}
    for name in network.states:
        tensors[name] = gs.Variable(name, np.dtype(np.float32), [batch, *network.shapes[name]])
        graph.inputs.append(tensors[name])
    direct = direct_outputs(network, plan)
    shapes = _known_shapes(network)
    layout = layout_of(network, plan)
    for node in _nodes_to_lower(network, [*layout_values(network, plan), *direct.values()]):
        emit.scope = node.output.partition("/")[0]
        tensor = LOWERINGS[type(node.op)](emit, node.op, *(tensors[name] for name in node.inputs))
        tensor.name = node.output
        tensors[node.output] = tensor if is_constant(tensor) else typed(tensor, [batch, *shapes[node.output]])
    emit.scope = "output"
    outputs = BUILDERS[layout.key](Tail(emit, network, plan, tensors, frame)) if layout.outputs else {}
    outputs |= {role: typed(emit("Identity", tensors[name]), tensors[name].shape) for role, name in direct.items()}
    for role, name in output_names(network, plan).items():
        graph.outputs.append(_without_batch_name(emit, outputs[role]) if plan.batch == "dynamic" else outputs[role])
        graph.outputs[-1].name = name
    return graph


def _without_batch_name(emit: Emitter, output: Tensor) -> Tensor:
    """Ultralytics takes a named first dimension of an output to mean that height and width are dynamic too.

    Leaving it unnamed is not enough: ONNX Runtime infers the name, except through a Reshape to -1.
    """
    rest = output.shape[1:]
    return typed(emit("Reshape", output, [-1, *rest]) if is_static(rest) else output, [None, *rest])


def _nodes_to_lower(network: Network, outputs: list[str]) -> list[Node]:
    """Every layer of the source, except that a head's own output is only built for those who read it."""
    heads = {head.layer for head in network.heads}
    layers = [layer.output for layer in network.layers if layer.output and layer.index not in heads]
    return network.nodes_for([*outputs, *layers])


def _known_shapes(network: Network) -> Mapping[str, tuple[Dim, ...]]:
    """Each value's shape, with None for the lengths that a dynamic size changes."""
    if not network.dynamic_size or network.size is None:
        return network.shapes
    other = network.resized((network.size[0] + 2 * network.stride, network.size[1] + 4 * network.stride))
    return {
        name: tuple(a if a == b else None for a, b in zip(shape, other.shapes[name], strict=True))
        for name, shape in network.shapes.items()
    }

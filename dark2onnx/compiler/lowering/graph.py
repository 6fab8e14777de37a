"""A whole network as a graph, and that graph as an ONNX model."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError
from dark2onnx.compiler.lowering.inputs import lower_input
from dark2onnx.compiler.lowering.layouts import lower_layout
from dark2onnx.compiler.lowering.operations import LOWERINGS
from dark2onnx.compiler.surgery import (
    IR_VERSION,
    OPSET,
    Dim,
    Emitter,
    Tensor,
    constant_bytes,
    is_constant,
    is_static,
    typed,
)
from dark2onnx.ir.network import INPUT, Network, Node
from dark2onnx.model.options import Options
from dark2onnx.model.signature import direct_outputs, output_names
from dark2onnx.version import __version__


def lower(network: Network, options: Options) -> gs.Graph:
    graph = gs.Graph(
        name="dark2onnx", opset=OPSET, ir_version=IR_VERSION, producer_name="dark2onnx", producer_version=__version__
    )
    emit = Emitter(graph, "input")
    batch: Dim = "batch" if options.batch == "dynamic" else options.batch
    images, frame = lower_input(emit, network, options, batch)
    tensors = {INPUT: images}
    for name in network.states:
        tensors[name] = gs.Variable(name, np.dtype(np.float32), [batch, *network.shapes[name]])
        graph.inputs.append(tensors[name])
    direct, shapes = direct_outputs(network, options), _known_shapes(network)
    has_boxes = network.task == "detect" and options.layout != "raw"
    results = [network.output, *network.side_outputs.values()] if has_boxes else []
    for node in _nodes_to_lower(network, [*results, *direct.values()]):
        emit.scope = node.output.partition("/")[0]
        tensor = LOWERINGS[type(node.op)](emit, node.op, *(tensors[name] for name in node.inputs))
        tensor.name = node.output
        tensors[node.output] = tensor if is_constant(tensor) else typed(tensor, [batch, *shapes[node.output]])
    emit.scope = "output"
    outputs = lower_layout(emit, network, options, tensors, frame) if has_boxes else {}
    outputs |= {role: typed(emit("Identity", tensors[name]), tensors[name].shape) for role, name in direct.items()}
    for role, name in output_names(network, options).items():
        graph.outputs.append(_without_batch_name(emit, outputs[role]) if batch == "batch" else outputs[role])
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


def export(graph: gs.Graph) -> onnx.ModelProto:
    """Moves the constants out of the graph one by one; graphsurgeon's own export holds three copies of them."""
    if (size := constant_bytes(graph)) > limits.MODEL_BYTES - (16 << 20):
        raise LimitError(f"the model would take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB")
    arrays = {}
    for name, tensor in graph.tensors().items():
        if is_constant(tensor):
            arrays[name], tensor.values = tensor.values, np.empty(0, tensor.dtype)
    model: onnx.ModelProto = gs.export_onnx(graph)
    for initializer in model.graph.initializer:
        array = arrays.pop(initializer.name)
        initializer.dims[:] = array.shape
        initializer.raw_data = array.tobytes()
    return model

"""Run the body of a network in float16. Inputs, outputs and decoding stay float32."""

from collections.abc import Collection

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.body import body_nodes, data_inputs
from dark2onnx.compiler.passes.precision_form import Calibrate, PrecisionForm
from dark2onnx.compiler.surgery import Tensor, is_constant, rename_to_view, typed

# Anything else (exponentials, divisions, long sums, comparisons, unfolded batch norm) needs float32's range or steps.
HALF_OPS = {"Conv", "ConvTranspose", "Gemm", "Add", "Sub", "Mul", "Relu", "LeakyRelu", "Elu", "Clip", "Sigmoid"}
HALF_OPS |= {"Tanh", "Softplus", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Concat", "Split", "Slice"}
HALF_OPS |= {"Gather", "Pad", "Reshape", "Transpose", "SpaceToDepth", "DepthToSpace", "Identity", "CornerPool"}
_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM = 8  # other pictures reach larger values than those that were measured


def half_nodes(graph: gs.Graph, calibrate: Calibrate) -> list[gs.Node]:
    """The nodes that can run in float16, given the largest magnitude seen in each tensor."""
    peaks = {name: item.peak for name, item in calibrate().items()}

    def fits(tensor: Tensor) -> bool:
        if is_constant(tensor):
            return not _is_float(tensor) or bool(np.abs(tensor.values).max(initial=0) < _LARGEST)
        return peaks.get(tensor.name, 0) * _HEADROOM < _LARGEST

    return [node for node in body_nodes(graph) if node.op in HALF_OPS and all(map(fits, (*node.inputs, *node.outputs)))]


def _is_float(tensor: Tensor) -> bool:
    return bool(tensor.dtype == np.float32)


def to_float16(graph: gs.Graph, chosen: Collection[str]) -> int:
    """`chosen` names the nodes to convert."""
    emit = Emitter(graph)
    halves = dict[str, Tensor]()
    nodes = [node for node in graph.nodes if node.name in chosen]
    for node in nodes:
        emit.near(node)
        for index in data_inputs(node):
            x = node.inputs[index]
            if x.name not in halves and is_constant(x):
                halves[x.name] = emit.tensor(x.values.astype(np.float16), "Half")
            elif x.name not in halves:
                halves[x.name] = typed(emit("Cast", x, to=TensorProto.FLOAT16), x.shape, np.float16)
            node.inputs[index] = halves[x.name]
        for index, y in enumerate(list(node.outputs)):
            halves[y.name] = node.outputs[index] = typed(gs.Variable(y.name), y.shape, np.float16)
            rename_to_view(halves[y.name], "half")
            # Dropped again if no float32 node reads it.
            emit("Cast", halves[y.name], to=TensorProto.FLOAT).inputs[0].outputs = [y]
    return len(nodes)


def round_to_float16(graph: gs.Graph, chosen: Collection[str]) -> int:
    """What `to_float16` computes on a GPU, in a form that the CPU provider cannot quietly run at full precision."""
    emit = Emitter(graph)
    done = set[str]()

    def rounded(x: Tensor) -> Tensor:
        if is_constant(x):
            return emit.tensor(x.values.astype(np.float16).astype(np.float32))
        return emit("Cast", emit("Cast", x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)

    for node in [node for node in graph.nodes if node.name in chosen]:
        emit.near(node)
        for index in data_inputs(node):
            if node.inputs[index].name not in done:
                node.inputs[index] = rounded(node.inputs[index])
        for index, y in enumerate(list(node.outputs)):
            node.outputs[index] = gs.Variable(emit.new_name("Exact"))
            rounded(node.outputs[index]).inputs[0].outputs = [y]
            done.add(y.name)
    return len(chosen)


FORM = PrecisionForm(half_nodes, to_float16, round_to_float16)

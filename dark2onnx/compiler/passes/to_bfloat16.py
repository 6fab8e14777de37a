"""Store the weights of chosen layers as bfloat16.

ONNX has no bfloat16 convolution below opset 22, so each layer reads its weights through a Cast to float32, and any
runtime can run the file. The OpenVINO provider runs these layers, and what lies between them, in bfloat16.
"""

from collections.abc import Collection

import onnx_graphsurgeon as gs
from ml_dtypes import bfloat16
from onnx import TensorProto

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import LINEAR_OPS, parameters
from dark2onnx.compiler.passes.precision_form import PrecisionForm
from dark2onnx.compiler.surgery import Tensor, nodes_of


def to_bfloat16(graph: gs.Graph, chosen: Collection[str]) -> int:
    """`chosen` names the weighted layers to convert."""
    emit = Emitter(graph)
    for node in [node for node in graph.nodes if node.name in chosen]:
        weights = node.inputs[1].values.astype(bfloat16)
        node.inputs[1] = emit.near(node)("Cast", weights, to=TensorProto.FLOAT)
    return len(chosen)


def round_to_bfloat16(graph: gs.Graph, chosen: Collection[str]) -> int:
    """Nearly what OpenVINO computes from `to_bfloat16`, in a form that rounds on every CPU and runtime."""
    emit = Emitter(graph)

    def rounded(x: Tensor) -> Tensor:
        return emit("Cast", emit("Cast", x, to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)

    for node in [node for node in graph.nodes if node.name in chosen]:
        emit.near(node)
        constants = [emit.tensor(array.astype(bfloat16).astype(array.dtype)) for array in parameters(node)]
        node.inputs = [rounded(node.inputs[0]), *constants]
        result = node.outputs[0]
        node.outputs[0] = gs.Variable(emit.new_name("Exact"))
        rounded(node.outputs[0]).inputs[0].outputs = [result]
    return len(chosen)


FORM = PrecisionForm(lambda graph, _: list(nodes_of(graph, *LINEAR_OPS)), to_bfloat16, round_to_bfloat16)

"""A graph as an ONNX model."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError
from dark2onnx.compiler.compatibility import make_compatible
from dark2onnx.compiler.lowering.corner_pool import define_corner_pool
from dark2onnx.compiler.opsets import has_functions, translate
from dark2onnx.compiler.surgery import constant_bytes, is_constant
from dark2onnx.model.plan import BuildPlan


def export(graph: gs.Graph, plan: BuildPlan) -> onnx.ModelProto:
    """Uses the graph up: its constants are moved out one by one, as graphsurgeon's own export holds three copies."""
    define_corner_pool(graph, plan if has_functions(plan.opset) else replace(plan, inline_functions=True))
    make_compatible(graph, plan)
    translate(graph, plan.opset)
    if plan.any_batch:
        for tensor in graph.tensors().values():
            if not is_constant(tensor) and tensor.shape:
                tensor.shape = [plan.batch if dim == "batch" else dim for dim in tensor.shape]
    if (size := constant_bytes(graph)) > limits.MODEL_BYTES - (16 << 20):
        raise LimitError(f"the model would take {size / 1e9:.1f} GB, and an ONNX file holds at most 2 GB")
    arrays = {}
    for name, tensor in graph.tensors().items():
        if is_constant(tensor):
            arrays[name] = tensor.values
            tensor.values = np.empty(0, tensor.dtype)
    model: onnx.ModelProto = gs.export_onnx(graph)
    for initializer in model.graph.initializer:
        array = arrays.pop(initializer.name)
        initializer.dims[:] = array.shape
        initializer.raw_data = array.tobytes()
    return model

"""Keep maps as rows of channels for as long as their readers allow, to save changes of layout.

Rows start at a Winograd convolution, and at a Mish, which ONNX Runtime cannot compute in its blocked layout. There a
1×1 convolution is a plain matrix product.
"""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_plain_conv, parameters
from dark2onnx.compiler.passes.rows import is_fixed_map, replace_with_rows, stored_rows, to_rows
from dark2onnx.compiler.surgery import VIEW_MARK, Tensor, is_constant, nodes_of

_ELEMENT_WISE = (
    "Relu",
    "LeakyRelu",
    "Clip",
    "Sigmoid",
    "HardSigmoid",
    "Tanh",
    "Softplus",
    "Elu",
    "Neg",
    "Add",
    "Sub",
    "Mul",
    "Div",
)


def stay_in_rows(graph: gs.Graph) -> int:
    emit, count = Emitter(graph), 0
    for node in nodes_of(graph, "Conv", "Concat", "Split", *_ELEMENT_WISE):
        maps, outputs = [x for x in node.inputs if not is_constant(x)], list(node.outputs)
        used = [x for x in outputs if x.shape]
        if not used or not all(map(is_fixed_map, (*maps, *used))) or not _works_on_rows(node, maps):
            continue
        if not any(stored_rows(x) is not None or x.name.endswith(f"{VIEW_MARK}negated") for x in maps):
            continue
        emit.near(node)
        inputs = [x if is_constant(x) else to_rows(emit, x) for x in node.inputs]
        if node.op == "Conv":
            weights, bias = parameters(node)
            results = [emit("Gemm", inputs[0], np.ascontiguousarray(weights[:, :, 0, 0].T), bias)]
        else:
            results = emit.several(node.op, len(outputs), *inputs, **node.attrs)
        for output, rows in zip(outputs, results, strict=True):
            if output.shape:
                replace_with_rows(emit, output, rows)
        count += 1
    return count


def _works_on_rows(node: gs.Node, maps: list[Tensor]) -> bool:
    if node.op == "Conv":
        return is_plain_conv(node, 1)
    if node.op in ("Concat", "Split"):
        return bool(node.attrs["axis"] == 1 and (node.op == "Split" or len(maps) == len(node.inputs)))
    scalars_only = all(x.values.ndim == 0 for x in node.inputs if is_constant(x))
    return scalars_only and all(x.shape[1:] == node.outputs[0].shape[1:] for x in maps)

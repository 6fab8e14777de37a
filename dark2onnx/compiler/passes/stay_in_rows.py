"""Keep maps as rows of channels for as long as their readers allow, to save changes of layout.

Rows start at a Winograd convolution, and at a Mish, which ONNX Runtime cannot compute in its blocked layout. There a
1×1 convolution is a plain matrix product, and halving or enlarging a map is a choice of rows.
"""

from functools import partial, reduce

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_plain_conv, parameters
from dark2onnx.compiler.passes.rows import is_fixed_map, replace_with_rows, stored_rows, to_rows
from dark2onnx.compiler.surgery import VIEW_MARK, Tensor, is_constant, nodes_of, typed

_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Tanh", "Softplus", "Elu")
_ARITHMETIC = ("Neg", "Add", "Sub", "Mul", "Div")


def stay_in_rows(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for node in nodes_of(graph, "Conv", "Concat", "Split", "MaxPool", "Resize", *_ACTIVATIONS, *_ARITHMETIC):
        maps = [x for x in node.inputs if x.name and not is_constant(x)]
        outputs = list(node.outputs)
        if not any(stored_rows(x) is not None or x.name.endswith(f"{VIEW_MARK}negated") for x in maps):
            continue
        if node.op in _ACTIVATIONS:  # the steps inside Swish and Mish have no shape yet
            typed(outputs[0], maps[0].shape)
        used = [x for x in outputs if x.shape]
        if not used or not all(map(is_fixed_map, (*maps, *used))) or not _works_on_rows(node, maps):
            continue
        for output, rows in zip(outputs, _on_rows(emit.near(node), node), strict=True):
            if output.shape:
                replace_with_rows(emit, output, rows)
        count += 1
    return count


def _works_on_rows(node: gs.Node, maps: list[Tensor]) -> bool:
    if node.op == "Conv":
        return is_plain_conv(node, 1)
    if node.op in ("Concat", "Split"):
        return bool(node.attrs["axis"] == 1 and (node.op == "Split" or len(maps) == len(node.inputs)))
    if node.op == "Resize":
        return bool(node.attrs["mode"] == "nearest")
    if node.op == "MaxPool":
        geometry = [tuple(node.attrs[key][:2]) for key in ("kernel_shape", "strides", "pads")]
        halves = list(maps[0].shape[2:]) == [2 * side for side in node.outputs[0].shape[2:]]
        return halves and geometry == [(2, 2), (2, 2), (0, 0)]
    scalars_only = all(x.values.ndim == 0 for x in node.inputs if is_constant(x))
    return scalars_only and all(x.shape[1:] == node.outputs[0].shape[1:] for x in maps)


def _on_rows(emit: Emitter, node: gs.Node) -> list[Tensor]:
    source = node.inputs[0]
    if node.op == "Conv":
        weights, bias = parameters(node)
        return [emit("Gemm", to_rows(emit, source), np.ascontiguousarray(weights[:, :, 0, 0].T), bias)]
    if node.op not in ("MaxPool", "Resize"):
        inputs = [x if is_constant(x) else to_rows(emit, x) for x in node.inputs]
        return emit.several(node.op, len(node.outputs), *inputs, **node.attrs)
    _, channels, height, width = source.shape
    by_picture = emit("Reshape", to_rows(emit, source), [-1, height * width, channels])
    pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)

    def choose(chosen: Array) -> Tensor:
        return emit("Gather", by_picture, chosen.ravel(), axis=1)

    if node.op == "MaxPool":
        result = reduce(partial(emit, "Max"), [choose(pixels[y::2, x::2]) for y in (0, 1) for x in (0, 1)])
    else:
        factor = node.outputs[0].shape[2] // height
        result = choose(pixels.repeat(factor, axis=0).repeat(factor, axis=1))
    return [emit("Reshape", result, [-1, channels])]

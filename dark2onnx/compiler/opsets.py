"""Rewrites a finished graph, which the lowering and the passes wrote in opset 17, in any opset from 11 to 20.

Every tensor keeps its name and its value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import TensorProto

from dark2onnx.base.errors import PassError
from dark2onnx.base.spelling import named
from dark2onnx.compiler.emitter import OPSET, Emitter, replace_nodes
from dark2onnx.compiler.surgery import Tensor, is_constant, redirect

_FIRST_IR_WITH_FUNCTIONS = 8
_LARGEST_SETTING = 64  # elements. A larger constant holds weights, whose values shape inference does not need


@dataclass(frozen=True)
class _TargetOpset:
    opset: int
    types: Mapping[str, onnx.TypeProto.Tensor]  # by tensor name, below opset 13


# Edits the node, or adds others in its place and returns their result.
Translation = Callable[[Emitter, gs.Node, _TargetOpset], Tensor | None]


def ir_version_of(opset: int) -> int:
    """The one that came out with this opset. A runtime refuses any later one than it knows, whatever the file holds."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def has_functions(opset: int) -> bool:
    return ir_version_of(opset) >= _FIRST_IR_WITH_FUNCTIONS


def translate(graph: gs.Graph, opset: int) -> None:
    if opset != OPSET:
        target = _TargetOpset(opset, _infer_types(graph) if opset < 13 else {})
        for part in (graph, *graph.functions):
            replace_nodes(part, partial(_translate_node, target=target))
            others = [entry for entry in part.import_domains or () if entry.domain]
            part.opset = opset
            part.import_domains = [onnx.helper.make_opsetid("", opset), *others]
    graph.ir_version = ir_version_of(opset)


def _translate_node(emit: Emitter, node: gs.Node, target: _TargetOpset) -> list[Tensor] | None:
    if node.domain:
        return None
    if node.op not in RULES:
        raise PassError(
            f"{node.op} has no form for {named('opset', target.opset)}. "
            f"Please report this, and use {named('opset', OPSET)}"
        )
    result = RULES[node.op](emit, node, target)
    return None if result is None else [result]


def _infer_types(graph: gs.Graph) -> dict[str, onnx.TypeProto.Tensor]:
    outline = graph.copy()
    for tensor in outline.tensors().values():
        if is_constant(tensor) and tensor.values.size > _LARGEST_SETTING:
            outline.inputs.append(gs.Variable(tensor.name, tensor.dtype, tensor.shape))
            redirect(tensor, outline.inputs[-1])
    graphs = [onnx.shape_inference.infer_shapes(gs.export_onnx(outline)).graph]
    types: dict[str, onnx.TypeProto.Tensor] = {}
    for part in graphs:
        types |= {value.name: value.type.tensor_type for value in (*part.value_info, *part.output)}
        graphs += [attribute.g for node in part.node for attribute in node.attribute if attribute.HasField("g")]
    return types


def _unchanged(emit: Emitter, node: gs.Node, target: _TargetOpset) -> None:
    """Its versions differ only in element types and attributes that dark2onnx does not use."""


def _input_to_attribute(node: gs.Node, name: str) -> None:
    if len(node.inputs) > 1:
        node.attrs[name] = node.inputs.pop().values.tolist()


def _axes_input(emit: Emitter, node: gs.Node, target: _TargetOpset) -> None:
    """Squeeze, Unsqueeze and ReduceSum took their axes as an attribute until opset 13."""
    if target.opset < 13:
        _input_to_attribute(node, "axes")


def _axes_attribute(emit: Emitter, node: gs.Node, target: _TargetOpset) -> None:
    """The other reductions take their axes as an input from opset 18 on."""
    if target.opset >= 18 and "axes" in node.attrs:
        node.inputs.append(emit.tensor(node.attrs.pop("axes")))


def _split(emit: Emitter, node: gs.Node, target: _TargetOpset) -> None:
    if target.opset < 13:
        _input_to_attribute(node, "split")
    elif target.opset >= 18 and len(node.inputs) == 1:
        node.attrs["num_outputs"] = len(node.outputs)


def _resize(emit: Emitter, node: gs.Node, target: _TargetOpset) -> None:
    """Until opset 13, an unused `roi` or `scales` is an empty tensor, and cannot be left out."""
    if target.opset < 13:
        for index in (1, 2):
            if node.inputs[index].is_empty():
                node.inputs[index] = emit.tensor(np.empty(0, np.float32))


def _softmax(emit: Emitter, node: gs.Node, target: _TargetOpset) -> Tensor | None:
    """Until opset 13, Softmax runs over its axis and all later ones together."""
    if target.opset >= 13:
        return None
    order = list(range(len(target.types[node.outputs[0].name].shape.dim)))
    axis = order[node.attrs.get("axis", -1)]
    last = order[-1]
    if axis == last:
        node.attrs["axis"] = last
        return None
    order[axis] = last
    order[last] = axis
    swapped = emit("Transpose", node.inputs[0], perm=order)
    return emit("Transpose", emit("Softmax", swapped, axis=last), perm=order)


def _extreme(emit: Emitter, node: gs.Node, target: _TargetOpset) -> Tensor | None:
    """Min and Max take no integers in opset 11. Ours are lengths, which float32 holds exactly."""
    if target.opset >= 12 or target.types[node.outputs[0].name].elem_type != TensorProto.INT64:
        return None
    as_floats = [
        x.values.astype(np.float32) if is_constant(x) else emit("Cast", x, to=TensorProto.FLOAT) for x in node.inputs
    ]
    return emit("Cast", emit(node.op, *as_floats), to=TensorProto.INT64)


def _constant(emit: Emitter, node: gs.Node, target: _TargetOpset) -> None:
    if target.opset < 12 and "value_ints" in node.attrs:
        node.attrs["value"] = emit.tensor(node.attrs.pop("value_ints"))


_SAME_IN_EVERY_OPSET = """
    Abs Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose DepthToSpace Div Elu Equal Exp
    Expand Floor Gather GatherElements Gemm GlobalAveragePool Greater HardSigmoid Identity LeakyRelu Less Loop MatMul
    MaxPool Mul Neg NonZero Not Or Pad Pow Range Relu Reshape Round Scan Shape Sigmoid Slice Softplus SpaceToDepth Sqrt
    Sub Tanh TopK Transpose Where
"""
RULES: dict[str, Translation] = {
    **dict.fromkeys(_SAME_IN_EVERY_OPSET.split(), _unchanged),
    # A scale for each filter needs opset 13, so `check_options` refuses INT8 below that.
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], _unchanged),
    **dict.fromkeys(["Squeeze", "Unsqueeze", "ReduceSum"], _axes_input),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ReduceMean"], _axes_attribute),
    **dict.fromkeys(["Min", "Max"], _extreme),
    "Split": _split,
    "Resize": _resize,
    "Softmax": _softmax,
    "Constant": _constant,
}

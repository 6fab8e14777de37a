"""What ONNX Runtime's optimiser does to the convolutions of a file that it saves."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dark2onnx.foreign.graph import attributes_of, opset_of

_CLIP_TAKES_INPUTS = 11  # from this opset on


def has_blocked_layout(model: onnx.ModelProto) -> bool:
    """Its kernels and maps are stored in blocks of channels, whose size depends on the CPU."""
    return any(node.domain == "com.microsoft.nchwc" for node in model.graph.node)


def unfused(model: onnx.ModelProto) -> onnx.ModelProto:
    """With a Conv and its activation in place of each FusedConv, so that the value between them can be read."""
    if not any(map(_is_fused, model.graph.node)):
        return model
    nodes = [
        part for node in model.graph.node for part in (_parts(node, opset_of(model)) if _is_fused(node) else [node])
    ]
    plain = onnx.ModelProto()
    plain.CopyFrom(model)
    plain.graph.ClearField("node")
    plain.graph.node.extend(nodes)
    return plain


def _is_fused(node: onnx.NodeProto) -> bool:
    return (node.domain, node.op_type) == ("com.microsoft", "FusedConv")


def _parts(fused: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    attributes = attributes_of(fused)
    activation = attributes.pop("activation", b"Identity").decode()
    parameters = attributes.pop("activation_params", [])
    scope = f"{fused.output[0]}/unfused"
    nodes = [helper.make_node("Conv", fused.input[:3], [f"{scope}_conv"], **attributes)]
    if any(fused.input[3:]):
        nodes.append(helper.make_node("Add", [nodes[0].output[0], fused.input[3]], [f"{scope}_sum"]))
    inputs = [nodes[-1].output[0]]
    settings = dict(zip(("min", "max") if activation == "Clip" else ("alpha", "beta"), parameters, strict=False))
    if activation == "Clip" and opset >= _CLIP_TAKES_INPUTS:
        for name in list(settings):
            inputs.append(f"{scope}_{name}")
            bound = numpy_helper.from_array(np.array(settings.pop(name), np.float32))
            nodes.append(helper.make_node("Constant", [], inputs[-1:], value=bound))
    return [*nodes, helper.make_node(activation, inputs, fused.output, **settings)]

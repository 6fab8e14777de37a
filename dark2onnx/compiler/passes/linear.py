"""Reading and replacing the weights of Conv, ConvTranspose and Gemm nodes."""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm")


def filter_axis(node: gs.Node) -> int:
    return 1 if node.op == "ConvTranspose" else 0


def parameters(node: gs.Node) -> tuple[Array, Array]:
    """Weights and bias, which is zeros where the node has none."""
    weights = node.inputs[1].values
    has_bias = len(node.inputs) > 2
    return weights, node.inputs[2].values if has_bias else np.zeros(weights.shape[filter_axis(node)], np.float32)


def set_parameters(emit: Emitter, node: gs.Node, weights: Array, bias: Array) -> None:
    """New tensors, because the old arrays belong to the network, which converting leaves unchanged."""
    emit.near(node)
    node.inputs = [node.inputs[0], emit.tensor(weights, "Kernel"), emit.tensor(bias, "Offset")]


def is_depthwise(node: gs.Node) -> bool:
    return bool(node.op == "Conv" and node.attrs["group"] > 1 and node.inputs[1].shape[:2] == (node.attrs["group"], 1))


def is_plain_conv(node: gs.Node, size: int) -> bool:
    """A size × size convolution over all channels that keeps the size of the map."""
    if node.op != "Conv":
        return False
    geometry = [tuple(node.attrs[key]) for key in ("kernel_shape", "strides", "dilations", "pads")]
    return bool(node.attrs["group"] == 1 and geometry == [(size, size), (1, 1), (1, 1), (size // 2,) * 4])

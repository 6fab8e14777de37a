"""Merge the linear branches that read one tensor and are added up, as in RepConv, into the one with the largest kernel.

A branch is a convolution, a batch norm, or the tensor itself.
"""

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import parameters, set_parameters
from dark2onnx.compiler.surgery import Tensor, nodes_of, only_reader, producer, take_over


def merge_parallel_convs(graph: gs.Graph) -> int:
    emit = Emitter(graph)
    count = 0
    for add in nodes_of(graph, "Add"):
        for result, other in (list(add.inputs), add.inputs[::-1]):
            conv = producer(result, "Conv")
            if conv is None or only_reader(graph, result) is None or result.shape != other.shape:
                continue
            if (branch := _as_kernel_of(graph, conv, other)) is not None:
                weights, bias = parameters(conv)
                set_parameters(emit, conv, weights + branch[0], bias + branch[1])
                take_over(add.outputs[0], result)
                count += 1
                break
    return count


def _as_kernel_of(graph: gs.Graph, conv: gs.Node, branch: Tensor) -> tuple[Array, Array] | None:
    """The weights and bias with which `conv` would compute `branch`."""
    x = conv.inputs[0]
    filters, channels, *kernel = conv.inputs[1].shape
    node = None if branch is x else producer(branch, "Conv", "BatchNormalization")
    if branch is not x and (node is None or node.inputs[0] is not x or only_reader(graph, branch) is None):
        return None
    if node is not None and node.op == "Conv":
        weights, bias = parameters(node)
        geometry = node.attrs
    else:
        gain, bias = _gain_and_offset(node, filters)
        weights = (np.tile(np.eye(channels), (conv.attrs["group"], 1)) * gain[:, None])[:, :, None, None]
        geometry = {"group": conv.attrs["group"], "strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0)}
    same = ["group", "strides", *(["dilations"] if weights.shape[2:] != (1, 1) else [])]
    if not all(np.array_equal(geometry[key], conv.attrs[key]) for key in same):
        return None
    # The taps that the larger kernel has beyond the smaller: top, left, bottom and right.
    margins, misaligned = np.divmod(np.subtract(conv.attrs["pads"], geometry["pads"]), 2 * [*conv.attrs["dilations"]])
    if misaligned.any() or margins.min() < 0 or any(weights.shape[2:] + margins[:2] + margins[2:] != kernel):
        return None
    top, left, bottom, right = margins
    return np.pad(weights, ((0, 0), (0, 0), (top, bottom), (left, right))), bias


def _gain_and_offset(norm: gs.Node | None, channels: int) -> tuple[Array, Array]:
    if norm is None:
        return np.ones(channels), np.zeros(channels)
    scale, offset, mean, variance = (tensor.values.astype(np.float64) for tensor in norm.inputs[1:])
    gain = scale / np.sqrt(variance + norm.attrs["epsilon"])
    return gain, offset - mean * gain

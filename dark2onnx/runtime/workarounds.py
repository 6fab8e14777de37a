"""Rewrites of a model as it is opened, which keep its results and avoid a fault of one provider.

They are not passes of the compiler, so that they also reach stored files and those of other converters.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dark2onnx.base.types import Array
from dark2onnx.model.file import read_model
from dark2onnx.runtime.interface import OpenRequest

_MOST_PARTS = 32
_KEEPS_SHAPE = ("Cast", "DequantizeLinear", "QuantizeLinear", "Identity")
_OPSET_WITH_LISTS_AS_INPUTS = 11


class _GraphEditor:
    """Look-ups in a graph, and new nodes and constants for it."""

    def __init__(self, graph: onnx.GraphProto, opset: int) -> None:
        self.opset = opset
        self._graph = graph
        self._writers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}

    def weight_shape(self, name: str) -> Sequence[int]:
        """Empty where the weights are computed."""
        while name in self._writers and self._writers[name].op_type in _KEEPS_SHAPE:
            name = self._writers[name].input[0]
        return self._constants[name].dims if name in self._constants else ()

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def values(self, name: str) -> Array:
        return numpy_helper.to_array(self._constants[name])

    def constant(self, name: str, values: Array) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def integers(self, name: str, values: Sequence[int]) -> str:
        return self.constant(name, np.array(values, np.int64))


class Workaround(NamedTuple):
    applies: Callable[[onnx.NodeProto, _GraphEditor], bool]  # it sees the shapes of constants, but not their values
    rewrite: Callable[[onnx.NodeProto, _GraphEditor], list[onnx.NodeProto]]


def worked_around(request: OpenRequest, *workarounds: Workaround) -> OpenRequest:
    """The same request where none applies, so that most models are not read again."""
    outline = _GraphEditor(request.outline, request.opset)
    chosen = {
        index: workaround
        for index, node in enumerate(request.outline.node)
        for workaround in workarounds
        if not node.domain and workaround.applies(node, outline)
    }
    if not chosen:
        return request
    model = read_model(request.source)
    graph = _GraphEditor(model.graph, request.opset)
    nodes: list[onnx.NodeProto] = []
    for index, node in enumerate(request.outline.node):
        nodes += chosen[index].rewrite(node, graph) if index in chosen else [node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.ir_version = max(model.ir_version, 4)  # before that, every initializer had to be an input too
    return replace(request, source=model.SerializeToString())


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _node(operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(operator, inputs, [output], f"{output}/{operator}", **attributes)


def _reads_channels_in_threes(node: onnx.NodeProto, graph: _GraphEditor) -> bool:
    """WebGPU's Conv then takes the wrong input channel for all but the first three."""
    if node.op_type != "Conv" or not (shape := graph.weight_shape(node.input[1])):
        return False
    filters, channels, *kernel = shape
    given = _attributes(node)
    is_matrix_product = {*kernel, *given.get("strides", ())} == {1} and not any(given.get("pads", ()))
    has_own_kernel = is_matrix_product or given.get("group", 1) > 1
    return channels > 3 and channels % 3 == 0 and channels % 4 != 0 and filters % 4 == 0 and not has_own_kernel


def _pad_channels_to_four(node: onnx.NodeProto, graph: _GraphEditor) -> list[onnx.NodeProto]:
    shape = graph.weight_shape(node.input[1])
    ends = [0, -shape[1] % 4, *[0] * (len(shape) - 2)]
    pads = [0] * len(shape) + ends
    conv = onnx.NodeProto()
    conv.CopyFrom(node)
    padding = []
    for index, name in enumerate(node.input[:2]):
        conv.input[index] = padded = f"{node.output[0]}/padded_{index}"
        if graph.is_constant(name):
            graph.constant(padded, np.pad(graph.values(name), [(0, end) for end in ends]))
        elif graph.opset < _OPSET_WITH_LISTS_AS_INPUTS:
            padding.append(_node("Pad", [name], padded, pads=pads))
        else:
            padding.append(_node("Pad", [name, graph.integers(f"{padded}/pads", pads)], padded))
    return [*padding, conv]


def _is_long_concat(node: onnx.NodeProto, graph: _GraphEditor) -> bool:
    """ONNX Runtime refuses to capture a Concat of more than 32 inputs in a CUDA graph."""
    return node.op_type == "Concat" and len(node.input) > _MOST_PARTS


def _concat_in_stages(node: onnx.NodeProto, graph: _GraphEditor) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []
    parts = list(node.input)
    while len(parts) > _MOST_PARTS:
        groups = [parts[start : start + _MOST_PARTS] for start in range(0, len(parts), _MOST_PARTS)]
        parts = [f"{node.output[0]}/part_{len(nodes) + index}" for index in range(len(groups))]
        nodes += [_node("Concat", group, part, **_attributes(node)) for group, part in zip(groups, parts, strict=True)]
    return [*nodes, helper.make_node("Concat", parts, node.output, node.name, **_attributes(node))]


def _is_plain_conv_transpose(node: onnx.NodeProto, graph: _GraphEditor) -> bool:
    """With the channels last and the bias fused, cuDNN has no plan for it, and the whole session fails."""
    if node.op_type != "ConvTranspose" or graph.opset < _OPSET_WITH_LISTS_AS_INPUTS:
        return False
    given = _attributes(node)
    return (
        all(map(graph.is_constant, node.input[1:]))
        and len(graph.weight_shape(node.input[1])) == 4
        and len(set(given.get("strides", [1]))) == 1
        and set(given.get("dilations", [1])) == {1}
        and not any(given.get("output_padding", ()))
        and given.get("auto_pad", b"NOTSET") == b"NOTSET"
        and "output_shape" not in given
    )


def _sub_pixel_conv(node: onnx.NodeProto, graph: _GraphEditor) -> list[onnx.NodeProto]:
    """A Conv with filters for each of the stride × stride positions in a block, and DepthToSpace to interleave them."""
    given = _attributes(node)
    stride = given.get("strides", [1])[0]
    groups = given.get("group", 1)
    weights = graph.values(node.input[1])
    channels, filters, *kernel = weights.shape  # the filters of one group
    taps = [math.ceil(length / stride) for length in kernel]
    extra = [count * stride - length for count, length in zip(taps, kernel, strict=True)]
    weights = np.pad(weights, [(0, 0), (0, 0), (0, extra[0]), (0, extra[1])])
    weights = weights.reshape(groups, channels // groups, filters, taps[0], stride, taps[1], stride)
    # To [group, filter, row in the block, column in the block, channel, taps], with the taps mirrored.
    weights = weights.transpose(0, 2, 4, 6, 1, 3, 5)[..., ::-1, ::-1].reshape(-1, channels // groups, *taps)

    name = node.output[0]
    inputs = [node.input[0], graph.constant(f"{name}/weights", weights)]
    inputs += [graph.constant(f"{name}/bias", np.repeat(graph.values(bias), stride**2)) for bias in node.input[2:]]
    pads = given.get("pads", [0] * 4)
    ends = [-(pad + more) or np.iinfo(np.int64).max for pad, more in zip(pads[2:], extra, strict=True)]
    bounds = {"starts": pads[:2], "ends": ends, "axes": [2, 3]}
    crop = [graph.integers(f"{name}/{key}", values) for key, values in bounds.items()]
    return [
        _node("Conv", inputs, f"{name}/blocks", group=groups, pads=[count - 1 for count in taps] * 2),
        _node("DepthToSpace", [f"{name}/blocks"], f"{name}/uncropped", blocksize=stride, mode="CRD"),
        _node("Slice", [f"{name}/uncropped", *crop], name),
    ]


PAD_CONV_CHANNELS = Workaround(_reads_channels_in_threes, _pad_channels_to_four)
SPLIT_LONG_CONCATS = Workaround(_is_long_concat, _concat_in_stages)
AVOID_CONV_TRANSPOSE = Workaround(_is_plain_conv_transpose, _sub_pixel_conv)

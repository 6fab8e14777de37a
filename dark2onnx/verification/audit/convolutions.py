"""The convolutions of a file and of its source, each with the batch norm and other per-channel steps that follow it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.foreign.graph import Constants, attributes_of
from dark2onnx.ir import ops
from dark2onnx.ir.network import Network, Node

_DEFAULT_EPSILON = 1e-5  # of ONNX's BatchNormalization


@dataclass(frozen=True, eq=False)
class FileConv:
    """`output` = convolution(`input`, `kernel`) × `gain` + `offset`, whichever of those steps the file has folded."""

    input: str
    output: str
    attributes: Mapping[str, Any]
    kernel: Array
    gain: Array
    offset: Array
    epsilon: float | None = None  # of a batch norm that is not folded

    def folded_kernel(self) -> Array:
        return np.asarray(self.kernel * self.gain[:, None, None, None], np.float32)

    def part(self, filters: Array, channels: int) -> "FileConv":
        """Some of its filters, over its first channels."""
        kernel = self.kernel[filters, :channels]
        return replace(self, kernel=kernel, gain=self.gain[filters], offset=self.offset[filters])


@dataclass(frozen=True, eq=False)
class SourceConv:
    op: ops.Conv
    nodes: tuple[Node, ...]  # the convolution, then its per-channel steps

    @property
    def input(self) -> str:
        return self.nodes[0].inputs[0]

    @property
    def output(self) -> str:
        return self.nodes[-1].output


class _FileGraph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = Constants(graph)
        self._writers = {name: node for node in graph.node for name in node.output}
        self._readers: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._outputs = {value.name for value in graph.output}
        for node in graph.node:
            for name in node.input if node.op_type != "Shape" else ():
                self._readers[name].append(node)

    def convolution(self, node: onnx.NodeProto) -> FileConv | None:
        kernel = self._constants.get(node.input[1])
        if kernel is None or kernel.ndim != 4:
            return None
        bias = self._constants.get(node.input[2]) if node.input[2:] and node.input[2] else np.zeros(len(kernel))
        if bias is None:
            return None
        # Keras and some PyTorch code pad in a node of its own.
        before = self._writers.get(node.input[0])
        fed = before.input[0] if before and before.op_type == "Pad" else node.input[0]
        conv = FileConv(fed, node.output[0], attributes_of(node), kernel, np.ones(len(kernel)), bias.astype(np.float64))
        while len(self._readers[conv.output]) == 1 and conv.output not in self._outputs:
            longer = self._with_step(conv, self._readers[conv.output][0])
            if longer is None:
                break
            conv = longer
        return conv

    def _with_step(self, conv: FileConv, node: onnx.NodeProto) -> FileConv | None:
        found = [self._constants.get(name) for name in node.input if name != conv.output]
        operands = [array.astype(np.float64) for array in found if array is not None]
        conv = replace(conv, output=node.output[0])
        if node.op_type == "BatchNormalization" and len(operands) == 4:
            scale, bias, mean, variance = operands
            epsilon = attributes_of(node).get("epsilon", _DEFAULT_EPSILON)
            gain = scale / np.sqrt(variance + epsilon)
            return replace(conv, gain=conv.gain * gain, offset=(conv.offset - mean) * gain + bias, epsilon=epsilon)
        if len(operands) != 1 or operands[0].shape[-3:] != (len(conv.kernel), 1, 1):
            return None
        operand = operands[0].ravel()
        if node.op_type == "Mul":
            return replace(conv, gain=conv.gain * operand, offset=conv.offset * operand)
        return replace(conv, offset=conv.offset + operand) if node.op_type == "Add" else None


def file_convolutions(model: onnx.ModelProto) -> list[FileConv]:
    graph = _FileGraph(model.graph)
    with np.errstate(all="ignore"):
        found = [graph.convolution(node) for node in model.graph.node if node.op_type == "Conv"]
    return [conv for conv in found if conv]


def source_convolutions(network: Network, nodes: list[Node]) -> Iterator[SourceConv]:
    readers: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node)
    constants = {node.output for node in nodes if isinstance(node.op, ops.Constant)}

    def is_per_channel(node: Node) -> bool:
        if node.op not in (ops.Binary("mul"), ops.Binary("add")):
            return isinstance(node.op, ops.BatchNorm)
        operand = node.inputs[1]
        return operand in constants and network.shapes[operand] == (network.shapes[node.output][0], 1, 1)

    for node in nodes:
        if isinstance(node.op, ops.Conv):
            chain = [node]
            while len(following := readers[chain[-1].output]) == 1 and is_per_channel(following[0]):
                chain += following
            yield SourceConv(node.op, tuple(chain))


def without_branches(convs: list[SourceConv], network: Network) -> list[SourceConv]:
    """Exporters merge linear branches that read one map and are added up, as in RepConv, so those pair with nothing."""
    origins = {conv.output: conv.input for conv in convs}
    merged: set[str] = set()
    for node in network.nodes:
        if isinstance(node.op, ops.Identity | ops.BatchNorm) and node.output not in origins:
            origins[node.output] = origins.get(node.inputs[0], node.inputs[0])
        elif node.op == ops.Binary("add") and len(found := {origins.get(name, name) for name in node.inputs}) == 1:
            origins[node.output] = found.pop()
            merged.update(node.inputs)
    merged |= {node.inputs[0] for node in network.nodes if node.output in merged and node.op == ops.Identity()}
    return [conv for conv in convs if conv.output not in merged]

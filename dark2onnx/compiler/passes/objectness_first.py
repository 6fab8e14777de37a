"""Computes a head's objectness first, and its boxes and classes only in the cells where that can pass the threshold.

A score is objectness times a probability, so no other cell can give a detection. The chosen cells become a map of one
column, on which the head's own convolution and decoding run as they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.lowering.operations import LOWERINGS, box_tables, conv
from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import Tensor, is_constant, network_input, nodes_of, redirect, scope_of, tidy, typed
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Head, Network, Node
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.signature import direct_outputs

GATE = "decode/LowestObjectness"  # a constant: cells whose objectness is not above it are not decoded

_ROUNDING = 1e-4  # between the two computations of a cell's objectness
_OBJECTNESS_ENTRY = {"exp": 4, "squared": 4, "squared-no-sigmoid": 4, "softmax": 4, "gaussian": 8}


@dataclass(frozen=True)
class GatedHead:
    head: Head
    features: str  # what its convolution reads
    convolution: ops.Conv  # which gives the head's map
    nodes: list[Node]  # from that convolution to the head's candidates


def objectness_first(graph: gs.Graph, network: Network, plan: BuildPlan) -> int:
    """This runs first, while every value of the network still has its tensor."""
    if not (heads := _gated_heads(network, plan)):
        return 0
    tensors = {**graph.tensors(), INPUT: network_input(graph)}
    candidates = gs.Variable("candidates")
    redirect(tensors[network.output], candidates)
    _drop_heads(graph, heads, tensors)
    emit = Emitter(graph, "decode")
    gate = emit.tensor(plan.score_threshold - _ROUNDING)
    gate.name = GATE
    parts = [_lower_head(emit, network, gated, tensors, gate) for gated in heads]
    result = typed(emit("Concat", *parts, axis=2), parts[0].shape) if parts[1:] else parts[0]
    result.name = network.output
    redirect(candidates, result)
    for node in nodes_of(graph, "Shape"):  # NMS now learns the number of boxes as it runs
        if scope_of(node) == "output" and len(node.inputs[0].shape) == 3:
            node.inputs[0].shape[2] = None
    return len(heads)


def _drop_heads(graph: gs.Graph, heads: list[GatedHead], tensors: Mapping[str, Tensor]) -> None:
    """Frees their names, and keeps all that they read."""
    inside = {node.output for head in heads for node in head.nodes}
    read = {name for head in heads for node in head.nodes for name in node.inputs} - inside
    outputs = list(graph.outputs)
    graph.outputs = [*outputs, *(tensors[name] for name in sorted(read))]
    tidy(graph)
    graph.outputs = outputs


def _gated_heads(network: Network, plan: BuildPlan) -> list[GatedHead]:
    """All the heads, or none."""
    heads = [_gated(network, *pair) for pair in zip(network.heads, network.candidates_by_head(), strict=False)]
    found = [head for head in heads if head]
    inside = {node.output for head in found for node in head.nodes}
    needed = network.nodes_for([network.output, *direct_outputs(network, plan).values()])
    read_outside = {name for node in needed if node.output not in {*inside, network.output} for name in node.inputs}
    is_private = inside.isdisjoint({*read_outside, *direct_outputs(network, plan).values()})
    return found if len(found) == len(heads) and is_private else []


def _gated(network: Network, head: Head, candidates: str) -> GatedHead | None:
    writers = {node.output: node for node in network.nodes}
    writer = writers.get(head.feed)
    if head.form == "squared-no-sigmoid":  # its sigmoid is the convolution's activation
        writer = writers.get(writer.inputs[0]) if writer and writer.op == ops.Unary("sigmoid") else None
    factor = writers.get(writer.inputs[1]) if writer and writer.op == ops.Binary("mul") else None
    gain = factor and factor.op
    if writer and isinstance(gain, ops.Constant) and gain.values.shape[1:] == (1, 1):  # YOLOv7's implicit layer
        writer = writers.get(writer.inputs[0])
    if head.form not in _OBJECTNESS_ENTRY or writer is None or not isinstance(writer.op, ops.Conv):
        return None
    op = writer.op
    if (op.weights.shape[2:], op.strides, op.groups) != ((1, 1), (1, 1), 1) or any(op.pads):
        return None
    if isinstance(gain, ops.Constant):
        bias = None if op.bias is None else op.bias * gain.values.ravel()
        op = replace(op, weights=op.weights * gain.values[..., None], bias=bias)
    return GatedHead(head, writer.inputs[0], op, network.nodes_for([candidates], known=writer.inputs))


def _lower_head(
    emit: Emitter, network: Network, gated: GatedHead, tensors: Mapping[str, Tensor], gate: Tensor
) -> Tensor:
    """Its candidates, over the chosen cells only."""
    features = tensors[gated.features]
    anchors = len(gated.head.anchors)
    batch, channels = features.shape[:2]
    emit.scope = gated.nodes[0].output.partition("/")[0]
    cells = _likely_cells(emit, gated, features, gate)
    chosen = emit("Gather", emit("Reshape", features, [0, channels, -1, 1]), cells, axis=2)
    values = {gated.features: typed(chosen, [batch, channels, None, 1])}
    for node in gated.nodes:
        emit.scope = node.output.partition("/")[0]
        inputs = [values[name] if name in values else tensors[name] for name in node.inputs]
        if isinstance(node.op, ops.PlaceBoxes):
            scale, offset = (
                emit("Reshape", emit("Gather", emit("Reshape", table, [1, 4, anchors, -1]), cells, axis=3), [1, 4, -1])
                for table in box_tables(emit, node.op, features, inputs[2])
            )
            tensor = emit("Add", emit("Mul", inputs[0], scale), offset)
        else:
            tensor = LOWERINGS[type(node.op)](emit, node.op, *inputs)
        if node.output != gated.head.objectness:  # that name belongs to the objectness of all the cells
            tensor.name = node.output
        if not is_constant(tensor):
            shape = network.shapes[node.output]
            typed(tensor, [batch, shape[0], None, 1] if len(shape) == 3 else [batch, shape[0], None])
        values[node.output] = tensor
    return values[gated.nodes[-1].output]


def _likely_cells(emit: Emitter, gated: GatedHead, features: Tensor, gate: Tensor) -> Tensor:
    """In their own order: the cells in which any anchor of any picture passes, and the first, so that there is one."""
    op = gated.convolution
    anchors = len(gated.head.anchors)
    filters = slice(_OBJECTNESS_ENTRY[gated.head.form], None, len(op.weights) // anchors)
    bias = None if op.bias is None else np.ascontiguousarray(op.bias[filters])
    logits = conv(emit, replace(op, weights=np.ascontiguousarray(op.weights[filters]), bias=bias), features)
    objectness = emit(
        "Sigmoid", emit("Reshape", typed(logits, [features.shape[0], anchors, *features.shape[2:]]), [0, 1, -1])
    )
    objectness.name = gated.head.objectness
    area = emit("Mul", dims(emit, features, 2), dims(emit, features, 3))
    best = emit("ReduceMax", emit("Reshape", objectness, emit("Concat", [-1], area, axis=0)), axes=[0], keepdims=0)
    passing = to_float(emit, emit("Greater", best, gate))
    marked = emit("Concat", [1.0], emit("Slice", passing, [1], area), axis=0)
    return emit("Reshape", emit("NonZero", emit("Cast", marked, to=TensorProto.BOOL)), [-1])

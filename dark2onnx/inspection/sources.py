"""The layer table: shapes, parameters and operations of any network."""

from collections import defaultdict
from dataclasses import dataclass
from math import prod

from dark2onnx.base.values import check_type
from dark2onnx.ir import ops
from dark2onnx.ir.network import HeadDecoding, Layer, Network, Node
from dark2onnx.ir.ops import Shape


@dataclass(frozen=True)
class LayerSummary:
    """One row of the layer table. Shapes are [C, H, W], or [n]."""

    index: int
    type: str
    line: int | None
    sources: tuple[int, ...]
    filters: int | None
    size: Shape | None
    stride: Shape | None
    groups: int | None
    input: Shape
    shape: Shape
    parameters: int
    bflops: float


@dataclass(frozen=True)
class Summary:
    """What `summarise` gives."""

    family: str
    description: str
    task: str
    input: Shape
    classes: int
    parameters: int
    bflops: float
    weights_bytes: int
    heads: list[HeadDecoding]
    layers: list[LayerSummary]
    notes: tuple[str, ...]
    readings: tuple[str, ...] = ()


def summarise(network: Network) -> Summary:
    """Return a network's layers with their shapes, parameters and operations, and its heads.

    Args:
        network: From `load`.
    """
    check_type("network", network, Network, "dark2onnx.load")
    nodes: dict[int, list[Node]] = defaultdict(list)
    for node in network.nodes:
        nodes[node.layer].append(node)
    layers: list[LayerSummary] = []
    for layer in network.layers:
        layers.append(
            _summarise_layer(network, layer, nodes[layer.index], layers[-1].shape if layers else network.input_shape)
        )
    return Summary(
        network.source.family,
        network.description,
        network.task,
        network.input_shape,
        network.classes,
        sum(layer.parameters for layer in layers),
        sum(layer.bflops for layer in layers),
        network.weights_bytes,
        list(network.head_decodings()),
        layers,
        network.notes,
        network.readings,
    )


def _flops(network: Network, node: Node) -> int:
    """As Darknet counts them: two for each multiply-add, and one for each element of a pooling window."""
    op = node.op
    output = network.shapes[node.output]
    if isinstance(op, ops.Conv | ops.Dense):
        return 2 * op.weights.size * prod(output[1:])
    if isinstance(op, ops.ConvTranspose):
        return 2 * op.weights.size * prod(network.shapes[node.inputs[0]][1:])
    return op.size**2 * prod(output) if isinstance(op, ops.Pool) else 0


def _geometry(layer: Layer, steps: list[ops.Op]) -> tuple[Shape | None, Shape | None, int | None]:
    """Size, stride and groups, for a layer that is one window. Antialiasing adds a second, which has the stride."""
    windows = [op for op in steps if isinstance(op, ops.Conv | ops.Pool)]
    if len(windows) in (1, 2) and layer.kind not in ("local", "normalization", "head", "merge", "residual", "decode"):
        first = windows[0]
        stride = windows[-1].strides
        if isinstance(first, ops.Conv):
            return first.weights.shape[2:], stride, first.groups
        return (first.size, first.size), stride, None
    for op in steps:
        if isinstance(op, ops.ConvTranspose):
            return op.weights.shape[2:], (op.stride, op.stride), 1
        if isinstance(op, ops.Upsample | ops.SpaceToDepth):
            return None, (op.factor if isinstance(op, ops.Upsample) else op.block,) * 2, None
    return None, None, None


def _summarise_layer(network: Network, layer: Layer, nodes: list[Node], before: Shape) -> LayerSummary:
    shape = network.shapes[layer.output] if layer.output else before
    weighted = any(isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Dense) for node in nodes)
    size, stride, groups = _geometry(layer, [node.op for node in nodes])
    flops = sum(_flops(network, node) for node in nodes)
    filters = shape[0] if weighted and layer.parameters else None
    facts = (filters, size, stride, groups, before, shape, layer.parameters, flops / 1e9)
    return LayerSummary(layer.index, layer.kind, layer.line, layer.sources, *facts)

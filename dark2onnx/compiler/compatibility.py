"""Rewrites the operators of a finished graph that old OpenCV, old ONNX Runtime or ncnn's converter, pnnx, misread.

Every tensor keeps its name and its value. tests/consumers or `make lowest` runs each of these forms in the real thing.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter, replace_nodes
from dark2onnx.compiler.surgery import Tensor, is_constant, is_static, nodes_of, producer, scope_of
from dark2onnx.model.layouts import LAYOUTS
from dark2onnx.model.plan import BuildPlan

Replacement = Callable[[Emitter, gs.Node], list[Tensor] | None]

_MOST_SLICES = 16  # in place of one Gather
_NEARLY_ZERO = -1e-30  # negative, so that in float16 it is −0, which still has a bit set


def make_compatible(graph: gs.Graph, plan: BuildPlan) -> None:
    """How far this goes depends on the layout, the tuning and the precision."""
    layout = LAYOUTS["candidates", plan.layout]
    rules: dict[str, Replacement]
    if plan.for_gpu and layout.suppresses:  # old OpenCV cannot load NMS, so the added nodes would only cost time
        rules = {}
    elif plan.precision != "fp32":  # its fast kernels depend on the forms that its pass chose
        rules = {"Split": _split}
    else:
        rules = _RULES | {"Clip": _clip} if layout.for_opencv else _RULES
    replace_nodes(graph, lambda emit, node: rules[node.op](emit, node) if node.op in rules else None)
    _keep_zeros_before_pools(graph)
    if layout.for_opencv:
        _name_nodes_after_outputs(graph)


def _keep_zeros_before_pools(graph: gs.Graph) -> None:
    """ONNX Runtime 1.24 merges a Pad into the pool after it if the value has no bit set. Then the zeros never count."""
    for pool in nodes_of(graph, "MaxPool", "AveragePool"):
        x = pool.inputs[0]
        while step := producer(x, "Cast", "Identity"):
            x = step.inputs[0]
        if (pad := producer(x, "Pad")) and not pad.inputs[2].values:
            pad.inputs[2] = gs.Constant(f"{pad.name}/NearlyZero", np.array(_NEARLY_ZERO, pad.inputs[2].dtype))


def _name_nodes_after_outputs(graph: gs.Graph) -> None:
    """For the many programs that run `getLayerNames()[i - 1] for i in getUnconnectedOutLayers()`.

    OpenCV 5 counts those layers from 0, so this gives the name of the node before the last. It must be the output's.
    """
    for output in graph.outputs:
        before_last = producer(output.inputs[0].inputs[0])
        while before_last and before_last.op == "Reshape":  # which OpenCV merges with the last
            before_last = producer(before_last.inputs[0])
        if before_last and scope_of(before_last) == "output":
            before_last.name = output.name


def _has_fixed_size(tensor: Tensor) -> bool:
    return bool(tensor.shape) and is_static(tensor.shape[1:])


def _split(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """OpenCV up to 4.7 ignores sizes that are an input, and splits evenly. pnnx needs even sizes spelt out."""
    sizes = node.inputs[1].values.tolist() if len(node.inputs) > 1 else []
    if len(set(sizes)) <= 1:
        return None
    edges = pairwise(accumulate(sizes, initial=0))
    return [emit("Slice", node.inputs[0], [start], [stop], [node.attrs["axis"]]) for start, stop in edges]


def _gather(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """OpenCV up to 4.6 and pnnx take only one index. YOLOv1 repeats its class scores, which is a few whole ranges."""
    (x, indices) = node.inputs
    axis = node.attrs.get("axis", 0)
    if not _has_fixed_size(x) or len(x.shape) < 2 or not is_constant(indices) or indices.values.ndim != 1:
        return None
    positions = indices.values % x.shape[axis]
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    if not 0 < len(breaks) < _MOST_SLICES:
        return None
    parts = [emit("Slice", x, [int(run[0])], [int(run[-1]) + 1], [axis]) for run in np.split(positions, breaks)]
    return [emit("Concat", *parts, axis=axis)]


def _divide(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """OpenCV 4.5.5 multiplies by a constant divisor that is not a scalar."""
    x, divisor = node.inputs
    if is_constant(divisor) and divisor.dtype == np.float32 and divisor.values.size > 1:
        return [emit("Mul", x, 1 / divisor.values)]
    return None


def _greater(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """OpenCV up to 4.6 takes a constant for the second operand, and folds it into a convolution as if a factor."""
    a, b = node.inputs
    if is_constant(a):
        return [emit("Less", b, a)]
    if is_constant(b) and len(a.shape or ()) == 4 and b.values.min() >= 0:
        node.inputs[0] = emit("Relu", a)  # which changes no outcome, and keeps the two apart
    return None


def _reduce(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """OpenCV 4.8 and 4.9 reduce wrongly, and up to 4.6 cannot load a ReduceSum. Over axis 1, a pool does the same."""
    x, y = node.inputs[0], node.outputs[0]
    if not _has_fixed_size(x) or not y.shape or y.shape[1:] != [1, *x.shape[2:]]:
        return None
    length = x.shape[1]
    pool = "MaxPool" if node.op == "ReduceMax" else "AveragePool"
    window = {"kernel_shape": [length, 1], "strides": [1, 1], "pads": [0] * 4}
    pooled = emit(pool, emit("Reshape", x, [0, 1, length, -1]), **window)
    if node.op == "ReduceSum":
        pooled = emit("Mul", pooled, float(length))
    return [emit("Reshape", pooled, [0, *y.shape[1:]])]


def _space_to_depth(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """YOLOv2 has it. OpenCV 4.5.5 lacks it, and pnnx puts its channels in another order."""
    (x,) = node.inputs
    block = node.attrs["blocksize"]
    if not _has_fixed_size(x):
        return None
    channels = x.shape[1]
    height = x.shape[2] // block
    width = x.shape[3] // block
    blocks = emit("Reshape", x, [0, channels * height, block, width, block])
    return [emit("Reshape", emit("Transpose", blocks, perm=[0, 2, 4, 1, 3]), [0, -1, height, width])]


def _depth_to_space(emit: Emitter, node: gs.Node) -> list[Tensor] | None:
    """OpenCV 4.5.5 and pnnx lack it."""
    (x,) = node.inputs
    block = node.attrs["blocksize"]
    if not _has_fixed_size(x):
        return None
    height, width = x.shape[2:]
    blocks = emit("Reshape", x, [0, block, block, -1, width])
    return [emit("Reshape", emit("Transpose", blocks, perm=[0, 3, 1, 4, 2]), [0, -1, height * block, width * block])]


def _max_pool(emit: Emitter, node: gs.Node) -> None:
    """Darknet pads more after a map than before it, and pnnx then gives a map of another size."""
    x = node.inputs[0]
    before = [*node.attrs["pads"][:2]]
    after = [*node.attrs["pads"][2:]]
    if before == after or not _has_fixed_size(x):
        return
    strides = np.array(node.attrs.get("strides", (1, 1)))
    room = np.array(x.shape[2:]) - node.attrs["kernel_shape"] + before
    steps = (room + after) // strides
    even_steps = (room + before) / strides
    if np.array_equal(np.floor(even_steps), steps):
        node.attrs["pads"] = before * 2
    elif np.array_equal(np.ceil(even_steps), steps):
        node.attrs.update(pads=before * 2, ceil_mode=1)
    elif any(before) or strides.max() > 1:  # pnnx reads the rest rightly, such as the last pool of YOLOv3-tiny
        node.inputs[0] = emit("Pad", x, [0, 0, *before, 0, 0, *after], np.finfo(np.float32).min, mode="constant")
        node.attrs["pads"] = [0] * 4


def _pad(emit: Emitter, node: gs.Node) -> None:
    """pnnx does not know the default."""
    node.attrs.setdefault("mode", "constant")


def _clip(emit: Emitter, node: gs.Node) -> list[Tensor]:
    """OpenCV up to 4.6 cannot load bounds that are inputs. Other runtimes fuse only a Clip into a convolution."""
    x = node.inputs[0]
    low, high = (bound.values for bound in node.inputs[1:])
    span = high - low
    fraction = emit("HardSigmoid", x, alpha=1 / float(span), beta=-float(low) / float(span))
    scaled = emit("Mul", fraction, np.asarray(span))
    return [emit("Add", scaled, low) if low else scaled]


_RULES: dict[str, Replacement] = {
    "Split": _split,
    "Gather": _gather,
    "Div": _divide,
    "Greater": _greater,
    "ReduceMax": _reduce,
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
    "SpaceToDepth": _space_to_depth,
    "DepthToSpace": _depth_to_space,
    "MaxPool": _max_pool,
    "Pad": _pad,
}

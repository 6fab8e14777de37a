"""From the model's input to the network's float images."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import Dim, Tensor, typed
from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.model.plan import BuildPlan


@dataclass(frozen=True)
class PictureMapping:
    """How input pixels map to those of the fed picture: (point − origin) × scale. Each tensor is [x, y]."""

    size: Tensor
    origin: Tensor
    scale: Tensor


def lower_input(emit: Emitter, network: Network, plan: BuildPlan, batch: Dim) -> tuple[Tensor, PictureMapping | None]:
    channels, *fixed_sides = network.input_shape
    named_sides = ["height", "width"]
    sides = named_sides if network.dynamic_size else fixed_sides
    if plan.input == "float":
        fed = gs.Variable(plan.input_name, np.dtype(np.float32), [batch, channels, *sides])
        emit.graph.inputs.append(fed)
        return fed, None
    fed_sides = named_sides if plan.input == "picture" else sides
    fed = gs.Variable(plan.input_name, np.dtype(np.uint8), [batch, *fed_sides, channels])
    emit.graph.inputs.append(fed)
    # TensorRT allows bytes only at the very edge of a graph, so the cast comes first.
    planes = emit("Transpose", to_float(emit, fed), perm=[0, 3, 1, 2])
    frame = None
    if plan.input == "picture":
        planes, frame = _fit(emit, fed, planes, network.resize, fixed_sides)
    return typed(emit("Mul", planes, 1 / 255), [batch, channels, *sides]), frame


def _fit(
    emit: Emitter, fed: Tensor, planes: Tensor, rule: ResizeRule, canvas: list[int]
) -> tuple[Tensor, PictureMapping]:
    """Sizes here are [height, width]."""
    old = dims(emit, fed, 1, 2)
    if rule.fit == "crop" and rule.crops_first:  # only classifiers do, which have no boxes to map back
        side = emit("Min", old, emit("Gather", old, [1, 0]))
        start = emit("Div", emit("Sub", old, side), 2)
        planes = emit("Slice", planes, start, emit("Add", start, side), [2, 3])
        rule = replace(rule, fit="stretch")
    new = emit.tensor(canvas) if rule.fit == "stretch" else _size_keeping_aspect(emit, old, rule, canvas)
    sizes = emit("Concat", dims(emit, fed, 0, 3), new, axis=0)
    sampling = "align_corners" if rule.aligned_corners else "half_pixel"
    planes = emit("Resize", planes, None, None, sizes, mode="linear", coordinate_transformation_mode=sampling)
    spare = emit("Sub", canvas, new)
    corner = (
        emit("Sub", [side // 2 for side in canvas], emit("Div", new, 2)) if rule.fit == "pad" else emit("Div", spare, 2)
    )
    origin = to_float(emit, corner)
    scale = emit("Div", to_float(emit, old), to_float(emit, new))
    if rule.fit == "crop":
        start = emit("Neg", corner)
        planes = emit("Slice", planes, start, emit("Add", start, canvas), [2, 3])
    elif rule.fit != "stretch":
        pads = emit("Concat", [0, 0], corner, [0, 0], emit("Sub", spare, corner), axis=0)
        planes = emit("Pad", planes, pads, rule.fill * 255)
    if rule.fit == "letterbox" and rule.single_scale:
        scale = emit("Expand", emit("ReduceMax", emit("Div", to_float(emit, old), np.array(canvas, np.float32))), [2])
    elif rule.fit == "letterbox":
        origin = emit("Mul", to_float(emit, spare), 0.5)
    return planes, PictureMapping(*(emit("Gather", pair, [1, 0]) for pair in (to_float(emit, old), origin, scale)))


def _size_keeping_aspect(emit: Emitter, old: Tensor, rule: ResizeRule, canvas: list[int]) -> Tensor:
    # Each side's length if the other side fills the canvas.
    numerator = emit("Mul", old, canvas[::-1])
    denominator = emit("Gather", old, [1, 0])
    if rule.single_scale:
        exact = emit("Div", to_float(emit, numerator), to_float(emit, denominator))
        sides = emit("Cast", emit("Round", exact), to=TensorProto.INT64)
    else:
        sides = emit("Div", numerator, denominator)
    if rule.fit == "crop":
        return emit("Max", sides, canvas)
    fitting = emit("Max", emit("Min", sides, canvas), [1, 1])
    return emit("Min", fitting, old) if rule.fit == "pad" else fitting

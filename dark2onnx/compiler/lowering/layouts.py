"""From a detector's candidates to the outputs of each layout."""

from collections.abc import Mapping

import numpy as np

from dark2onnx.compiler.lowering.inputs import Frame
from dark2onnx.compiler.lowering.nms import lower_nms
from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import Emitter, Tensor, typed
from dark2onnx.ir.network import INPUT, OBJECTNESS, Network
from dark2onnx.model.options import Options


def lower_layout(
    emit: Emitter, network: Network, options: Options, tensors: Mapping[str, Tensor], frame: Frame | None
) -> dict[str, Tensor]:
    """The outputs that hold boxes, by role."""
    result = tensors[network.output]
    batch, _, count = result.shape
    if network.gives_rows or (options.layout == "default" and frame is None):
        output = _restored_rows(emit, result, frame) if frame else emit("Identity", result)
        return {"output0" if options.layout == "default" else "output": typed(output, result.shape)}

    def column(pair: Tensor) -> Tensor:
        return emit("Reshape", pair, [1, 2, 1])

    centres, sizes, scores = emit.several("Split", 3, result, [2, 2, network.classes], axis=1)
    if frame:
        centres = emit("Mul", emit("Sub", centres, column(frame.origin)), column(frame.scale))
        sizes = emit("Mul", sizes, column(frame.scale))
    if options.layout == "default":
        return {"output0": typed(emit("Concat", centres, sizes, scores, axis=1), result.shape)}
    if OBJECTNESS in network.side_outputs:
        likely = emit("Greater", tensors[network.side_outputs[OBJECTNESS]], options.score_threshold)
        scores = emit("Mul", scores, to_float(emit, likely))
    half = emit("Mul", sizes, 0.5)
    corners = emit("Concat", emit("Sub", centres, half), emit("Add", centres, half), axis=1)
    sides = frame.size if frame else to_float(emit, dims(emit, tensors[INPUT], 3, 2))
    extent = emit("Reshape", emit("Concat", sides, sides, axis=0), [1, 4, 1])
    if options.layout == "boxes-confs":
        boxes = emit("Unsqueeze", _by_box(emit, emit("Div", corners, extent)), [2])
        return {
            "boxes": typed(boxes, [batch, count, 1, 4]),
            "confs": typed(_by_box(emit, scores), [batch, count, network.classes]),
        }
    if options.layout == "deepstream":
        best, label = emit("ReduceMax", scores, axes=[1]), to_float(emit, emit("ArgMax", scores, axis=1))
        return {"output": typed(_by_box(emit, emit("Concat", corners, best, label, axis=1)), [batch, count, 6])}
    typed(scores, [batch, network.classes, count], np.float32)
    clips = frame is not None and network.resize.clips_boxes
    rows = lower_nms(emit, corners, scores, extent, network.nms, options, clips)
    return {"output0": typed(_by_box(emit, rows), [batch, options.max_detections, 6])}


def _restored_rows(emit: Emitter, rows: Tensor, frame: Frame) -> Tensor:
    corners, score, label = emit.several("Split", 3, rows, [4, 1, 1], axis=2)
    origin, scale = (emit("Concat", pair, pair, axis=0) for pair in (frame.origin, frame.scale))
    corners = emit("Where", emit("Greater", score, 0.0), emit("Mul", emit("Sub", corners, origin), scale), 0.0)
    return emit("Concat", corners, score, label, axis=2)


def _by_box(emit: Emitter, x: Tensor) -> Tensor:
    return emit("Transpose", x, perm=[0, 2, 1])

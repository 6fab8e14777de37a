"""From a detector's result to the outputs of each layout in model/layouts.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.lowering.inputs import PictureMapping
from dark2onnx.compiler.lowering.nms import lower_nms
from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import Tensor, is_static, typed
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.rules import OBJECTNESS
from dark2onnx.model.factors import score_factors
from dark2onnx.model.layouts import TRUNCATED, LayoutKey
from dark2onnx.model.nms import Nms
from dark2onnx.model.plan import BuildPlan

OutputTensors = dict[str, Tensor]  # by role


@dataclass(frozen=True)
class Tail:
    """What a layout is built from. With a `frame`, its boxes are in the pixels of the fed picture."""

    emit: Emitter
    network: Network
    plan: BuildPlan
    tensors: Mapping[str, Tensor]
    frame: PictureMapping | None

    @property
    def result(self) -> Tensor:
        return self.tensors[self.network.output]

    def split(self, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Centres, sizes and scores."""
        centres, sizes, scores = self.emit.several("Split", 3, candidates, [2, 2, self.network.classes], axis=1)
        return (*self.in_frame(centres, sizes), scores)

    def in_frame(self, centres: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        if self.frame is None:
            return centres, sizes
        emit = self.emit
        origin, scale = (emit("Reshape", pair, [1, 2, 1]) for pair in (self.frame.origin, self.frame.scale))
        return emit("Mul", emit("Sub", centres, origin), scale), emit("Mul", sizes, scale)

    def corners_and_scores(self) -> tuple[Tensor, Tensor]:
        emit = self.emit
        (batch, _, count) = self.result.shape
        centres, sizes, scores = self.split(self.result)
        if OBJECTNESS in self.network.side_outputs:
            objectness = self.tensors[self.network.side_outputs[OBJECTNESS]]
            scores = emit("Mul", scores, to_float(emit, emit("Greater", objectness, self.plan.score_threshold)))
        half = emit("Mul", sizes, 0.5)
        corners = emit("Concat", emit("Sub", centres, half), emit("Add", centres, half), axis=1)
        return corners, typed(scores, [batch, self.network.classes, count])

    def extent(self) -> Tensor:
        """The frame's w, h, w, h, as [1, 4, 1]."""
        emit = self.emit
        sides = self.frame.size if self.frame else to_float(emit, dims(emit, self.tensors[INPUT], 3, 2))
        return emit("Reshape", emit("Concat", sides, sides, axis=0), [1, 4, 1])

    def by_box(self, x: Tensor) -> Tensor:
        return self.emit("Transpose", x, perm=[0, 2, 1])


def _default(tail: Tail) -> OutputTensors:
    emit = tail.emit
    output = emit("Concat", *tail.split(tail.result), axis=1) if tail.frame else emit("Identity", tail.result)
    return {"output0": typed(output, tail.result.shape)}


def _nms(tail: Tail) -> OutputTensors:
    emit = tail.emit
    batch = tail.result.shape[0]
    nms = Nms.of(tail.network, tail.plan)
    (corners, scores) = tail.corners_and_scores()
    extent = tail.extent()
    rows, truncated = lower_nms(emit, corners, scores, extent, nms)
    if tail.frame and tail.network.resize.clips_boxes:
        corners, rest = emit.several("Split", 2, rows, [4, 2], axis=1)
        rows = emit("Concat", emit("Min", emit("Relu", corners), extent), rest, axis=1)
    return {"output0": typed(tail.by_box(rows), [batch, nms.rows, 6]), TRUNCATED: typed(truncated, [batch, 1])}


def _deepstream(tail: Tail) -> OutputTensors:
    emit = tail.emit
    (batch, _, count) = tail.result.shape
    corners, scores = tail.corners_and_scores()
    best = emit("ReduceMax", scores, axes=[1])
    label = to_float(emit, emit("ArgMax", scores, axis=1))
    return {"output": typed(tail.by_box(emit("Concat", corners, best, label, axis=1)), [batch, count, 6])}


def _boxes_confs(tail: Tail) -> OutputTensors:
    emit = tail.emit
    (batch, _, count) = tail.result.shape
    corners, scores = tail.corners_and_scores()
    boxes = emit("Unsqueeze", tail.by_box(emit("Div", corners, tail.extent())), [2])
    return {
        "boxes": typed(boxes, [batch, count, 1, 4]),
        "confs": typed(tail.by_box(scores), [batch, count, tail.network.classes]),
    }


def _opencv(tail: Tail) -> OutputTensors:
    emit = tail.emit
    network = tail.network
    extent = tail.extent()
    entries = 5 + network.classes
    outputs = {}
    for index, (head, value) in enumerate(zip(network.heads, network.candidates_by_head(), strict=True)):
        batch, _, count = tail.tensors[value].shape
        centres, sizes, scores = tail.split(tail.tensors[value])
        boxes = emit("Div", emit("Concat", centres, sizes, axis=1), extent)
        columns = emit("Concat", boxes, tail.tensors[str(head.objectness)], scores, axis=1)
        by_cell = emit("Transpose", emit("Reshape", columns, [0, entries, len(head.anchors), -1]), perm=[0, 3, 2, 1])
        if batch == 1:
            outputs[f"yolo_{index}"] = typed(emit("Reshape", by_cell, [-1, entries]), [count, entries])
        else:
            outputs[f"yolo_{index}"] = typed(emit("Reshape", by_cell, [0, -1, entries]), [batch, count, entries])
    return outputs


def _yolov5(tail: Tail) -> OutputTensors:
    emit = tail.emit
    entries = 5 + tail.network.classes
    heads = []
    for factors in score_factors(tail.network):
        boxes = tail.tensors[factors.boxes]
        objectness = tail.tensors[factors.objectness]
        if factors.probabilities:
            probabilities = tail.tensors[factors.probabilities]
        else:
            probabilities = emit("Add", emit("Mul", objectness, 0.0), 1.0)
        heads.append(
            typed(emit("Concat", boxes, objectness, probabilities, axis=1), [boxes.shape[0], entries, boxes.shape[2]])
        )
    counts = [head.shape[2] for head in heads]
    batch = heads[0].shape[0]
    count = sum(counts) if is_static(counts) else None
    columns = typed(emit("Concat", *heads, axis=2), [batch, entries, count]) if heads[1:] else heads[0]
    if tail.frame:
        centres, sizes, scores = emit.several("Split", 3, columns, [2, 2, entries - 4], axis=1)
        columns = emit("Concat", *tail.in_frame(centres, sizes), scores, axis=1)
    return {"output0": typed(tail.by_box(columns), [batch, count, entries])}


def _detections(tail: Tail) -> Tensor:
    emit = tail.emit
    frame = tail.frame
    if frame is None:
        return typed(emit("Identity", tail.result), tail.result.shape)
    corners, score, label = emit.several("Split", 3, tail.result, [4, 1, 1], axis=2)
    origin, scale = (emit("Concat", pair, pair, axis=0) for pair in (frame.origin, frame.scale))
    corners = emit("Where", emit("Greater", score, 0.0), emit("Mul", emit("Sub", corners, origin), scale), 0.0)
    return typed(emit("Concat", corners, score, label, axis=2), tail.result.shape)


BUILDERS: dict[LayoutKey, Callable[[Tail], OutputTensors]] = {
    ("candidates", "default"): _default,
    ("candidates", "nms"): _nms,
    ("candidates", "deepstream"): _deepstream,
    ("candidates", "boxes-confs"): _boxes_confs,
    ("candidates", "opencv"): _opencv,
    ("candidates", "yolov5"): _yolov5,
    ("detections", "default"): lambda tail: {"output0": _detections(tail)},
    ("detections", "deepstream"): lambda tail: {"output": _detections(tail)},
}

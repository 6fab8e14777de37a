"""Greedy per-class NMS in standard operators.

ONNX's NonMaxSuppression knows only plain IoU, rules out CUDA graphs and stops TensorRT for RTX from building. So the
best (box, class) pairs are sorted, a matrix says which pair would suppress which, and "kept = not suppressed by
anything kept" is iterated. Its fixed point is the greedy result, reached in as many rounds as the longest chain of
suppressions has links.

For the CPU the matrix covers only the pairs above the threshold, and a Loop stops at the fixed point. For GPUs every
shape is fixed and the rounds are unrolled.
"""

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from dark2onnx.compiler.lowering.shapes import dims, to_float
from dark2onnx.compiler.surgery import OPSET, Emitter, Tensor, typed
from dark2onnx.ir.network import NmsRule
from dark2onnx.model.options import Options

_TINY = 1e-30


def lower_nms(
    emit: Emitter, corners: Tensor, scores: Tensor, extent: Tensor, rule: NmsRule, options: Options, clips: bool
) -> Tensor:
    """From corners [B, 4, N] and scores [B, C, N] to [B, 6, max_detections]. `extent` is the frame's w, h, w, h."""
    boxes, best, label, count = _best_pairs(emit, corners, scores, rule, options)
    valid = to_float(emit, emit("Greater", best, options.score_threshold))
    threats = _threats(emit, emit("Div", boxes, extent), label, count, rule, options.iou_threshold)
    kept = _unrolled(emit, valid, threats, options.nms_rounds) if options.for_gpu else _looped(emit, valid, threats)
    if clips:
        boxes = emit("Min", emit("Relu", boxes), extent)
    rows = emit("Where", emit("Greater", kept, 0.0), emit("Concat", boxes, best, label, axis=1), 0.0)
    rows = emit("Pad", rows, [0, 0, 0, 0, 0, options.max_detections])
    final_scores = emit("Slice", rows, [4], [5], [1])
    return _pick(emit, rows, emit.several("TopK", 2, final_scores, [options.max_detections], axis=2)[1], 6)


def _pick(emit: Emitter, x: Tensor, columns: Tensor, rows: int) -> Tensor:
    """Of x [B, rows, N], the columns [B, 1, K]."""
    return emit("GatherElements", x, emit("Expand", columns, [1, rows, 1]), axis=2)


def _top(emit: Emitter, scores: Tensor, available: Tensor, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    """The best of scores [B, 1, N], their positions, and how many they are."""
    count = emit("Min", available, [options.max_candidates])
    if not options.for_gpu:
        passing = emit("Cast", emit("Greater", scores, options.score_threshold), to=TensorProto.INT32)
        most = emit("ReduceMax", emit("ReduceSum", passing, [2], keepdims=0), axes=[0], keepdims=0)
        count = emit("Min", emit("Max", emit("Cast", most, to=TensorProto.INT64), [1]), count)
    best, positions = emit.several("TopK", 2, scores, count, axis=2)
    return best, positions, count


def _best_pairs(
    emit: Emitter, corners: Tensor, scores: Tensor, rule: NmsRule, options: Options
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Boxes [B, 4, K], scores and classes [B, 1, K], and K. The K best pairs lie among the K best boxes."""
    classes = scores.shape[1]
    best, chosen, count = _top(emit, emit("ReduceMax", scores, axes=[1]), dims(emit, scores, 2), options)
    boxes, scores = _pick(emit, corners, chosen, 4), _pick(emit, scores, chosen, classes)
    if rule.best_class_only or classes == 1:
        return boxes, best, to_float(emit, emit("ArgMax", scores, axis=1)), count
    pairs = emit("Reshape", emit("Transpose", scores, perm=[0, 2, 1]), [0, 1, -1])
    best, chosen, count = _top(emit, pairs, emit("Mul", count, classes), options)
    box = emit("Div", chosen, classes)
    return _pick(emit, boxes, box, 4), best, to_float(emit, emit("Sub", chosen, emit("Mul", box, classes))), count


def _threats(emit: Emitter, boxes: Tensor, label: Tensor, count: Tensor, rule: NmsRule, threshold: float) -> Tensor:
    """[B, K, K], with 1 where the pair of the row, if kept, suppresses the pair of the column."""

    def across(op: str, row: Tensor) -> Tensor:
        return emit(op, emit("Transpose", row, perm=[0, 2, 1]), row)

    def squared_length(x: Tensor, y: Tensor) -> Tensor:
        return emit("Add", emit("Mul", x, x), emit("Mul", y, y))

    left, top, right, bottom = emit.several("Split", 4, boxes, [1, 1, 1, 1], axis=1)
    spans = ((left, right), (top, bottom))
    shared = emit("Mul", *(emit("Relu", emit("Sub", across("Min", high), across("Max", low))) for low, high in spans))
    area = emit("Mul", *(emit("Sub", high, low) for low, high in spans))
    overlap = emit("Div", shared, emit("Max", emit("Sub", across("Add", area), shared), _TINY))
    if rule.distance_power is not None:
        distance = squared_length(*(across("Sub", emit("Mul", emit("Add", *span), 0.5)) for span in spans))
        diagonal = squared_length(*(emit("Sub", across("Max", high), across("Min", low)) for low, high in spans))
        ratio = emit("Div", distance, emit("Max", diagonal, _TINY))
        overlap = emit("Sub", overlap, emit("Pow", ratio, rule.distance_power))
    rank = emit("Reshape", emit("Range", 0.0, to_float(emit, emit("Squeeze", count)), 1.0), [1, 1, -1])
    rivals = emit("And", across("Equal", label), across("Less", rank))
    return to_float(emit, emit("And", rivals, emit("Greater", overlap, threshold)))


def _round(emit: Emitter, kept: Tensor, valid: Tensor, threats: Tensor) -> Tensor:
    return emit("Relu", emit("Sub", valid, emit("MatMul", kept, threats)))


def _unrolled(emit: Emitter, valid: Tensor, threats: Tensor, rounds: int) -> Tensor:
    """After an even number of rounds, what is still undecided counts as kept, so no true detection is lost."""
    kept = valid
    for _ in range(rounds + rounds % 2):
        kept = _round(emit, kept, valid, threats)
    return kept


def _looped(emit: Emitter, valid: Tensor, threats: Tensor) -> Tensor:
    inner = Emitter(gs.Graph(name="suppress", opset=OPSET), "suppress")
    step, going = (
        typed(gs.Variable(f"suppress/{name}"), [], dtype) for name, dtype in (("i", "int64"), ("on", "bool"))
    )
    before = typed(gs.Variable("suppress/kept"), [None, 1, None])
    after = typed(_round(inner, before, valid, threats), [None, 1, None])
    changed = inner("Greater", inner("ReduceMax", inner("Abs", inner("Sub", after, before)), keepdims=0), 0.0)
    inner.graph.inputs, inner.graph.outputs = [step, going, before], [typed(changed, [], np.bool_), after]
    # The Relu is only a copy. OpenCV 5 stops after one round if the body also reads the tensor that starts the loop.
    return emit("Loop", None, np.array(True), emit("Relu", valid), body=inner.graph)

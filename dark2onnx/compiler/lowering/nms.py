"""Greedy per-class NMS in standard operators.

ONNX's NonMaxSuppression knows only plain IoU, rules out CUDA graphs and stops TensorRT for RTX from building. Here the
(box, class) pairs above the threshold are sorted, and then each is decided: kept or suppressed. A pair depends only on
better ones, so whatever room runs out, the pairs before the first undecided one are exactly the start of the whole
result. Only those are given, and a second output says why there may be more.
"""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from dark2onnx.compiler.emitter import OPSET, Emitter
from dark2onnx.compiler.lowering.overlap import describe_pairs, suppression_matrix
from dark2onnx.compiler.lowering.shapes import dims, pick_columns, to_float
from dark2onnx.compiler.surgery import Tensor, typed
from dark2onnx.model.layouts import PAST_CANDIDATES, PAST_ROUNDS, PAST_ROWS
from dark2onnx.model.nms import Nms

_BLOCK = 32  # pairs that the loop compares with all the others at a time


@dataclass(frozen=True)
class _ScoredPairs:
    """The best K (box, class) pairs of each picture, best first."""

    corners: Tensor  # [B, 4, K]
    score: Tensor  # [B, 1, K]
    label: Tensor  # [B, 1, K]
    count: Tensor  # K
    passing: Tensor  # [B, 1, 1]: above K if more pairs than these pass the threshold


def lower_nms(emit: Emitter, corners: Tensor, scores: Tensor, extent: Tensor, nms: Nms) -> tuple[Tensor, Tensor]:
    """From corners [B, 4, N] and scores [B, C, N] to detections [B, 6, rows] and the cause of any cut, [B, 1].

    `extent` is the frame's w, h, w, h.
    """
    pairs = _best_pairs(emit, corners, scores, nms)
    # From K for the best pair down to 1.
    priority = emit("Reshape", emit("Range", to_float(emit, emit("Squeeze", pairs.count)), 0.0, -1.0), [1, 1, -1])
    valid = to_float(emit, emit("Greater", pairs.score, nms.score_threshold))
    table = describe_pairs(emit, emit("Div", pairs.corners, extent), pairs.label, emit("Mul", valid, priority))
    if nms.rounds:
        kept, undecided = _decide_in_rounds(emit, table, valid, nms, nms.rounds)
    else:
        kept, undecided = _decide_in_loop(emit, table, valid, priority, emit("Min", pairs.count, [_BLOCK]), nms)
    kept, is_open = _decided_start(emit, kept, undecided, priority)

    columns = emit("Mul", emit("Concat", pairs.score, pairs.label, axis=1), kept)
    # Not a product, because a box that is left out may be infinite.
    boxes = emit("Where", emit("Greater", kept, 0.0), pairs.corners, 0.0)
    padded = emit("Pad", emit("Concat", boxes, columns, axis=1), [0, 0, 0, 0, 0, nms.rows])
    order = emit.several("TopK", 2, emit("Slice", padded, [4], [5], [1]), [nms.rows], axis=2)[1]
    return pick_columns(emit, padded, order, 6), _truncation(emit, kept, is_open, pairs.passing, nms)


def _truncation(emit: Emitter, kept: Tensor, is_open: Tensor, passing: Tensor, nms: Nms) -> Tensor:
    overflows = to_float(emit, emit("Greater", passing, float(nms.candidates)))
    cause = emit("Max", emit("Mul", is_open, float(PAST_ROUNDS)), emit("Mul", overflows, float(PAST_CANDIDATES)))
    # Where the rows are full, no other option would show one more detection.
    wanted = emit("Add", emit("ReduceSum", kept, [2]), emit("Min", cause, 1.0))
    cause = emit("Where", emit("Greater", wanted, float(nms.rows)), float(PAST_ROWS), cause)
    return emit("Reshape", cause, [-1, 1])


def _top(emit: Emitter, scores: Tensor, available: Tensor, nms: Nms) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The best of scores [B, 1, N], their positions, how many they are, and how many of all N pass the threshold."""
    passing = emit("ReduceSum", to_float(emit, emit("Greater", scores, nms.score_threshold)), [2])
    count = emit("Min", available, [nms.candidates])
    if not nms.rounds:
        most = emit("Reshape", emit("Max", emit("ReduceMax", passing), 1.0), [1])
        count = emit("Min", emit("Cast", most, to=TensorProto.INT64), count)
    best, positions = emit.several("TopK", 2, scores, count, axis=2)
    return best, positions, count, passing


def _best_pairs(emit: Emitter, corners: Tensor, scores: Tensor, nms: Nms) -> _ScoredPairs:
    """The K best pairs lie among the K best boxes. Among equal scores, the pair of the better box comes first."""
    classes = scores.shape[1]
    # Before a Loop, a pass may leave out boxes that cannot pass.
    boxes = dims(emit, scores, 2) if nms.rounds else emit("Gather", emit("Shape", scores), [2])
    best, chosen, count, boxes_passing = _top(emit, emit("ReduceMax", scores, axes=[1]), boxes, nms)
    corners = pick_columns(emit, corners, chosen, 4)
    scores = pick_columns(emit, scores, chosen, classes)
    if nms.rule.best_class_only or classes == 1:
        return _ScoredPairs(corners, best, to_float(emit, emit("ArgMax", scores, axis=1)), count, boxes_passing)
    flat = emit("Reshape", emit("Transpose", scores, perm=[0, 2, 1]), [0, 1, -1])
    best, chosen, count, passing = _top(emit, flat, emit("Mul", count, classes), nms)
    box = emit("Div", chosen, classes)
    label = to_float(emit, emit("Sub", chosen, emit("Mul", box, classes)))
    return _ScoredPairs(pick_columns(emit, corners, box, 4), best, label, count, emit("Max", passing, boxes_passing))


def _is_zero(emit: Emitter, counts: Tensor) -> Tensor:
    """1 for 0, and 0 for any larger whole number."""
    return emit("HardSigmoid", counts, alpha=-1.0, beta=1.0)


def _decided_start(emit: Emitter, kept: Tensor, undecided: Tensor, priority: Tensor) -> tuple[Tensor, Tensor]:
    """The kept pairs that come before the first undecided one, and 1 for each picture that has such a one."""
    first_open = emit("ReduceMax", emit("Mul", undecided, priority), axes=[2])
    return emit("Mul", kept, to_float(emit, emit("Greater", priority, first_open))), emit("Min", first_open, 1.0)


def _decide_in_rounds(emit: Emitter, table: Tensor, valid: Tensor, nms: Nms, rounds: int) -> tuple[Tensor, Tensor]:
    """Iterates "kept = not suppressed by anything kept". The pairs on which the last two rounds agree are decided."""
    suppresses = suppression_matrix(emit, table, table, nms.rule, nms.iou_threshold)
    before = kept = valid
    for _ in range(rounds):
        before = kept
        kept = _is_zero(emit, emit("MatMul", kept, suppresses))
    return emit("Mul", kept, valid), emit("Mul", emit("Abs", emit("Sub", kept, before)), valid)


def _decide_in_loop(
    emit: Emitter, table: Tensor, valid: Tensor, priority: Tensor, block: Tensor, nms: Nms
) -> tuple[Tensor, Tensor]:
    """Each turn takes the best undecided pairs, and keeps those that no other of them would suppress.

    Memory grows with K and not with its square. The loop ends when all are decided, or the rows are more than full.
    """
    inner = Emitter(gs.Graph(name="suppress", opset=OPSET), "suppress")
    turn = typed(gs.Variable("suppress/turn"), [], np.int64)
    going = typed(gs.Variable("suppress/going"), [], np.bool_)
    kept, undecided = (typed(gs.Variable(f"suppress/{name}"), [None, 1, None]) for name in ("kept", "undecided"))

    waiting = inner("Mul", undecided, priority)
    best, chosen = inner.several("TopK", 2, waiting, block, axis=2)
    in_block = inner("Sub", undecided, to_float(inner, inner("Less", waiting, inner("ReduceMin", best, axes=[2]))))
    suppresses = suppression_matrix(
        inner, pick_columns(inner, table, chosen, table.shape[1]), table, nms.rule, nms.iou_threshold
    )
    threats = inner("MatMul", inner("Min", best, 1.0), suppresses)
    newly_kept = inner("Relu", inner("Sub", in_block, threats))
    suppressed = inner("MatMul", pick_columns(inner, newly_kept, chosen, 1), suppresses)
    now_kept = inner("Add", kept, newly_kept)
    now_undecided = inner("Relu", inner("Sub", undecided, inner("Add", newly_kept, suppressed)))

    start, is_open = _decided_start(inner, now_kept, now_undecided, priority)
    has_room = to_float(inner, inner("Less", inner("ReduceSum", start, [2]), nms.rows + 0.5))
    goes_on = inner("Greater", inner("ReduceMax", inner("Mul", is_open, has_room), keepdims=0), 0.0)
    inner.graph.inputs = [turn, going, kept, undecided]
    inner.graph.outputs = [
        typed(goes_on, [], np.bool_),
        *(typed(x, [None, 1, None]) for x in (now_kept, now_undecided)),
    ]
    results = emit.several("Loop", 2, None, np.array(True), emit("Mul", valid, 0.0), valid, body=inner.graph)
    return results[0], results[1]

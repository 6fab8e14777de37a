"""Non-maximum suppression. Boxes are rows of x1, y1, x2, y2."""

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import NmsRule
from dark2onnx.vision.boxes import overlap_of

_BLOCK = 128  # boxes that are compared with one another at a time
_FIRST_TRY = 4096  # boxes, where only the best few detections are wanted
_LOWEST_SOFT_SCORE = 0.001


def suppress(
    boxes: Array,
    scores: Array,
    labels: Array,
    frame: Size,
    rule: NmsRule,
    iou_threshold: float,
    most: int | None = None,
) -> Array:
    """Greedy NMS within each class: the indices of the boxes that stay, best first, and at most `most` of them.

    Overlap is measured in fractions of `frame`, as Darknet does: its distance penalty depends on that.
    """
    ranked = np.argsort(-scores, kind="stable")
    # No box depends on a worse one, so the best few detections follow from the best boxes alone.
    count = len(ranked) if most is None else max(_FIRST_TRY, most)
    while True:
        best = ranked[:count]
        with np.errstate(invalid="ignore", over="ignore"):  # a box may be infinite
            kept = best[_survivors(boxes[best], labels[best], frame, rule, iou_threshold)]
        if most is None or len(kept) >= most or count >= len(ranked):
            return np.asarray(kept[:most])
        count *= 4


def _survivors(boxes: Array, labels: Array, frame: Size, rule: NmsRule, iou_threshold: float) -> Array:
    """Which of the boxes, sorted best first, no surviving better box of their class overlaps."""
    if len(boxes) < 2:
        return np.ones(len(boxes), bool)
    by_class = np.argsort(labels, kind="stable")
    corners, labels = np.ascontiguousarray(boxes[by_class].T), labels[by_class]
    relative = corners / np.array(frame * 2)[:, None]

    def overlapping(better: Array, worse: Array) -> tuple[Array, Array]:
        # Few pairs touch, and finding those takes only comparisons.
        first, second = corners.take(better, axis=1)[:, :, None], corners.take(worse, axis=1)
        touch = (first[0] < second[2]) & (first[2] > second[0]) & (first[1] < second[3]) & (first[3] > second[1])
        rows, columns = np.divmod(np.flatnonzero(touch), len(worse))
        better, worse = better[rows], worse[columns]
        rivals = (better < worse) & (labels[better] == labels[worse])
        better, worse = better[rivals], worse[rivals]
        overlap = overlap_of(relative.take(better, axis=1), relative.take(worse, axis=1), rule.distance_power)
        too_close = overlap > iou_threshold
        return better[too_close], worse[too_close]

    alive, start = np.ones(len(labels), bool), 0
    while len(block := start + np.flatnonzero(alive[start:])[:_BLOCK]) > 1:
        settle(alive, *overlapping(block, block))
        start, end_of_class = block[-1] + 1, np.searchsorted(labels, labels[block[-1]], "right")
        if start < end_of_class:
            winners = block[alive[block] & (labels[block] == labels[start])]
            _, beaten = overlapping(winners, start + np.flatnonzero(alive[start:end_of_class]))
            alive[beaten] = False
    survives = np.empty_like(alive)
    survives[by_class] = alive
    return survives


def settle(alive: Array, better: Array, worse: Array) -> None:
    """Clear `alive` for the worse box of each pair whose better box stays. Each round settles one link of a chain."""
    active = np.ones(len(better), bool)
    while True:
        alive[worse] = True
        alive[worse[active]] = False
        before, active = active, alive[better]
        if np.array_equal(before, active):
            return


def soft_suppress(
    boxes: Array, scores: Array, labels: Array, sigma: float, score_threshold: float, most: int | None = None
) -> tuple[Array, Array]:
    """Gaussian soft-NMS within each class: the indices and new scores of the boxes above the threshold, best first."""
    corners = boxes.T + np.array([[0], [0], [1], [1]], np.float32)  # its authors count both end pixels of a side
    scores, kept, kept_scores = scores.copy(), list[int](), []
    while len(kept) != most and scores.max(initial=0) > np.float32(score_threshold):
        best = int(scores.argmax())
        kept.append(best)
        kept_scores.append(scores[best])
        scores[best] = 0
        rivals = np.flatnonzero(labels == labels[best])
        overlap = overlap_of(corners[:, [best]], corners[:, rivals], None)
        lowered = scores[rivals] * np.exp(-np.square(overlap) / sigma)
        scores[rivals] = np.where((overlap > 0) & (lowered < _LOWEST_SOFT_SCORE), 0, lowered)
    return np.array(kept, int), np.array(kept_scores, np.float32)

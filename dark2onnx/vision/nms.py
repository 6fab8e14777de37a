"""Non-maximum suppression. Boxes are rows of x1, y1, x2, y2."""

from collections import defaultdict
from math import hypot

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import NmsRule
from dark2onnx.vision.boxes import overlap_of

_FEW = 100  # boxes, up to which plain Python is quicker than NumPy
_BLOCK = 128  # boxes that are compared with the others at a time
_MOST_IN_TABLE = 8192  # boxes, whose table of overlaps takes 64 MB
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

    A box that has several classes is listed once for each, in a row. Overlap is measured in fractions of `frame`, as
    Darknet does: its distance penalty depends on that.
    """
    ranked = (-scores).argsort(kind="stable")
    if len(ranked) <= _FEW and (rule.distance_power or 0) >= 0:
        return _one_by_one(boxes, ranked, labels, frame, rule, iou_threshold)[:most]
    # No box depends on a worse one, so the best few detections follow from the best boxes alone.
    count = len(ranked) if most is None else max(_FIRST_TRY, most)
    with np.errstate(invalid="ignore", over="ignore"):  # a box may be infinite
        overlaps = _Overlaps(boxes, frame, rule, iou_threshold)
        while len(kept := _survivors(overlaps, ranked[:count], labels)) < (most or 0) and count < len(ranked):
            count *= 4
    return kept[:most]


def _one_by_one(boxes: Array, ranked: Array, labels: Array, frame: Size, rule: NmsRule, threshold: float) -> Array:
    """For the few boxes of a usual picture, for which NumPy would give up Python's lock and wait for it 45 times.

    So this has `overlap_of` for a single pair, without `min` and `max`, which would double its time.
    """
    relative = (boxes / (frame * 2)).tolist()
    label_of = labels.tolist()
    power = rule.distance_power
    winners: dict[int, list[list[float]]] = defaultdict(list)  # by class
    kept = []
    for index in ranked.tolist():
        x1, y1, x2, y2 = box = relative[index]
        rivals = winners[label_of[index]]
        for u1, v1, u2, v2 in rivals:
            width = (x2 if x2 < u2 else u2) - (x1 if x1 > u1 else u1)
            if width <= 0 or (height := (y2 if y2 < v2 else v2) - (y1 if y1 > v1 else v1)) <= 0:
                continue
            shared = width * height
            overlap = shared / ((x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - shared)
            if power is not None and overlap > threshold:
                distance = hypot(x1 + x2 - u1 - u2, y1 + y2 - v1 - v2) / 2
                diagonal = hypot(x2 - x1 + u2 - u1 - width, y2 - y1 + v2 - v1 - height)
                overlap -= (distance / diagonal) ** (2 * power)
            if overlap > threshold:
                break
        else:
            rivals.append(box)
            kept.append(index)
    return np.array(kept, np.intp)


class _Overlaps:
    """Tells which boxes are too close to one another."""

    def __init__(self, boxes: Array, frame: Size, rule: NmsRule, iou_threshold: float) -> None:
        self.corners = np.ascontiguousarray(boxes.T)
        self._relative = self.corners / np.array(frame * 2)[:, None]
        self._power = rule.distance_power
        self._threshold = iou_threshold

    def touching(self, some: Array, others: Array) -> tuple[Array, Array]:
        """Places in `some` and in `others`. Few pairs touch, and finding those takes only comparisons."""
        first = self.corners.take(some, axis=1)[:, :, None]
        second = self.corners.take(others, axis=1)
        touch = (first[0] < second[2]) & (first[2] > second[0]) & (first[1] < second[3]) & (first[3] > second[1])
        return np.divmod(np.flatnonzero(touch), len(others))

    def are_close(self, first: Array, second: Array) -> Array:
        """For each pair."""
        pairs = (self._relative.take(first, axis=1), self._relative.take(second, axis=1))
        return overlap_of(*pairs, self._power) > self._threshold


def _survivors(overlaps: _Overlaps, ranked: Array, labels: Array) -> Array:
    """Those of the ranked boxes that no surviving better box of their class overlaps."""
    is_new = np.append(True, (overlaps.corners[:, 1:] != overlaps.corners[:, :-1]).any(axis=0))
    (distinct,) = is_new.nonzero()
    # A table compares all boxes, also dead ones. That pays if they have several classes: the more boxes, the more.
    classes_per_box = len(ranked) / len(distinct)
    if len(distinct) > _MOST_IN_TABLE or classes_per_box < max(2, len(distinct) / _BLOCK):
        return _by_class(overlaps, ranked, labels)
    return _by_table(ranked, (np.cumsum(is_new) - 1)[ranked], labels, _table(overlaps, distinct))


def _table(overlaps: _Overlaps, boxes: Array) -> list[int]:
    """For each box, a bit for each box that is too close to it. Each overlap is computed once."""
    close = np.zeros((len(boxes), len(boxes)), bool)
    for start in range(0, len(boxes), _BLOCK):
        rows, columns = overlaps.touching(boxes[start : start + _BLOCK], boxes[start:])
        once = rows <= columns
        rows, columns = start + rows[once], start + columns[once]
        chosen = overlaps.are_close(boxes[rows], boxes[columns])
        close[rows[chosen], columns[chosen]] = close[columns[chosen], rows[chosen]] = True
    return [int.from_bytes(row, "little") for row in np.packbits(close, axis=1, bitorder="little")]


def _by_table(ranked: Array, rows: Array, labels: Array, table: list[int]) -> Array:
    """`rows` has each ranked box's row in the table, which all classes share."""
    suppressed = defaultdict[int, int](int)  # by class, a bit for each row
    kept = []
    for index, row, label in zip(ranked.tolist(), rows.tolist(), labels[ranked].tolist(), strict=True):
        if not suppressed[label] >> row & 1:
            suppressed[label] |= table[row]
            kept.append(index)
    return np.array(kept)


def _by_class(overlaps: _Overlaps, ranked: Array, labels: Array) -> Array:
    """A block of a class's best boxes is settled, and its winners then thin out the rest of that class."""
    by_class = np.argsort(labels[ranked], kind="stable")
    boxes = ranked[by_class]
    labels = labels[boxes]

    def too_close(better: Array, worse: Array) -> tuple[Array, Array]:
        rows, columns = overlaps.touching(boxes[better], boxes[worse])
        better, worse = better[rows], worse[columns]
        rivals = (better < worse) & (labels[better] == labels[worse])
        better, worse = better[rivals], worse[rivals]
        chosen = overlaps.are_close(boxes[better], boxes[worse])
        return better[chosen], worse[chosen]

    alive = np.ones(len(labels), bool)
    start = 0
    while len(block := start + np.flatnonzero(alive[start:])[:_BLOCK]) > 1:
        settle(alive, *too_close(block, block))
        start = block[-1] + 1
        end_of_class = np.searchsorted(labels, labels[block[-1]], "right")
        if start < end_of_class:
            winners = block[alive[block] & (labels[block] == labels[start])]
            _, beaten = too_close(winners, start + np.flatnonzero(alive[start:end_of_class]))
            alive[beaten] = False
    return np.asarray(ranked[np.sort(by_class[alive])])


def settle(alive: Array, better: Array, worse: Array) -> None:
    """Clear `alive` for the worse box of each pair whose better box stays. Each round settles one link of a chain."""
    active = np.ones(len(better), bool)
    while True:
        alive[worse] = True
        alive[worse[active]] = False
        before = active
        active = alive[better]
        if np.array_equal(before, active):
            return


def soft_suppress(
    boxes: Array, scores: Array, labels: Array, sigma: float, score_threshold: float, most: int | None = None
) -> tuple[Array, Array]:
    """Gaussian soft-NMS within each class: the indices and new scores of the boxes above the threshold, best first."""
    corners = boxes.T + np.array([[0], [0], [1], [1]], np.float32)  # its authors count both end pixels of a side
    scores = scores.copy()
    kept: list[int] = []
    kept_scores = []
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

"""What a file's faults cost on the user's pictures."""

from collections.abc import Mapping, Sequence

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.foreign.layouts import ScoredBoxes
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.rules import NmsRule
from dark2onnx.model.options import IOU_THRESHOLD, SCORE_THRESHOLD
from dark2onnx.verification.audit.outputs import BoxMatch, Match, decoded_heads
from dark2onnx.vision import boxes
from dark2onnx.vision.nms import suppress

_SAME_OBJECT_IOU = 0.5  # as in mAP@0.5
_SAME_BOX_IOU = 0.9
_SAME_SCORE = 0.05
_MOST_SCORES = 5000  # of a picture, into NMS. Only untrained weights give more


class Cost:
    """Counts how the file's detections, or its best classes, differ from the source's."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._pictures = 0
        self._total = 0
        self._lost = 0
        self._altered = 0
        self._added = 0

    def add(self, match: Match, own: Mapping[str, Array]) -> None:
        network = self._network
        if network.task == "classify" and not isinstance(match, BoxMatch):
            self._pictures += 1
            self._altered += int(match.values[network.output].argmax() != own[network.output].argmax())
        elif network.output_kind == "candidates":
            self._pictures += 1
            size = own[INPUT].shape[:1:-1]
            want = [head.candidates for head in decoded_heads(network, own)]
            if isinstance(match, BoxMatch):
                got = match.heads or [match.candidates]
            else:
                got = [head.candidates for head in decoded_heads(network, {INPUT: own[INPUT], **match.values})]
            # A file that keeps one class a box is no worse for that.
            rule = NmsRule(network.nms.distance_power, network.nms.best_class_only or got[0].labels is not None)
            self._count(_detections(got, size, rule), _detections(want, size, rule))

    def _count(self, got: Array, want: Array) -> None:
        overlaps = boxes.iou(want[:, :4], got[:, :4]) * (want[:, 5:] == got[:, 5])
        matched = 0
        for row, detection in zip(overlaps, want, strict=True):
            if row.max(initial=0) > _SAME_OBJECT_IOU:
                best = row.argmax()
                self._altered += int(row[best] < _SAME_BOX_IOU or abs(got[best, 4] - detection[4]) > _SAME_SCORE)
                overlaps[:, best] = 0
                matched += 1
        self._total += len(want)
        self._lost += len(want) - matched
        self._added += len(got) - matched

    def describe(self) -> str | None:
        pictures = f"{self._pictures} picture{'s' if self._pictures != 1 else ''}"
        if not self._pictures:
            return None
        if self._network.task == "classify":
            return f"the best class changes in {self._altered} of {pictures}"
        return (
            f"{self._lost + self._altered} of the source's {self._total} detections in {pictures} change: "
            f"{self._lost} lost, {self._altered} moved or rescored, and {self._added} added"
        )


def _detections(heads: Sequence[ScoredBoxes], size: Size, rule: NmsRule) -> Array:
    """Rows of corners, score and class, best first."""
    parts = []
    for head in heads:
        passes = head.scores > SCORE_THRESHOLD
        if rule.best_class_only:
            passes &= np.arange(head.scores.shape[1]) == head.scores.argmax(axis=1)[:, None]
        box, column = np.nonzero(passes)
        corners = boxes.to_corners(np.hstack([head.centres[box], head.sizes[box]])) * np.tile(size, 2)
        labels = column if head.labels is None else head.labels[box, 0]
        parts.append(np.column_stack([corners, head.scores[box, column], labels]).astype(np.float32))
    rows = np.concatenate(parts)
    rows = rows[np.isfinite(rows).all(axis=1)]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_SCORES]]
    return np.asarray(rows[suppress(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), size, rule, IOU_THRESHOLD)])

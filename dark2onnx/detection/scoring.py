"""Average precision as Darknet's `detector map -points 0` computes it."""

from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.oracle.boxes import iou

_MATCH_IOU = 0.5
_RECORD = np.dtype([("label", np.int32), ("score", np.float32), ("correct", np.bool_)])


@dataclass(frozen=True)
class ClassScore:
    truths: int
    ap50: float


def match(rows: Array, truth_boxes: Array, truth_labels: Array) -> Array:
    """For rows of box, score and class, best first: the truth that each claims, or −1.

    A detection claims the truth of its class that it overlaps most. If a better one has claimed it, it is wrong.
    """
    claims = np.full(len(rows), -1)
    if len(rows) and len(truth_boxes):
        overlaps = np.stack([iou(box, rows[:, :4]) for box in truth_boxes]) * (truth_labels[:, None] == rows[:, 5])
        wanted = np.where(overlaps.max(axis=0) > _MATCH_IOU, overlaps.argmax(axis=0), -1)
        _, first = np.unique(wanted, return_index=True)
        claims[first] = wanted[first]
    return claims


class Scoreboard:
    """Keeps nine bytes for each detection, and nothing of the pictures."""

    def __init__(self, classes: int) -> None:
        self._records: list[Array] = [np.empty(0, _RECORD)]
        self._truths = np.zeros(classes, int)

    def add(self, rows: Array, truth_boxes: Array, truth_labels: Array) -> None:
        records = np.empty(len(rows), _RECORD)
        records["label"], records["score"] = rows[:, 5], rows[:, 4]
        records["correct"] = match(rows, truth_boxes, truth_labels) >= 0
        self._records.append(records)
        self._truths += np.bincount(truth_labels.astype(int), minlength=len(self._truths))

    def by_class(self) -> list[ClassScore]:
        records = np.concatenate(self._records)
        records = records[np.lexsort((-records["score"], records["label"]))]
        groups = np.split(records["correct"], np.searchsorted(records["label"], np.arange(1, len(self._truths))))
        return [ClassScore(int(n), average_precision(group, n)) for group, n in zip(groups, self._truths, strict=True)]

    def counts(self, threshold: float) -> tuple[int, int, int]:
        """True positives, false positives and misses among the detections above a score."""
        correct = np.concatenate([records["correct"][records["score"] > threshold] for records in self._records])
        return int(correct.sum()), int((~correct).sum()), int(self._truths.sum() - correct.sum())


def average_precision(correct: Array, truths: int) -> float:
    """The area under the whole precision-recall curve, with precision raised to the best at any higher recall."""
    precision = np.cumsum(correct) / np.arange(1, len(correct) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][correct].sum() / truths) if truths else 0.0

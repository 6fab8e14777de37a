"""Matching detections to labels, and average precision, as Darknet's `detector map` does them."""

from dataclasses import dataclass

import numpy as np

from dark2onnx.accuracy.figures import Counts
from dark2onnx.accuracy.options import MATCH_IOU
from dark2onnx.base.types import Array
from dark2onnx.model.options import LOWEST_SCORE
from dark2onnx.vision.boxes import iou

WRONG, IGNORED = -1, -2
_GROUPS = 20  # into which the pictures are dealt, to see how much a figure depends on them
# `overlap` is the IoU of a right detection with its label, and 0 for a wrong one.
_RECORD = np.dtype([("class_id", np.int32), ("score", np.float32), ("overlap", np.float32), ("group", np.uint8)])


@dataclass(frozen=True)
class Matches:
    """For each detection of a picture, the row of the label that it claims, or WRONG or IGNORED."""

    claims: Array
    overlaps: Array  # the IoU with that label, or 0


def match(detections: Array, labels: Array, difficult: Array, threshold: float) -> Matches:
    """`detections` are rows of box, score and class, best first. `labels` and `difficult` are rows of box and class.

    A detection claims the label of its class that it overlaps most. If a better one has claimed it, it is wrong.
    One that overlaps only a difficult object is ignored.
    """
    nearest, overlaps = _nearest(detections, labels)
    wanted = np.where(overlaps > threshold, nearest, WRONG)
    _, first = np.unique(wanted, return_index=True)
    claims = np.full(len(detections), WRONG)
    claims[first] = wanted[first]
    if len(difficult):
        claims[(wanted == WRONG) & (_nearest(detections, difficult)[1] > threshold)] = IGNORED
    return Matches(claims, np.where(claims >= 0, overlaps, 0))


def _nearest(detections: Array, labels: Array) -> tuple[Array, Array]:
    """For each detection, the label of its class that it overlaps most, and by how much."""
    if not len(labels):
        return np.zeros(len(detections), int), np.zeros(len(detections))
    overlaps = np.where(detections[:, 5:] == labels[:, 4], iou(detections[:, :4], labels[:, :4]), 0)
    return overlaps.argmax(axis=1), overlaps.max(axis=1)


class Curve:
    """Precision and recall as the score threshold falls, for one class or for all together."""

    def __init__(self, records: Array, truths: int) -> None:
        self.truths = truths
        self.scores = records["score"]
        self._overlaps = records["overlap"]
        self._right = np.cumsum(self._overlaps > 0)
        kept = np.arange(1, len(records) + 1)
        self.precision = self._right / kept
        self.recall = self._right / max(truths, 1)
        self.f1 = 2 * self._right / (kept + truths)

    def precision_at(self, recalls: Array) -> Array:
        """The best precision at each recall or any higher one, and 0 where it is never reached."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        return np.asarray(np.append(envelope, 0)[np.searchsorted(self.recall, recalls)])

    def average_precision(self, points: int) -> float:
        """The mean at evenly spaced recalls from 0 to 1. With 0 points, the area under the whole curve."""
        if not self.truths:
            return 0.0
        recalls = np.arange(points) / (points - 1) if points else np.arange(1, self.truths + 1) / self.truths
        return float(self.precision_at(recalls).mean())

    def counts(self, threshold: float) -> Counts:
        """Of the detections that score above `threshold`."""
        overlaps = self._overlaps[self.scores > np.float32(threshold)]
        kept = len(overlaps)
        right = int(np.count_nonzero(overlaps))
        return Counts(
            score_threshold=threshold,
            true_positives=right,
            false_positives=kept - right,
            false_negatives=self.truths - right,
            precision=right / max(kept, 1),
            recall=right / max(self.truths, 1),
            f1=2 * right / max(kept + self.truths, 1),
            average_iou=float(overlaps.sum(dtype=float)) / max(kept, 1),
        )

    def best_f1(self) -> Counts | None:
        """The counts at the threshold with the highest F1, if any detection is right."""
        if not self._overlaps.any():
            return None
        next_scores = np.append(self.scores[1:], np.float32(LOWEST_SCORE))
        # No threshold parts equal scores.
        last = int(np.where(self.scores > next_scores, self.f1, 0).argmax())
        return self.counts(_round_between(next_scores[last], self.scores[last]))


def _round_between(dropped: np.float32, kept: np.float32) -> float:
    """A short number that, as a score threshold, drops the first score and keeps the second."""
    middle = (float(dropped) + float(kept)) / 2
    rounded = (round(middle, digits) for digits in range(2, 10))
    return next((value for value in rounded if dropped <= np.float32(value) < kept), float(dropped))


class Scoreboard:
    """The matches at one IoU threshold. It keeps 13 bytes for each detection, and nothing of the pictures."""

    def __init__(self, classes: int, threshold: float = MATCH_IOU) -> None:
        self._threshold = threshold
        self._records: list[Array] = [np.empty(0, _RECORD)]
        self._truths = np.zeros((_GROUPS, classes), int)
        self._pictures = 0

    @property
    def groups(self) -> int:
        return min(self._pictures, _GROUPS)

    def add(self, detections: Array, labels: Array, difficult: Array) -> Matches:
        """Count one picture. The arguments are those of `match`."""
        matches = match(detections, labels, difficult, self._threshold)
        records = np.empty(len(detections), _RECORD)
        records["class_id"] = detections[:, 5]
        records["score"] = detections[:, 4]
        records["overlap"] = matches.overlaps
        records["group"] = group = self._pictures % _GROUPS
        self._pictures += 1
        self._records.append(records[matches.claims != IGNORED])
        self._truths[group] += np.bincount(labels[:, 4].astype(int), minlength=self._truths.shape[1])
        return matches

    def overall(self) -> Curve:
        """The curve of all classes together."""
        return Curve(self._best_first(), int(self._truths.sum()))

    def by_class(self, left_out: int = _GROUPS) -> list[Curve]:
        """A curve for each of the model's classes, with one group of pictures left out or none."""
        records = self._best_first()
        records = records[records["group"] != left_out]
        truths = self._truths[np.arange(_GROUPS) != left_out].sum(axis=0)
        records = records[np.argsort(records["class_id"], kind="stable")]
        parts = np.split(records, np.searchsorted(records["class_id"], np.arange(1, len(truths))))
        return [Curve(part, int(count)) for part, count in zip(parts, truths, strict=True)]

    def _best_first(self) -> Array:
        records = np.concatenate(self._records)
        self._records = [records[np.argsort(-records["score"], kind="stable")]]
        return self._records[0]

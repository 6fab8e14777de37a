"""What a model takes for what, and the pictures on which it does worst."""

import heapq
from collections import Counter
from dataclasses import dataclass

import numpy as np

from dark2onnx.accuracy.dataset import Sample
from dark2onnx.accuracy.scoring import WRONG
from dark2onnx.base.types import Array
from dark2onnx.vision.boxes import iou

BACKGROUND = -1  # in place of a class: no label was there, or nothing was found
WORST_PICTURES = 10


@dataclass(frozen=True)
class PictureMistakes:
    """One picture, with all that is needed to draw it. Boxes are in pixels."""

    sample: Sample
    detections: Array
    wrong: Array  # for each detection
    labels: Array
    missed: Array  # for each label


class Mistakes:
    """Follows the detections above one score."""

    def __init__(self, score_threshold: float, iou_threshold: float) -> None:
        self._score = np.float32(score_threshold)
        self._iou = iou_threshold
        self.confusion: Counter[tuple[int, int]] = Counter()  # by labelled class and detected class
        self._worst: list[tuple[int, int, PictureMistakes]] = []  # a heap, with the mildest on top
        self._pictures = 0

    def add(self, sample: Sample, detections: Array, labels: Array, claims: Array) -> None:
        """Count one picture. `claims` are from `match`."""
        kept = detections[:, 4] > self._score
        detections, claims = detections[kept], claims[kept]
        right, wrong = claims >= 0, claims == WRONG
        missed = np.ones(len(labels), bool)
        missed[claims[right]] = False
        self.confusion.update((class_id, class_id) for class_id in map(int, detections[right, 5]))
        self.confusion.update(self._pair(labels[missed], detections[wrong]))
        self._pictures += 1
        if count := int(missed.sum() + wrong.sum()):
            picture = PictureMistakes(sample, detections, wrong, labels, missed)
            heapq.heappush(self._worst, (count, -self._pictures, picture))
            if len(self._worst) > WORST_PICTURES:
                heapq.heappop(self._worst)

    def worst(self) -> list[PictureMistakes]:
        """The pictures with the most wrong detections and missed labels together, worst first."""
        return [picture for _, _, picture in sorted(self._worst, reverse=True)]

    def _pair(self, missed: Array, wrong: Array) -> list[tuple[int, int]]:
        """A wrong detection on a missed label of another class is a confusion. The rest pair with the background."""
        overlaps = np.where(wrong[:, 5:] != missed[:, 4], iou(wrong[:, :4], missed[:, :4]), 0)
        pairs = []
        unpaired = np.ones(len(missed), bool)
        for detection, row in zip(wrong, overlaps, strict=True):
            labelled = BACKGROUND
            free = np.where(unpaired, row, 0)
            if free.max(initial=0) > self._iou:
                unpaired[free.argmax()] = False
                labelled = int(missed[free.argmax(), 4])
            pairs.append((labelled, int(detection[5])))
        return pairs + [(int(class_id), BACKGROUND) for class_id in missed[unpaired, 4]]

"""How far a model's answers are from float32's, from 0 to 1: the measure behind --max-loss."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.rules import NmsRule
from dark2onnx.model.options import IOU_THRESHOLD, SCORE_THRESHOLD
from dark2onnx.vision import boxes
from dark2onnx.vision.nms import suppress

Values = Mapping[str, Array]

_SCORE_GAP = 0.1
_SAME_BOX_IOU = 0.5  # as in mAP@0.5
_DETECTIONS_PER_PICTURE = 100
_SCORES_INTO_NMS = 5000
_SAMPLES_PER_PICTURE = 20_000  # of the last maps


@dataclass(frozen=True)
class _Boxes:
    """What a model finds in one picture."""

    detections: Array  # rows of box, score and class
    candidates: Array  # the boxes before NMS that score high enough to match a detection
    scores: Array  # theirs, as [classes, candidates]

    def count_unmatched(self, detections: Array) -> int:
        """Of another model's detections. Candidates match too, because of near-equal boxes NMS may keep either."""

        def has_match(row: Array) -> bool:
            is_alike = np.abs(self.scores[int(row[5])] - row[4]) <= _SCORE_GAP
            return bool((boxes.iou(row[None, :4], self.candidates[is_alike]) > _SAME_BOX_IOU).any())

        return sum(not has_match(row) for row in detections)


def _boxes_in(network: Network, result: Array, images: Array) -> _Boxes:
    if network.output_kind == "detections":
        corners, scores = result[:, :4], result[:, 4] * (np.arange(network.classes)[:, None] == result[:, 5])
    else:
        corners, scores = boxes.to_corners(result[:4].T), result[4:]
    can_match = scores.max(axis=0) > SCORE_THRESHOLD - _SCORE_GAP
    corners, scores = corners[can_match], scores[:, can_match]
    frame = (images.shape[3], images.shape[2])
    if network.output_kind == "detections":
        found = result[result[:, 4] > SCORE_THRESHOLD][:_DETECTIONS_PER_PICTURE]
    else:
        found = _suppress(corners, scores, network.nms, frame)
    detections = np.column_stack([_as_seen(found[:, :4], frame), found[:, 4:]])
    return _Boxes(detections, _as_seen(corners, frame), scores.astype(np.float16, order="C"))


def _as_seen(corners: Array, frame: Size) -> Array:
    """Cut to the picture, as `detect` gives them, and at least a pixel wide, so that a box always matches itself."""
    return np.asarray(corners.clip(0, np.tile(frame, 2)) + np.array([-0.5, -0.5, 0.5, 0.5]), np.float32)


def _suppress(corners: Array, scores: Array, rule: NmsRule, frame: Size) -> Array:
    passes = scores > SCORE_THRESHOLD
    if rule.best_class_only:
        passes &= scores == scores.max(axis=0)
    label, box = np.nonzero(passes)
    if len(box) > _SCORES_INTO_NMS:
        best = np.argpartition(scores[label, box], -_SCORES_INTO_NMS)[-_SCORES_INTO_NMS:]
        label, box = label[best], box[best]
    kept = suppress(corners[box], scores[label, box], label, frame, rule, IOU_THRESHOLD, _DETECTIONS_PER_PICTURE)
    return np.column_stack([corners[box], scores[label, box], label])[kept].astype(np.float32)


class Agreement:
    """Holds float32's answers.

    For a detector, the loss is the share of both models' detections that have no match in the other: the same class, an
    IoU above 0.5 and a score within 0.1. For a classifier it is the share of pictures whose best class changes. Where
    neither applies, or float32 detects nothing, it is the relative RMS error of the network's last maps.
    """

    def __init__(self, network: Network, reference: Iterable[Values]) -> None:
        self._network = network
        self._boxes: list[list[_Boxes]] = []  # by feed and picture
        maps = []
        for values in reference:
            self._boxes.append(self._boxes_of(values))
            maps.append(self._sampled_maps(values))
        self._maps = np.concatenate(maps)
        self.detections = sum(len(picture.detections) for feed in self._boxes for picture in feed)

    def loss(self, runs: Iterable[Values]) -> float:
        """For the values that another model gives on the same feeds."""
        unmatched, detections, samples = 0, self.detections, []
        for values, reference in zip(runs, self._boxes, strict=True):
            samples.append(self._sampled_maps(values))
            if not np.isfinite(samples[-1]).all():
                return np.inf
            for got, want in zip(self._boxes_of(values), reference, strict=True):
                unmatched += got.count_unmatched(want.detections) + want.count_unmatched(got.detections)
                detections += len(got.detections)
        if self.detections:
            return unmatched / detections
        maps = np.concatenate(samples)
        if self._network.task == "classify":
            return float(np.mean(maps.argmax(axis=1) != self._maps.argmax(axis=1)))
        return float(np.linalg.norm(maps - self._maps) / max(float(np.linalg.norm(self._maps)), 1e-30))

    def describe(self, loss: float) -> str:
        if self.detections:
            return f"{loss:.1%} of detections differ from float32's {self.detections}"
        return f"{loss:.1%} of best classes change" if self._network.task == "classify" else f"{loss:.1%} RMS error"

    def _boxes_of(self, values: Values) -> list[_Boxes]:
        if self._network.task != "detect":
            return []
        return [_boxes_in(self._network, result, values[INPUT]) for result in values[self._network.output]]

    def _sampled_maps(self, values: Values) -> Array:
        maps = np.hstack([values[name].reshape(len(values[name]), -1) for name in self._network.last_maps])
        if self._network.task == "classify":
            return maps
        return maps[:, :: maps.shape[1] // _SAMPLES_PER_PICTURE + 1].copy()

"""What a detector finds in a picture, and how closely another model's boxes match that."""

from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.network import Network
from dark2onnx.ir.rules import NmsRule
from dark2onnx.model.options import IOU_THRESHOLD, SCORE_THRESHOLD
from dark2onnx.vision import boxes
from dark2onnx.vision.nms import suppress

SCORE_GAP = 0.1
SAME_BOX_IOU = 0.5  # as in mAP@0.5
# Only untrained networks reach these.
_MOST_COMPARED = 200
_SCORES_INTO_NMS = 5000


@dataclass(frozen=True)
class PictureBoxes:
    count: int  # of detections
    detections: Array  # rows of box, score and class: all, or an even sample of very many
    candidates: Array  # the boxes before NMS that score high enough to match a detection
    scores: Array  # theirs, as [classes, candidates]
    score_range: tuple[float, float]  # of all the boxes, each by its best class

    @classmethod
    def of(cls, network: Network, result: Array, frame: Size) -> "PictureBoxes":
        is_ranked = network.output_kind == "detections"
        if is_ranked:
            corners = result[:, :4]
            scores = result[:, 4] * (np.arange(network.classes)[:, None] == result[:, 5])
        else:
            corners = boxes.to_corners(result[:4].T)
            scores = result[4:]
        best = scores.max(axis=0)
        can_match = best > SCORE_THRESHOLD - SCORE_GAP
        corners = corners[can_match]
        scores = scores[:, can_match]
        found = result[result[:, 4] > SCORE_THRESHOLD] if is_ranked else _suppress(corners, scores, network.nms, frame)
        sample = found[:: len(found) // _MOST_COMPARED + 1]
        detections = np.column_stack([_as_seen(sample[:, :4], frame), sample[:, 4:]])
        score_range = float(best.min()), float(best.max())
        return cls(len(found), detections, _as_seen(corners, frame), scores.astype(np.float16), score_range)

    def distances_to(self, other: "PictureBoxes") -> Array:
        """From each detection to the other model's closest box. Up to 1 is a match.

        Boxes from before NMS count, as of near-equal boxes NMS may keep either.
        """
        rows = self.detections
        in_score = np.abs(other.scores[rows[:, 5].astype(int)] - rows[:, 4:5]) / SCORE_GAP
        in_place = (1 - boxes.iou(rows[:, :4], other.candidates)) / (1 - SAME_BOX_IOU)
        return np.asarray(np.maximum(in_score, in_place).min(axis=1, initial=np.inf))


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
        label = label[best]
        box = box[best]
    kept = suppress(corners[box], scores[label, box], label, frame, rule, IOU_THRESHOLD)
    return np.column_stack([corners[box], scores[label, box], label])[kept].astype(np.float32)

"""Box geometry and non-maximum suppression. Boxes are rows of x1, y1, x2, y2 unless said otherwise."""

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import NmsRule


def to_corners(centred: Array) -> Array:
    return np.concatenate([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2], axis=1)


def iou(box: Array, others: Array) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=union > 0))


def overlap(box: Array, others: Array, rule: NmsRule) -> Array:
    """What NMS holds against its threshold."""
    if rule.distance_power is None:
        return iou(box, others)
    distance = np.square((box[:2] + box[2:] - others[:, :2] - others[:, 2:]) / 2).sum(axis=1)
    diagonal = np.square(np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])).sum(axis=1)
    ratio = np.divide(distance, diagonal, out=np.zeros_like(distance), where=diagonal > 0)
    return np.asarray(iou(box, others) - ratio**rule.distance_power)


def eligible(scores: Array, rule: NmsRule, threshold: float) -> Array:
    """Which of `scores` [boxes, classes] enter NMS."""
    passing = scores > np.float32(threshold)
    if rule.best_class_only:
        passing &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    return passing


def suppress(
    boxes: Array,
    scores: Array,
    frame: Size,
    rule: NmsRule,
    score_threshold: float,
    iou_threshold: float,
    most: int | None = None,
) -> Array:
    """Greedy NMS within each class, for `scores` [boxes, classes]. Gives rows of box, score, class, best first.

    Overlap is measured in fractions of `frame`, as Darknet does: its distance penalty depends on that. It stops after
    `most` detections.
    """
    box, label = np.nonzero(eligible(scores, rule, score_threshold))
    order = np.argsort(-scores[box, label], kind="stable")
    box, label = box[order], label[order]
    relative = boxes[box] / np.tile(frame, 2)
    waiting = np.ones(len(box), bool)
    kept: list[int] = []
    with np.errstate(invalid="ignore"):
        while waiting.any() and len(kept) != most:
            best = int(waiting.argmax())
            kept.append(best)
            waiting[best] = False
            others = np.flatnonzero(waiting & (label == label[best]))
            waiting[others[overlap(relative[best], relative[others], rule) > iou_threshold]] = False
    return np.column_stack([boxes[box], scores[box, label], label])[kept].astype(np.float32)

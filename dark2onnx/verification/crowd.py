"""Made-up candidates that give an NMS tail real work, whatever its thresholds are."""

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.model.nms import Nms
from dark2onnx.oracle.boxes import overlap, to_corners

_OBJECTS, _RIVALS = 12, 80
_MARGIN = 2e-3  # from a threshold: far more than rounding, and far less than any other value that someone would choose


def crowded_candidates(shape: tuple[int, ...], size: Size, nms: Nms) -> Array:
    """A detector's [B, 4 + classes, N] result: many rival boxes, and a few on either side of each threshold."""
    rng = np.random.default_rng(0)
    batch, rows, count = shape
    result = np.zeros((batch, count, rows))
    objects = rng.uniform([0.1, 0.1, 0.1, 0.1], [0.9, 0.9, 0.4, 0.4], (_OBJECTS, 4))
    borderline = _borderline(nms)[:count]
    for item in result:
        item[:, :4] = objects[rng.integers(_OBJECTS, size=count)] * rng.uniform(0.8, 1.2, (count, 4))
        chosen = rng.choice(count, min(count, _RIVALS), replace=False).repeat(2)
        labels = rng.integers(min(rows - 4, 3), size=len(chosen))
        item[chosen, 4 + labels] = rng.uniform(0.9 * nms.score_threshold, 1, len(chosen))
        item[: len(borderline)] = np.pad(borderline, ((0, 0), (0, rows - 5)))
    result[..., :4] *= np.tile(size, 2)
    return result.transpose(0, 2, 1).astype(np.float32)


def borderline_objectness(shape: tuple[int, ...], nms: Nms) -> Array:
    """A tree head's [B, 1, N]: just above the score threshold, but for every seventh, which is just below it."""
    objectness = np.full(shape, nms.score_threshold + _MARGIN, np.float32)
    objectness[..., 6::7] = nms.score_threshold - _MARGIN
    return objectness


def _borderline(nms: Nms) -> Array:
    """Rows of centre, size and score, beside the picture so that they meet no others.

    Two pairs overlap by just more and just less than the IoU threshold, and two lone boxes score on either side of the
    score threshold.
    """
    box = np.array([1.5, 0, 0.2, 0.1])
    shifted = box + np.linspace(0, 0.21, 2000)[:, None] * [1, 0.25, 0, 0]
    overlaps = overlap(to_corners(box[None])[0], to_corners(shifted), nms.rule)
    above, below = (shifted[np.abs(overlaps - nms.iou_threshold - side).argmin()] for side in (_MARGIN, -_MARGIN))
    boxes = np.array([box, above, box, below, box, box])
    boxes[:, 1] += [0, 0, 0.3, 0.3, 0.6, 0.9]
    scores = [1, 0.9999, 0.9998, 0.9997, nms.score_threshold + _MARGIN, nms.score_threshold - _MARGIN]
    return np.column_stack([boxes, np.clip(scores, 0, 1)])

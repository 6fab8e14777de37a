"""The third stage: from the model's outputs to detections in the picture's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dark2onnx.base.errors import DivergedError, ModelError, OptionError
from dark2onnx.base.types import Array, Size
from dark2onnx.detection.options import FilterOptions, class_numbers
from dark2onnx.detection.preparing import View
from dark2onnx.detection.running import Outputs
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import TRUNCATION_CAUSES, Boxes
from dark2onnx.model.options import SCORE_THRESHOLD
from dark2onnx.vision.boxes import soft_suppress, suppress, to_corners

Seen = list[tuple[View, Outputs]]  # each view of one picture, and what the model gave for it

_TOP_CLASSES = 5


@dataclass(frozen=True, eq=False)
class Found:
    """Boxes with a class and a score each. A classifier's have no boxes."""

    boxes: Array
    scores: Array
    class_ids: Array
    # A key of TRUNCATION_CAUSES, if the model left out boxes that may have passed the score threshold.
    truncated: int = 0

    def take(self, chosen: Array | slice) -> "Found":
        return Found(self.boxes[chosen], self.scores[chosen], self.class_ids[chosen], self.truncated)

    @classmethod
    def nothing(cls) -> "Found":
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))


def _joined(parts: Sequence[Found]) -> Found:
    columns = zip(*((part.boxes, part.scores, part.class_ids) for part in parts), strict=True)
    boxes, scores, class_ids = map(np.concatenate, columns)
    return Found(boxes, scores, class_ids, max(part.truncated for part in parts))


class Decoder:
    """Reads one model's outputs under one set of filters, and refuses filters that the model cannot follow."""

    def __init__(self, info: ModelInfo, filters: FilterOptions) -> None:
        self._info, self._layout = info, info.layout
        is_classifier = info.task == "classify"
        if filters.iou_threshold is not None and (is_classifier or info.nms.soft_sigma is not None):
            reason = "is a classifier" if is_classifier else "uses soft-NMS"
            raise OptionError(f"--iou-threshold has no effect on this model, which {reason}")
        thresholds = info.checked_thresholds(filters.score_threshold, filters.iou_threshold)
        self.score_threshold, self.iou_threshold = thresholds
        # A classifier gives its best classes however low they score, unless somebody has set a threshold.
        self._keeps_any_score = filters.score_threshold is None and self.score_threshold == SCORE_THRESHOLD
        self._limit = filters.max_detections or info.detection_limit or (_TOP_CLASSES if is_classifier else None)
        self._classes = class_numbers(filters.classes, info.names)

    def decode(self, seen: Seen, picture: Size) -> Found:
        """A picture's detections or best classes, best first."""
        if not seen:
            return Found.nothing()
        if self._info.task == "classify":
            return self._top_classes(seen[0][1]["output0"].ravel())
        return self._detections(self.candidates(seen, picture, self.score_threshold), picture)

    def candidates(self, seen: Seen, picture: Size, above: float) -> Found:
        """The views' boxes that score `above` that much, in the picture's pixels, before NMS."""
        parts = [self._in_view(outputs, view, picture, max(above, view.lowest_score)) for view, outputs in seen]
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _top_classes(self, scores: Array) -> Found:
        _refuse_nan(scores)
        class_ids = np.array(self._classes) if self._classes else np.arange(len(scores))
        if not self._keeps_any_score:
            class_ids = class_ids[scores[class_ids] > np.float32(self.score_threshold)]
        best = class_ids[np.argsort(-scores[class_ids], kind="stable")[: self._limit]]
        return Found(Found.nothing().boxes, scores[best], best)

    def _in_view(self, outputs: Outputs, view: View, picture: Size, above: float) -> Found:
        assert self._layout.read
        given = self._layout.read(outputs, 0)
        threshold = np.float32(above)
        found = self._scored(given, threshold) if given.labels is None else _labelled(given, given.labels, threshold)
        if not len(found.scores):
            return found
        _refuse_nan(found.boxes)
        corners = to_corners(found.boxes) if given.centred else found.boxes
        in_picture = self._info.boxes_in_picture and view.is_picture
        if given.relative:
            corners = corners * np.array((picture if in_picture else view.placement.canvas) * 2)
        if view.mirrored:
            corners[:, [0, 2]] = view.placement.canvas[0] - corners[:, [2, 0]]
        corners = corners.astype(np.float32) if in_picture else view.placement.restore(corners)
        return Found(corners, found.scores, found.class_ids, found.truncated)

    def _scored(self, given: Boxes, threshold: np.float32) -> Found:
        """From boxes with a score for each class. Only the few that pass get any more work than one maximum."""
        highest = given.scores.max(axis=1)
        if highest.max() <= threshold:  # which is false for NaN
            return Found.nothing()
        _refuse_nan(highest)
        passes = highest > threshold
        if given.objectness is not None:
            passes &= given.objectness > threshold
        rows = np.flatnonzero(passes)
        scores = given.scores[rows]
        if self._info.nms.best_class_only:
            return Found(given.boxes[rows], scores.max(axis=1), scores.argmax(axis=1))
        row, class_ids = np.divmod(np.flatnonzero(scores > threshold), scores.shape[1])
        return Found(given.boxes[rows[row]], scores[row, class_ids], class_ids)

    def _detections(self, found: Found, picture: Size) -> Found:
        if self._classes:
            found = found.take(np.isin(found.class_ids, self._classes))
        if found.truncated and (self._limit is None or len(found.scores) < self._limit):
            raise ModelError(
                "there is more to find than this model's NMS has room for. "
                f"Convert it again with a larger {TRUNCATION_CAUSES[found.truncated]}"
            )
        if not len(found.scores):
            return found
        if self._info.resize.views == "saccade":  # whose authors clip nothing
            return self._suppressed(found, picture)
        if self._info.output_kind == "detections":  # these are final boxes, and are compared as such
            return self._suppressed(self._clipped(found, picture), picture)
        return self._clipped(self._suppressed(found, picture), picture)

    def _suppressed(self, found: Found, picture: Size) -> Found:
        rule, columns = self._info.nms, (found.boxes, found.scores, found.class_ids)
        if rule.soft_sigma is not None:
            kept, scores = soft_suppress(*columns, rule.soft_sigma, self.score_threshold, self._limit)
            return Found(found.boxes[kept], scores, found.class_ids[kept])
        if self._layout.suppresses:
            return found.take(slice(self._limit))
        return found.take(suppress(*columns, picture, rule, self.iou_threshold, self._limit))

    def _clipped(self, found: Found, picture: Size) -> Found:
        if not self._info.resize.clips_boxes:
            return found
        return Found(found.boxes.clip(0, np.array(picture * 2, np.float32)), found.scores, found.class_ids)


def _labelled(given: Boxes, labels: Array, threshold: np.float32) -> Found:
    """From boxes that have a class each, best first and then zeros."""
    scores = given.scores[:, 0]
    _refuse_nan(scores)
    passes = scores > threshold
    # What was left out scores no more than the last box, so it is missed only if that one passes.
    truncated = given.truncated if np.count_nonzero(passes) == np.count_nonzero(scores) else 0
    return Found(given.boxes[passes], scores[passes], labels[passes].astype(np.int64), truncated)


def _refuse_nan(values: Array) -> None:
    if np.isnan(values).any():
        raise DivergedError("the model gave NaN. Run `dark2onnx verify` on it with this picture")

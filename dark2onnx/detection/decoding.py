"""From the model's outputs to detections in the picture's pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dark2onnx.base.errors import DivergedError, ModelError, OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array, Size
from dark2onnx.detection.likely import LikelyBoxes
from dark2onnx.detection.options import FilterOptions, class_numbers
from dark2onnx.detection.running import RANKED, Outputs, View
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import TRUNCATION_CAUSES, Boxes
from dark2onnx.vision.nms import soft_suppress, suppress

_TOP_CLASSES = 5


@dataclass(eq=False, slots=True)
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

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.boxes, part.scores, part.class_ids) for part in parts), strict=True)
        boxes, scores, class_ids = map(np.concatenate, columns)
        return cls(boxes, scores, class_ids, max(part.truncated for part in parts))


class Decoder:
    """Reads one model's outputs under one set of filters, and refuses filters that the model cannot follow.

    Attributes:
        limit: The most detections or classes to give for a picture. None is all.
    """

    def __init__(self, info: ModelInfo, filters: FilterOptions) -> None:
        self._info = info
        self._layout = info.layout
        _check_nms_filters(info, filters)
        self.score_threshold, self.iou_threshold = info.checked_thresholds(
            filters.score_threshold, filters.iou_threshold
        )
        self._agnostic = filters.agnostic_nms
        is_classifier = info.task == "classify"
        self.limit = filters.max_detections or info.plan.max_detections or (_TOP_CLASSES if is_classifier else None)
        keeps_any = is_classifier and self.score_threshold == 0  # also a score that has underflowed
        self._thresholds = _thresholds_by_class(info, filters, -np.inf if keeps_any else self.score_threshold)
        self._lowest = self._thresholds.min()
        self._differs_by_class = bool(self._thresholds.max() > self._lowest)

    def top_classes(self, outputs: Outputs) -> Found:
        """A classifier's best classes, best first."""
        scores = outputs.own("output0").ravel()
        _refuse_nan(scores)
        class_ids = np.flatnonzero(scores > self._thresholds)
        best = class_ids[np.argsort(-scores[class_ids], kind="stable")[: self.limit]]
        return Found(Found.nothing().boxes, scores[best], best)

    def candidates(
        self, views: Sequence[View], outputs: Sequence[Outputs], picture: Size, above: float | None = None
    ) -> Found:
        """The views' boxes in the picture's pixels, before NMS: those that pass the filters, or score `above` that."""
        lowest = self._lowest if above is None else above
        parts = [
            self._in_view(view, output, picture, np.float32(max(lowest, view.lowest_score)))
            for view, output in zip(views, outputs, strict=True)
        ]
        return self.passing(Found.joined(parts)) if above is None and self._differs_by_class else Found.joined(parts)

    def detections(self, found: Found, picture: Size, clips: bool) -> Found:
        """The candidates that survive NMS, best first. With `clips`, none reaches past the picture."""
        if found.truncated and (self.limit is None or len(found.scores) < self.limit):
            option = named(TRUNCATION_CAUSES[found.truncated])
            raise ModelError(
                f"there is more to find than this model's NMS has room for. Convert it again with a larger {option}"
            )
        if not len(found.scores):
            return found
        if not clips:
            return self._suppressed(found, picture)
        if self._info.output_kind == "detections":  # these are final boxes, and are compared as such
            return self._suppressed(_clipped(found, picture), picture)
        return _clipped(self._suppressed(found, picture), picture)

    def full_list(self, outputs: Sequence[Outputs]) -> int | None:
        """The length of one of the network's own top-k lists, if even its last entry passes the threshold."""
        if self._info.output_kind != "detections":
            return None
        lists = (output.own(role) for output in outputs for role in output.batch if role.startswith(RANKED))
        return next((scores.size for scores in lists if scores.min() > self._lowest), None)

    def passing(self, found: Found) -> Found:
        """Those that score above their class's threshold."""
        return found.take(found.scores > self._thresholds[found.class_ids])

    def rivals(self, found: Found) -> Array:
        """A label for each box. Only boxes with the same label suppress one another."""
        return np.zeros_like(found.class_ids) if self._agnostic else found.class_ids

    def _in_view(self, view: View, outputs: Outputs, picture: Size, threshold: np.float32) -> Found:
        assert self._layout.read
        given = self._layout.read(outputs.batch)
        if given.labels is not None:
            found = _labelled(given, given.labels, outputs.item, threshold)
        else:
            if threshold not in outputs.likely:
                outputs.likely[threshold] = LikelyBoxes(given, threshold, self._info.nms.best_class_only)
            columns = outputs.likely[threshold].of_item(outputs.item)
            found = Found(*columns) if columns else Found.nothing()
        if not len(found.scores):
            return found
        _refuse_nan(found.scores)
        _refuse_nan(found.boxes)
        corners = found.boxes
        in_picture = self._info.boxes_in_picture and view.is_picture
        if given.relative:
            corners = corners * np.array((picture if in_picture else view.placement.canvas) * 2)
        if view.mirrored:
            corners[:, [0, 2]] = view.placement.canvas[0] - corners[:, [2, 0]]
        corners = corners.astype(np.float32) if in_picture else view.placement.restore(corners)
        return Found(corners, found.scores, found.class_ids, found.truncated)

    def _suppressed(self, found: Found, picture: Size) -> Found:
        rule = self._info.nms
        columns = (found.boxes, found.scores, self.rivals(found))
        if rule.soft_sigma is not None:
            most = None if self._differs_by_class else self.limit
            kept, scores = soft_suppress(*columns, rule.soft_sigma, self._lowest, most)
            return self.passing(Found(found.boxes[kept], scores, found.class_ids[kept])).take(slice(self.limit))
        if self._layout.suppresses:
            return found.take(slice(self.limit))
        return found.take(suppress(*columns, picture, rule, self.iou_threshold, self.limit))


def _check_nms_filters(info: ModelInfo, filters: FilterOptions) -> None:
    if info.task == "classify" and (unused := filters.given() & {"iou_threshold", "agnostic_nms"}):
        raise OptionError(f"{named(min(unused))} has no effect on this model, which is a classifier")
    if filters.iou_threshold is not None and info.nms.soft_sigma is not None:
        raise OptionError(f"{named('iou_threshold')} has no effect on this model, which uses soft-NMS")
    if filters.agnostic_nms and info.layout.suppresses:
        raise OptionError(f"this model's own NMS is by class. Give {named('agnostic_nms')} to Detector, not to a call")


def _thresholds_by_class(info: ModelInfo, filters: FilterOptions, usual: float) -> Array:
    """A class that is not wanted has one that no score passes."""
    thresholds = np.full(len(info.names), usual, np.float32)
    given = filters.class_thresholds if isinstance(filters.class_thresholds, Mapping) else {}
    for wanted, threshold in given.items():
        info.checked_thresholds(threshold, None)
        thresholds[class_numbers([wanted], info.names, "class_thresholds")] = threshold
    if filters.classes:
        unwanted = np.ones(len(thresholds), bool)
        unwanted[class_numbers(filters.classes, info.names)] = False
        thresholds[unwanted] = np.inf
    return thresholds


def _clipped(found: Found, picture: Size) -> Found:
    boxes = np.minimum(np.maximum(found.boxes, 0), np.array(picture * 2, np.float32))
    return Found(boxes, found.scores, found.class_ids)


def _labelled(given: Boxes, labels: Array, item: int, threshold: np.float32) -> Found:
    """From corners that have a class each, best first and then zeros."""
    scores = given.scores[item]
    _refuse_nan(scores)
    passes = scores > threshold
    # What was left out scores no more than the last box, so it is missed only if that one passes.
    last_passes = np.count_nonzero(passes) == np.count_nonzero(scores)
    truncated = int(given.truncated[item]) if last_passes and given.truncated is not None else 0
    return Found(given.boxes[item][passes], scores[passes], labels[item][passes].astype(np.int64), truncated)


def _refuse_nan(values: Array) -> None:
    if np.count_nonzero(np.isnan(values)):  # unlike `any`, this keeps Python's lock
        raise DivergedError("the model gave NaN. Run `dark2onnx verify` on it with this picture")

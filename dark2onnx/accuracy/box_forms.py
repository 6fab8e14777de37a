"""Notices labels whose four numbers mean something else than their format says, such as two corners for a size.

Each form is a valid box in the others, so only a model can tell: it finds the objects where the right form puts them.
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dark2onnx.accuracy.dataset import Dataset
from dark2onnx.base.errors import PictureError
from dark2onnx.base.types import Array, Size
from dark2onnx.detection.labels import leading_boxes
from dark2onnx.vision.boxes import iou, to_corners

_COCO = "the top left corner and the size"
_DARKNET = "the centre and the size"
_PICTURES = 100  # with labels. They are enough to tell
_MOST_BOXES = 200  # of a picture
_CONFIDENT = 0.25

# From the numbers as written to corners. The second argument is the picture's width and height, twice.
_FORMS: dict[str, Callable[[Array, Array], Array]] = {
    _COCO: lambda numbers, _: _from_top_left(numbers),
    _DARKNET: lambda numbers, _: to_corners(numbers),
    "two corners": lambda numbers, _: numbers,
    "two corners with y first": lambda numbers, _: numbers[:, [1, 0, 3, 2]],
    "percentages of the picture": lambda numbers, frame: _from_top_left(numbers) * frame / 100,
}


def _from_top_left(numbers: Array) -> Array:
    return np.hstack([numbers[:, :2], numbers[:, :2] + numbers[:, 2:]])


class BoxFormCheck:
    """Counts the labels that a model's best detections confirm, in each form."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._own_form = _COCO if dataset.is_coco else _DARKNET
        self._confirmed: Counter[str] = Counter()
        self._pictures = self._labels = self._outside = 0
        self._key_points = self._outlines = 0  # the long lines that fit better as each

    def add(self, labels: Array, detections: Array, size: Size, label_file: Path | None) -> None:
        """One picture's labels and detections, in its pixels."""
        if not len(labels) or self._pictures == _PICTURES:
            return
        frame = np.tile(size, 2)
        unit = 1 if self._dataset.is_coco else frame
        corners = labels[:_MOST_BOXES, :4]
        centres = (corners[:, :2] + corners[:, 2:]) / 2
        starts = corners[:, :2] if self._dataset.is_coco else centres
        numbers = np.hstack([starts, corners[:, 2:] - corners[:, :2]]) / unit
        best = detections[: 2 * len(corners), :4]
        boxes = np.concatenate([form(numbers, frame / unit) for form in _FORMS.values()]) * unit
        fits = (iou(boxes, best) > 0.5).any(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        self._confirmed.update(dict(zip(_FORMS, fits.reshape(len(_FORMS), -1).sum(axis=1).tolist(), strict=True)))
        confident = best[detections[: len(best), 4] > _CONFIDENT]
        if label_file and len(confident):
            self._add_long_lines(corners, to_corners(leading_boxes(label_file)[:_MOST_BOXES]) * frame, confident)
        self._outside += int((starts >= size).any(axis=1).sum())
        self._labels += len(corners)
        self._pictures += 1
        if self._pictures == _PICTURES:
            self.check()

    def _add_long_lines(self, as_outlines: Array, as_key_points: Array, best: Array) -> None:
        """A box followed by key points has as many numbers as an outline."""
        is_long = np.abs(as_outlines - as_key_points).max(axis=1) > 0.01
        if is_long.any():
            outlines, key_points = (iou(boxes[is_long], best).max(axis=1) for boxes in (as_outlines, as_key_points))
            self._outlines += int((outlines > np.maximum(key_points, 0.5)).sum())
            self._key_points += int((key_points > np.maximum(outlines, 0.5)).sum())

    def check(self) -> None:
        # An outline's first two points can make the right box by chance, but not often.
        if self._key_points > max(2 * self._outlines, self._labels / 5):
            raise PictureError(
                f"{', '.join(self._dataset.sources)}: these labels are boxes followed by key points, which are not "
                f"read. So {self._key_points:,} of {self._labels:,} fit the model's detections best, and as outlines "
                f"{self._outlines:,}. Keep only the first five numbers of each line"
            )
        own = self._confirmed[self._own_form]
        unit = "pixels" if self._dataset.is_coco else "fractions of the picture"
        expected = f"{', '.join(self._dataset.sources)}: a box must be {self._own_form}, in {unit}"
        for name, count in self._confirmed.most_common(1):
            # Large boxes near the top left corner are alike in several forms, so the other form must be far ahead.
            if count >= max(2, self._labels / 5) and count - own >= max(2, count / 2):
                raise PictureError(
                    f"{expected}, but these are {name}. Read so, {count:,} of {self._labels:,} fit the model's "
                    f"detections, and as they stand {own:,}"
                )
        if self._outside > self._labels / 4:
            raise PictureError(
                f"{expected}, but {self._outside:,} of {self._labels:,} lie outside their pictures. "
                "The pictures may have been made smaller since they were labelled"
            )

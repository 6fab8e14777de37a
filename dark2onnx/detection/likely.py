"""The few boxes of a batch that have a score above a threshold.

They are picked for a whole batch at once, because each NumPy call gives up Python's global lock and waits for it again.
"""

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.model.layouts import Boxes
from dark2onnx.vision.boxes import to_corners


class LikelyBoxes:
    """From boxes with a score for each class. A score of NaN passes, so that the view which has it can be refused."""

    def __init__(self, given: Boxes, threshold: np.float32, best_class_only: bool) -> None:
        def passing(values: Array) -> Array:
            return ~(values <= threshold)

        ceilings = given.scores.max(axis=2) if given.factor is None else given.factor
        (places,) = passing(ceilings).ravel().nonzero()
        count = ceilings.shape[1]
        self._starts = places.searchsorted(range(0, ceilings.size + 1, count)).tolist()
        if not len(places):  # as in most tiles
            return
        items, rows = np.divmod(places, count)
        boxes = given.boxes[items, rows]
        self._corners = to_corners(boxes) if given.centred else boxes
        self._scores = given.scores[items, rows]
        if given.factor is not None:
            self._scores *= given.factor[items, rows, None]
        self._passes = passing(self._scores)
        if given.objectness is not None:
            self._passes &= passing(given.objectness[items, rows, None])
        if best_class_only:
            self._passes &= np.arange(self._scores.shape[1]) == self._scores.argmax(axis=1, keepdims=True)

    def of_item(self, item: int) -> tuple[Array, Array, Array] | None:
        """Corners, scores and class ids, with a row for each class of a box that passes. None if it has no such box."""
        own = slice(self._starts[item], self._starts[item + 1])
        if own.start == own.stop:
            return None
        (places,) = self._passes[own].ravel().nonzero()
        rows, class_ids = np.divmod(places, self._passes.shape[1])
        return self._corners[own][rows], self._scores[own].ravel()[places], class_ids

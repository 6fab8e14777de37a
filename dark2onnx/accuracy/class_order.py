"""Notices labels that number the classes otherwise than the model, where no names can tell."""

from collections import Counter, defaultdict

from dark2onnx.accuracy.dataset import Dataset
from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array
from dark2onnx.vision.boxes import iou

_CONFIDENT = 0.5
_MOST_BOXES = 200  # of a picture
_CONSISTENT = 0.8  # of a class's objects are found as one class
_FEWEST_OBJECTS = 5


class ClassOrderCheck:
    """Counts which of the model's classes the objects of each label are found as."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._found_as: dict[int, Counter[int]] = defaultdict(Counter)

    def add(self, labels: Array, detections: Array) -> None:
        """One picture's labels and detections, best first, in its pixels."""
        if not self._dataset.is_by_number or len(self._dataset.names) < 2:
            return
        labels = labels[:_MOST_BOXES]
        confident = detections[detections[:, 4] > _CONFIDENT][:_MOST_BOXES]
        if len(labels) and len(confident):
            fits = iou(labels[:, :4], confident[:, :4]) > 0.5
            is_found = fits.any(axis=1)
            for label, found in zip(labels[is_found, 4], confident[fits.argmax(axis=1)[is_found], 5], strict=True):
                self._found_as[int(label)][int(found)] += 1

    def notes(self) -> list[str]:
        """With no class list, the numbers are the truth that was named. A list's other names were only assumed."""
        usual = {
            label: found
            for label, counts in self._found_as.items()
            for found, count in counts.items()
            if count >= _CONSISTENT * counts.total()
        }
        moved = {label: self._found_as[label][found] for label, found in usual.items() if found != label}
        # A poor model takes several classes for one. Only another order gives each a class of its own.
        if len(moved) < 2 or sum(moved.values()) < _FEWEST_OBJECTS or len(set(usual.values())) < len(usual):
            return []
        label = max(moved, key=lambda label: moved[label])
        doubt = (
            f"the labels seem to number the classes otherwise than the model, which finds {moved[label]:,} of the "
            f"objects of class {label} as its class {usual[label]}"
        )
        if lists := self._dataset.class_lists:
            raise OptionError(f"{lists[0]}: {doubt}. Give its names in the model's order as {named('names')}")
        return [f"{doubt}. If so, put a classes.txt with the labels' order beside them"]

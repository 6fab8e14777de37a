"""Pictures with their true boxes, whichever format they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import PictureError
from dark2onnx.base.types import Array, Size

NO_BOXES = np.zeros((0, 5))


@dataclass(frozen=True, slots=True)
class Sample:
    """One picture. Boxes are rows of x1, y1, x2, y2 and class."""

    picture: Path
    image_id: int | str  # what a COCO results file calls it
    labels: Array
    difficult: Array  # objects that are neither missed nor wrong to find: VOC's difficult ones
    crowds: Array  # COCO's crowd regions. Only COCO's figures know them
    in_fractions: bool = True  # of the picture, or else in its pixels
    size: Size | None = None  # where the annotations state one
    areas: Array | None = None  # of each label's outline, by which COCO tells small from large
    label_file: Path | None = None

    def in_pixels(self, boxes: Array, size: Size) -> Array:
        """Some of its boxes, in the pixels of the picture as it was read."""
        if self.size not in (None, size):
            raise PictureError(
                "{} is {}×{}, but its annotations are for {}×{}. ".format(self.picture, *size, *self.size or ())
                + "It was resized since, or is turned by an EXIF tag that the labelling tool ignored"
            )
        return boxes * (*size, *size, 1) if self.in_fractions else boxes


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Labelled pictures, with classes numbered as the model numbers them."""

    samples: Sequence[Sample]
    names: tuple[str, ...]
    category_ids: Sequence[int | None]  # what a COCO results file calls each class, if the dataset has it
    sources: list[str]  # the folders, list files or annotations that gave the pictures
    class_lists: list[str]  # the files that say which class each label is. With none, the model's numbers are taken
    is_by_number: bool = False  # no names confirm that the labels number the classes as the model does
    is_coco: bool = False
    unlabelled: int = 0  # pictures without a label file
    notes: list[str] = field(default_factory=list)


def from_here(path: Path) -> Path:
    """For showing a path that was found by searching: relative to the current folder, if it lies below that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

"""Pictures with Darknet label files."""

import math
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import PictureError
from dark2onnx.base.files import is_file, read_lines
from dark2onnx.base.types import Array
from dark2onnx.vision.pictures import find_pictures

_PICTURE_FOLDERS = ("images", "JPEGImages")


def list_pictures(dataset: Path) -> list[Path]:
    """The pictures of a folder, or of a list file such as Darknet's valid.txt."""
    if dataset.is_dir():
        return list(find_pictures([dataset]))
    if dataset.suffix.lower() in (".jpg", ".jpeg", ".png"):
        raise PictureError(f"{dataset} is one picture. Give a folder of labelled pictures, or a file that lists them")
    pictures = []
    for number, line in enumerate(read_lines(dataset), 1):
        if written := line.strip().replace("\\", "/"):
            # Paths are relative to where Darknet ran, which is often the folder above the list.
            places = (base / written for base in (dataset.parent, dataset.resolve().parent.parent, Path()))
            found = next((place for place in places if is_file(place)), None)
            if found is None:
                raise PictureError(f"{dataset}, line {number}: no such picture: {written[:200]}")
            pictures.append(found)
    if not pictures:
        raise PictureError(f"{dataset} lists no pictures")
    return pictures


def label_file(picture: Path) -> Path | None:
    """Beside the picture, or in a `labels` folder that mirrors `images`."""
    beside = picture.absolute().with_suffix(".txt")
    parts = beside.parts
    mirrored = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts) - 1))
        if parts[index] in _PICTURE_FOLDERS
    ]
    return next((place for place in (beside, *mirrored) if is_file(place)), None)


def read_labels(path: Path, classes: int) -> Array:
    """Rows of class, centre x, centre y, width and height, as fractions of the picture."""
    rows = []
    for number, line in enumerate(read_lines(path), 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        try:
            label, x, y, width, height = map(float, fields)
        except ValueError as error:
            raise PictureError(
                f"{path}, line {number}: expected five numbers, as in: 0 0.5 0.5 0.2 0.1 (class, centre, size)"
            ) from error
        if not (math.isfinite(label) and label.is_integer() and 0 <= label < classes):
            raise PictureError(f"{path}, line {number}: class {label:g} is not one of the model's, 0 to {classes - 1}")
        if not (-0.5 <= min(x, y) <= max(x, y) <= 1.5 and min(width, height) >= 0 and width <= 2 and height <= 2):
            raise PictureError(f"{path}, line {number}: the box must be in fractions of the picture, from 0 to 1")
        if not math.isfinite(x + y + width + height):
            raise PictureError(f"{path}, line {number}: the box is not finite")
        rows.append((label, x, y, width, height))
    return np.array(rows, np.float32).reshape(-1, 5)

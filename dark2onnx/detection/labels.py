"""Darknet label files: where those of a picture lie, and what they hold."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import FileError, PictureError
from dark2onnx.base.files import read_lines, reading
from dark2onnx.base.types import Array

LABEL_SUFFIX = ".txt"
_LABEL_FOLDERS = "[Ll][Aa][Bb][Ee][Ll][Ss]"
_PICTURE_FOLDERS = ("images", "jpegimages")
_SAMPLE_BYTES = 4096
_EXAMPLE = "as in: 0 0.5 0.5 0.2 0.1 (class, centre, size)"


class LabelFinder:
    """Finds label files beside pictures, and in `labels` folders that mirror `images` or `JPEGImages`.

    Case does not matter, since many datasets come from Windows. Each folder is listed once, so a finder does not see
    files that are written later.
    """

    def __init__(self) -> None:
        self.folders_of = cache(_label_folders)
        self._names_in = cache(_label_names)

    def files_of(self, picture: Path) -> list[Path]:
        """The label files that exist for a picture."""
        stem = picture.stem
        files: list[Path] = []
        for folder in self.folders_of(picture.parent):
            alike = self._names_in(folder).get(stem.casefold(), [])
            exact = [name for name in alike if name.startswith(stem)]
            files += [folder / name for name in exact or alike]
        return files


def _label_folders(picture_folder: Path) -> list[Path]:
    """The folder itself and its mirrors, as absolute paths. One that is only a link to another is left out."""
    absolute = Path(os.path.abspath(picture_folder))  # noqa: PTH100, as `resolve` would lose a link named `images`
    folders = [absolute]
    for ancestor in (absolute, *absolute.parents):
        if ancestor.name.casefold() in _PICTURE_FOLDERS:
            folders += [labels / absolute.relative_to(ancestor) for labels in ancestor.parent.glob(_LABEL_FOLDERS)]
    distinct: dict[Path, Path] = {}
    for folder in folders:
        if folder.is_dir():
            distinct.setdefault(folder.resolve(), folder)
    return list(distinct.values())


def _label_names(folder: Path) -> dict[str, list[str]]:
    """The names of a folder's text files, by their stem in lower case."""
    names = defaultdict(list)
    try:
        for name in sorted(os.listdir(folder)):  # noqa: PTH208, as a Path for each name is five times slower
            if name.lower().endswith(LABEL_SUFFIX):
                names[name[: -len(LABEL_SUFFIX)].casefold()].append(name)
    except OSError as error:
        raise FileError(f"{folder}: cannot be read: {error.strerror}") from error
    return names


def read_labels(path: Path, classes: int) -> Array:
    """Rows of class, centre x, centre y, width and height, as fractions of the picture. Outlines become boxes."""
    rows = []
    for number, line in enumerate(read_lines(path, errors="replace"), 1):
        if fields := _fields(line):
            try:
                rows.append(_parse_label(fields, classes))
            except ValueError as error:
                raise PictureError(f"{path}, line {number}: {error}") from error
    return np.array(rows, np.float32).reshape(-1, 5)


def leading_boxes(path: Path) -> Array:
    """The four numbers after each line's class, in a file that `read_labels` accepts."""
    lines = filter(None, map(_fields, read_lines(path, errors="replace")))
    return np.array([fields[1:5] for fields in lines], np.float32).reshape(-1, 4)


def holds_labels(path: Path) -> bool | None:
    """Whether a text file of any size starts with boxes, and not class names, a list or prose. None if it is empty."""
    with reading(path) as file:
        start = file.read(_SAMPLE_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")  # UTF-16 too
    lines = [fields for fields in map(_fields, start.splitlines()) if fields]
    return any(len(fields) >= 5 and _as_numbers(fields) for fields in lines) if lines else None


def _fields(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _as_numbers(fields: list[str]) -> list[float] | None:
    try:
        return [float(field) for field in fields]
    except ValueError:
        return None


def _parse_label(fields: list[str], classes: int) -> list[float]:
    numbers = _as_numbers(fields)
    if numbers and _is_outline(fields):
        numbers = [numbers[0], *_box_around(numbers[1:])]
    if numbers is None or len(numbers) != 5:
        raise ValueError(f"expected five numbers, {_EXAMPLE}. {_what_instead(fields, numbers)}")
    label, x, y, width, height = numbers
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(f"class {label:g} is not one of the model's, 0 to {classes - 1}")
    # Labelling tools let a box reach a little past the edge. NaN fails each of these tests.
    if not (-0.5 <= x <= 1.5 and -0.5 <= y <= 1.5 and 0 <= width <= 2 and 0 <= height <= 2):
        raise ValueError("the box must be in fractions of the picture, from 0 to 1")
    return numbers


def _is_outline(fields: list[str]) -> bool:
    """A class and three points or more, but not several boxes whose line breaks were lost."""
    is_several_boxes = len(fields) % 5 == 0 and all(field.isdecimal() for field in fields[::5])
    return len(fields) >= 7 and len(fields) % 2 == 1 and not is_several_boxes


def _box_around(outline: list[float]) -> list[float]:
    points = np.reshape(outline, (-1, 2))
    low, high = points.min(axis=0), points.max(axis=0)
    if not (low.min() >= -0.5 and high.max() <= 1.5):
        raise ValueError("an outline must be in fractions of the picture, from 0 to 1. Key points are not read")
    return [*(low + high) / 2, *(high - low)]


def _what_instead(fields: list[str], numbers: list[float] | None) -> str:
    line = " ".join(fields)[:80]
    if numbers is None and "," in line:
        return f"Write decimal points, and spaces between the numbers: {line}"
    if numbers and len(numbers) == 6:
        return "A sixth is usually a score, which makes this a detection and not a label"
    if numbers and len(numbers) > 6:
        return f"With {len(numbers)}, this is key points, several boxes, or an outline with a score"
    return f"Found: {line}"

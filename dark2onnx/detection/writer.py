"""Writes annotated pictures and label files without ever replacing the user's own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import writing
from dark2onnx.detection.results import Result
from dark2onnx.vision.drawing import annotate, save_picture
from dark2onnx.vision.pictures import read_picture


class ResultWriter:
    """Files take their picture's stem, with a number where two pictures share one."""

    def __init__(self, pictures: Sequence[Path], annotated: Path | None, labels: Path | None, overwrite: bool) -> None:
        self._pictures, self._annotated, self._labels = pictures, annotated, labels
        self._stems = _distinct_stems(pictures)
        inputs = {picture.resolve() for picture in pictures} if annotated else set()
        for folder, suffix in ((annotated, ".jpg"), (labels, ".txt")):
            for target in (folder / f"{stem}{suffix}" for stem in self._stems) if folder else ():
                if target.resolve() in inputs:
                    raise FileError(f"{target} is one of the pictures to read. Write to another folder")
                if target.exists() and not overwrite:
                    raise FileError(f"{target} exists. Write to another folder, or pass --overwrite")

    def write(self, index: int, result: Result) -> None:
        if self._annotated:
            boxes = result.as_array()[:, :4] if len(result) and result[0].box else None
            scores, ids = np.array([item.score for item in result]), np.array([item.class_id for item in result])
            names: Any = {item.class_id: item.name for item in result}
            image = annotate(read_picture(self._pictures[index], 3), boxes, scores, ids, names)
            save_picture(image, self._annotated / f"{self._stems[index]}.jpg")
        if self._labels:
            with writing(self._labels / f"{self._stems[index]}.txt") as file:
                file.write(result.as_darknet_labels().encode())


def _distinct_stems(pictures: Sequence[Path]) -> list[str]:
    own = {picture.stem.casefold() for picture in pictures}
    last_number: dict[str, int] = {}
    stems = []
    for picture in pictures:
        key = picture.stem.casefold()
        number = last_number.get(key, 0) + 1
        while number > 1 and f"{key}-{number}" in own:
            number += 1
        last_number[key] = number
        stems.append(picture.stem if number == 1 else f"{picture.stem}-{number}")
    return stems

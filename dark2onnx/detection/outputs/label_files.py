"""Writing Darknet label files, and the class names that go with them."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import is_file, read_lines, real_path, writing
from dark2onnx.detection.labels import LABEL_SUFFIX, LabelFinder
from dark2onnx.detection.outputs.destinations import Destinations, numbered
from dark2onnx.detection.outputs.request import OutputPath
from dark2onnx.detection.results import Result

_NAMES_FILE = "classes.txt"  # where labelImg, Label Studio and eval look


class LabelFiles:
    def __init__(self, target: OutputPath, destinations: Destinations, notes: list[str]) -> None:
        self._target = target
        self._destinations = destinations
        self._notes = notes
        self._truths = LabelFinder()
        self._holds_truths = cache(_holds_truths)
        self._has_second_truth = False
        self._names_path = None if target.is_file else target.path / _NAMES_FILE
        if self._names_path:
            destinations.reserve(self._names_path, "the class names")

    def path_of(self, name: str, number: int | None) -> Path:
        return self._target.path if self._target.is_file else self._target.path / numbered(name, number, LABEL_SUFFIX)

    def write_names(self, names: Sequence[str]) -> None:
        """Label files hold only numbers, so they must not join others whose numbers mean other classes."""
        if (path := self._names_path) is None:
            return
        lines = [" ".join(name.split()) for name in names]
        if is_file(path):
            self._destinations.check_not_read(path)
            earlier = [" ".join(line.split()) for line in read_lines(path, errors="replace") if line.strip()]
            # A model that was converted without names has only numbers, and the file's are better.
            if earlier == lines or lines == [f"class_{number}" for number in range(len(earlier))]:
                return
            if not self._destinations.overwrite:
                raise FileError(
                    f"{path} has other classes than the model. Write to another folder, or pass --overwrite"
                )
        with writing(path) as file:
            file.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))

    def write(self, path: Path, result: Result) -> None:
        with writing(path) as file:
            file.write(result.as_darknet_labels().encode())
        if result.file and result.time is None and not self._has_second_truth:
            self._note_second_truth(result.file.path, path)

    def _note_second_truth(self, picture: Path, written: Path) -> None:
        folders = (os.path.dirname(picture), os.path.dirname(written))  # noqa: PTH120, as `parent` is much slower
        if not self._holds_truths(*folders) or written.stem != picture.stem:
            return
        others = (file for file in self._truths.files_of(picture) if real_path(file) != real_path(written))
        if other := next(others, None):
            self._has_second_truth = True
            self._notes.append(
                f"{picture} now has two label files, {written} and {other}. "
                "eval will refuse them, and a trainer may take the predictions for the truth"
            )


def _holds_truths(picture_folder: str, folder: str) -> bool:
    """Whether eval and trainers look there. This needs a new finder, since the folder may have been made just now."""
    return real_path(Path(folder)) in map(real_path, LabelFinder().folders_of(Path(picture_folder)))

"""Darknet's .data files, which point to a project's class names, picture lists and weights folder."""

import filecmp
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from dark2onnx.base.errors import SourceError
from dark2onnx.base.files import is_file, read_lines, real_path
from dark2onnx.base.written_paths import find_written_path

_KEYS = ("classes", "names", "labels", "valid", "train", "difficult", "backup")
# A colon or a space for the "=" is taken too: Darknet would stop at the missing key, so no other reading exists.
_SETTING = re.compile(rf"\s*({'|'.join(_KEYS)})\s*[=:\s]\s*(.*)", re.IGNORECASE)
# Unlike in a cfg, a comment needs a space before it, because a path may hold these characters.
_COMMENT = re.compile(r"(^|\s)[#;].*")


@dataclass(frozen=True)
class DataFile:
    """What a .data file says.

    Each property is None if the file has no such line, and raises a SourceError if the line cannot be used.
    So a list that was left on the training machine troubles only a caller that asks for it.
    """

    path: Path
    written: Mapping[str, str]  # the text of each value

    @property
    def classes(self) -> int | None:
        """The number of classes."""
        text = self.written.get("classes")
        if text is not None and not re.fullmatch("[0-9]{1,9}", text):
            raise SourceError(f"{self.path}: classes={text[:60]} is not a whole number")
        return None if text is None else int(text)

    @property
    def names(self) -> Path | None:
        """The file of class names."""
        return self._find("names")

    @property
    def valid(self) -> Path | None:
        """The list of validation pictures."""
        return self._find("valid")

    @property
    def train(self) -> Path | None:
        """The list of training pictures."""
        return self._find("train")

    @property
    def difficult(self) -> Path | None:
        """The list whose labels `detector map` counts neither as found nor as missed."""
        return self._find("difficult")

    @property
    def backup(self) -> Path | None:
        """The folder in which training saves its weights."""
        return self._find("backup", folder=True)

    def holds(self, path: Path) -> bool:
        """Whether a path lies in this file's folder, or below it."""
        return path.parent.resolve().is_relative_to(self.path.parent.resolve())

    def _find(self, key: str, *, folder: bool = False) -> Path | None:
        if key not in self.written:
            return None
        found = find_written_path(self.written[key], self.path, folder=folder)
        if found is None:
            raise SourceError(
                f"{self.path} says {key}={self.written[key][:300]}, which is not there. "
                f"Correct the line, or put it beside {self.path.name}"
            )
        written = PureWindowsPath(self.written[key])  # which takes either kind of slash
        if folder or written.root:
            return found
        # Darknet took the path from the folder where it ran, which may be this one. But a path that leads out of this
        # file's folder may also have led into a neighbouring project.
        from_here = Path(written.as_posix())
        beside = found if self.holds(found) else self.path.parent / written.name
        if key == "names" and is_file(beside) and real_path(from_here) != real_path(found):
            return beside
        is_below_here = real_path(self.path).is_relative_to(real_path(Path()))
        for rival in (beside, from_here) if is_below_here else (beside,):
            if is_file(rival) and not filecmp.cmp(rival, found, shallow=False):
                raise SourceError(
                    f"{self.path} says {key}={self.written[key]}, which could be {found} or {rival}, and they differ. "
                    "Write the whole path of the one that is meant"
                )
        return found


def read_data_file(path: Path) -> DataFile:
    """Read a .data file. Of two lines with one key the first counts, as in Darknet."""
    written: dict[str, str] = {}
    for line in read_lines(path, errors="surrogateescape"):
        if setting := _SETTING.fullmatch(line):
            value = _COMMENT.sub("", setting[2]).strip().strip("\"'")
            if value:
                written.setdefault(setting[1].lower(), value)
    if "labels" in written:  # what a classifier takes where there are no names
        written.setdefault("names", written["labels"])
    return DataFile(path, written)

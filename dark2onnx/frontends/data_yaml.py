"""YOLOv5's data.yaml, which holds a dataset's class names and points to its pictures."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from dark2onnx.base.errors import SourceError
from dark2onnx.base.files import read_lines, real_path
from dark2onnx.base.written_paths import find_written_path

YAML_SUFFIXES = (".yaml", ".yml")
_VALIDATION_KEYS = ("val", "valid", "validation")


@dataclass(frozen=True)
class DataYaml:
    """What a data.yaml says. Every value is text, so that a class may be called `no` or `007`."""

    path: Path
    written: Mapping[str, Any]

    @property
    def names(self) -> tuple[str, ...]:
        """Empty if the file has none."""
        names = self.written.get("names") or []
        if isinstance(names, dict):
            if names.keys() != set(map(str, range(len(names)))):
                raise SourceError(f"{self.path}: names must be numbered from 0, with no gaps")
            names = [names[str(number)] for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise SourceError(f"{self.path}: names must be a list, such as [cat, dog]")
        count = self.written.get("nc")
        if names and isinstance(count, str) and count not in ("", str(len(names))):
            raise SourceError(f"{self.path} says nc: {count[:20]}, but has {len(names)} names")
        return tuple(name.strip() for name in names)

    @property
    def validation(self) -> list[Path]:
        """The folders and list files of `val`."""
        if "kpt_shape" in self.written:
            raise SourceError(f"{self.path} has kpt_shape, and labels with key points are not read")
        value = next(filter(None, map(self.written.get, _VALIDATION_KEYS)), None)
        parts = value if isinstance(value, list) else [value]
        root = self.written.get("path", "")
        if not all(isinstance(part, str) for part in (root, *parts)):
            raise SourceError(f"{self.path} has no val: line with a folder or list file of pictures. Add one")
        return [self._find(_as_path(root), _as_path(str(part))) for part in parts]

    def _find(self, root: PurePosixPath, part: PurePosixPath) -> Path:
        """Roboflow writes ../valid/images for a folder beside the file, and `path` is often another machine's."""
        own = [name for name in part.parts if name != ".."]
        written = part if PureWindowsPath(part).root else root / part
        found = [find_written_path(str(written), self.path, folder=folder) for folder in (True, False)]
        # The search takes ever shorter ends of a path, and a folder called only `images` may be another split.
        places = [place for place in found if place and (place.is_file() or _ends_with(place, own[-2:]))]
        beside = self.path.parent.joinpath(*own)
        if not PureWindowsPath(written).root and beside.exists():
            places.append(beside)
        if not places:
            raise SourceError(f"{self.path} says val: {str(written)[:300]}, which is not there. Correct the line")
        if real_path(places[0]) != real_path(places[-1]):
            raise SourceError(
                f"{self.path} says val: {written}, which could be {places[0]} or {places[-1]}. "
                "Write the whole path of the one that is meant"
            )
        return places[0]


def _as_path(written: str) -> PurePosixPath:
    return PurePosixPath(written.replace("\\", "/"))


def _ends_with(path: Path, parts: list[str]) -> bool:
    return not parts or list(path.absolute().parts[-len(parts) :]) == parts


def read_data_yaml(path: Path) -> DataYaml:
    import yaml

    try:
        document = yaml.load("\n".join(read_lines(path)), yaml.BaseLoader)  # which makes only text, lists and dicts
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise SourceError(f"{place}: not YAML: {getattr(error, 'problem', None) or error}") from error
    if not isinstance(document, dict):
        raise SourceError(f"{path} is not a data.yaml, which has lines such as val: and names:")
    return DataYaml(path, {key.lower(): value for key, value in document.items()})

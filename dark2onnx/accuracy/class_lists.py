"""Finding the lists of class names that labelling tools leave among and above the labels."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from dark2onnx.accuracy.class_names import ClassList, comparable
from dark2onnx.accuracy.coco_dataset import Category
from dark2onnx.accuracy.dataset import from_here
from dark2onnx.base.errors import Dark2OnnxError
from dark2onnx.base.files import is_file, read_lines
from dark2onnx.detection.labels import holds_labels
from dark2onnx.frontends.data_yaml import YAML_SUFFIXES, read_data_yaml

# classes.txt (labelImg, Label Studio), notes.json (Label Studio), obj.names (CVAT, Yolo_mark), _darknet.labels and
# data.yaml (Roboflow), dataset.yaml (FiftyOne), class_list.txt (OpenLabeling), labels.txt (makesense), and their like.
_OF_A_TOOL = re.compile(
    r"_?(class(es)?|labels?|names|obj|darknet)[_-]?(list|map|names)?\.(txt|names|labels)"
    r"|data(set|_config)?\.ya?ml|notes\.json",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"([0-9]+)\s*[\s:,=]\s*(.+)")  # as in "0: cat"
_OTHER_SUFFIXES = (".names", ".labels", *YAML_SUFFIXES)
_LEVELS_ABOVE = 2  # from set/images/val to set


class ClassListFinder:
    """`names` are the model's."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [comparable(name) for name in names]
        self._lists_in = cache(self._read_folder)

    def lists_for(self, top: Path, folders: Sequence[Path]) -> list[ClassList]:
        """The lists for a picture's folder and that of its labels, in the dataset whose folder is `top`.

        All within the dataset count, or else the nearest above it. A file such as coco.names may belong to anything,
        so it counts only where no tool has left one.
        """
        top, *folders = (Path(os.path.abspath(folder)) for folder in (top, *folders))  # noqa: PTH100
        inside = [*folders, *(above for folder in folders for above in folder.parents if above.is_relative_to(top))]
        outermost = top if folders[0].is_relative_to(top) else folders[0]
        # Labels in set/labels/val may have their list in set/labels, or in set however deep the pictures lie.
        inside += [above for above in folders[-1].parents if not outermost.is_relative_to(above)]
        to_labels = sum(not folders[-1].is_relative_to(above) for above in (outermost, *outermost.parents))
        levels = [dict.fromkeys(inside), *([above] for above in outermost.parents[: max(_LEVELS_ABOVE, to_labels)])]
        for is_of_a_tool in (True, False):
            for level in levels:
                if found := [item for folder in level for item in self._lists_in(folder, is_of_a_tool)]:
                    return found
        return []

    def _read_folder(self, folder: Path, is_of_a_tool: bool) -> list[ClassList]:
        try:
            names = os.listdir(folder)  # noqa: PTH208, as a Path for each label file is slow
        except OSError:  # a folder above the dataset may be another user's
            return []
        wanted = _OF_A_TOOL.fullmatch if is_of_a_tool else lambda name: name.lower().endswith(_OTHER_SUFFIXES)
        paths = [folder / name for name in sorted(filter(wanted, names)) if name[0] != "." and is_file(folder / name)]
        if is_of_a_tool:
            return [found for found in map(read_class_list, paths) if any(found.names)]
        lists = []
        for path in paths:
            with suppress(Dark2OnnxError):
                lists.append(read_class_list(path))
        as_long = [found for found in lists if len(found.names) == len(self._names)]
        return as_long or [found for found in lists if self._knows_most_of(found)]

    def _knows_most_of(self, found: ClassList) -> bool:
        """As when a project has some of the model's classes, or has gained one since the training."""
        return sum(comparable(name) in self._names for name in found.names) > len(found.names) / 2


class _Notes(msgspec.Struct):
    categories: list[Category]


def read_class_list(path: Path) -> ClassList:
    """It has no names if the file holds something else, as labels.txt does for a picture called labels.jpg."""
    names: list[str] = []
    if path.suffix.lower() in YAML_SUFFIXES:
        names = list(read_data_yaml(path).names)
    elif path.suffix.lower() == ".json":
        with suppress(msgspec.DecodeError):
            notes = msgspec.json.decode("\n".join(read_lines(path, errors="replace")), type=_Notes)
            names = [category.name for category in sorted(notes.categories, key=lambda category: category.id)]
    elif not holds_labels(path):
        names = [line.strip() for line in read_lines(path, errors="replace")]
    while names and not names[-1]:
        names.pop()
    numbered = [line for line in map(_NUMBERED.fullmatch, names) if line]
    if [line[1] for line in numbered] == list(map(str, range(len(names)))):
        names = [line[2] for line in numbered]
    return ClassList(from_here(path), tuple(names))

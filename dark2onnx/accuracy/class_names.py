"""Holding two lists of class names against each other."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named

# Darknet's coco.names has Pascal VOC's words for these classes.
_COCO_WORDS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def comparable(name: str) -> str:
    """A name without what differs between spellings of it: case, spaces, hyphens and underscores."""
    letters = re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()
    return _COCO_WORDS.get(letters, letters)


def has_names(names: Sequence[str]) -> bool:
    """Whether a model was given any, or has only class_0, class_1 and so on."""
    return any(name != f"class_{number}" for number, name in enumerate(names))


def check_same_order(first: Sequence[str], first_owner: object, second: Sequence[str], second_owner: object) -> None:
    """Classes may have been renamed. But one name under two numbers would score one class against another."""
    if clash := _first_clash(first, second):
        raise OptionError(
            f"{first[clash[0]]} is class {clash[0]} in {first_owner}, but class {clash[1]} in {second_owner}. "
            "Both must number the classes alike, or have the same names: correct the one that is wrong"
        )


def _first_clash(first: Sequence[str], second: Sequence[str]) -> tuple[int, int] | None:
    """The two numbers of a name that the lists have in different places."""
    others = [comparable(name) for name in second]
    numbers = {name: number for number, name in enumerate(others) if name}
    for number, name in enumerate(map(comparable, first)):
        if name in numbers and others[number : number + 1] != [name]:
            return number, numbers[name]
    return None


@dataclass(frozen=True, eq=False)
class ClassList:
    """The names of the numbers in some label files."""

    path: Path
    names: tuple[str, ...]

    def renames(self, model: Sequence[str]) -> bool:
        """Whether these are a model's classes in its order, perhaps under other names."""
        return len(self.names) == len(model) and _first_clash(model, self.names) is None

    def model_classes(self, used: Sequence[int], model: Sequence[str]) -> dict[int, int]:
        """The model's class for each number that the labels use: by name, or else by number if no name objects."""
        if self.renames(model):
            return {number: number for number in used}
        wanted = [comparable(name) for name in model]
        by_name = {name: number for number, name in enumerate(wanted) if name and wanted.count(name) == 1}
        found = {number: by_name.get(comparable(name)) for number, name in enumerate(self.names)}
        numbers = {number: own for number in used if (own := found.get(number)) is not None}
        if len(numbers) == len(used):
            return numbers
        check_same_order(model, "the model", self.names, self.path)
        unknown = [number for number in used if number in found and number not in numbers]
        if unknown and (has_names(model) or len(self.names) < len(model) or unknown[-1] >= len(model)):
            raise OptionError(
                f"{self.path} has {len(self.names)} classes and the model {len(model)}, none of which is "
                f"{self.names[unknown[-1]]}. If the model has it under another name, say so with {named('names')}"
            )
        return {number: number for number in used}


def model_classes(lists: Sequence[ClassList], used: Sequence[int], model: Sequence[str]) -> dict[int, int]:
    """As `ClassList.model_classes`, for labels that have any number of lists."""
    readings = [item.model_classes(used, model) for item in lists]
    for item, reading in zip(lists, readings, strict=True):
        if reading != readings[0]:
            raise OptionError(
                f"{lists[0].path} and {item.path} number the classes differently. Remove the one that is not the truth"
            )
    return readings[0] if readings else {number: number for number in used}

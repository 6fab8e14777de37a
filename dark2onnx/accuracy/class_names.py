"""Holding two lists of class names against each other."""

import re
import unicodedata
from collections.abc import Sequence

from dark2onnx.base.errors import OptionError

# Darknet's coco.names has Pascal VOC's words for these classes.
_COCO_WORDS = {"motorbike": "motorcycle", "aeroplane": "airplane", "sofa": "couch", "tvmonitor": "tv"}


def comparable(name: str) -> str:
    """A name without what differs between spellings of it: case, spaces, hyphens and underscores."""
    letters = re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()
    return _COCO_WORDS.get(letters, letters)


def check_same_order(first: Sequence[str], first_owner: object, second: Sequence[str], second_owner: object) -> None:
    """Classes may have been renamed. But one name under two numbers would score one class against another."""
    others = [comparable(name) for name in second]
    numbers = {name: number for number, name in enumerate(others) if name}
    for number, name in enumerate(map(comparable, first)):
        if name in numbers and others[number : number + 1] != [name]:
            raise OptionError(
                f"{first[number]} is class {number} in {first_owner}, but class {numbers[name]} in {second_owner}. "
                "Both must number the classes alike: correct the one that is wrong"
            )

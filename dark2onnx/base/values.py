"""Parsers of options. Each takes the name that messages use and a value, and returns the value in one plain form."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from dark2onnx.base import limits
from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size

Parser = Callable[[str, Any], Any]
Kind = TypeVar("Kind")


def check_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a Literal."""
    allowed = get_args(choices)
    if not isinstance(value, str | Integral) or value not in allowed:
        raise OptionError(f"{name} must be one of {', '.join(map(str, allowed))}, not {value!r}")


def one_of(choices: Any) -> Parser:
    def parse(name: str, value: object) -> object:
        check_choice(name, value, choices)
        return next(choice for choice in get_args(choices) if choice == value)  # a plain one for a NumPy scalar

    return parse


def fraction(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise OptionError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)


def whole_number(name: str, value: object, low: int, high: int) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,18}", text) or not low <= int(text) <= high:
        raise OptionError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(text)


def between(low: int, high: int) -> Parser:
    return lambda name, value: whole_number(name, value, low, high)


def switch(name: str, value: object) -> bool:
    if not isinstance(value, Integral) or value not in (True, False):
        raise OptionError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise OptionError(f"{name} must be text, not {value!r}")
    return value


def as_path(name: str, value: object) -> Path:
    """`name` is what the message calls the argument."""
    written = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(written, str):
        raise OptionError(f"{name} must be a path, not {type(value).__name__}")
    if "\0" in written:
        raise OptionError(f"{name} must be a path, which cannot hold a NUL character")
    return Path(written)


file_path = as_path


def check_type(name: str, value: object, kind: type[Kind], source: str) -> Kind:
    """For an argument of the Python API. `source` says where to get a right one."""
    if not isinstance(value, kind):
        raise OptionError(f"{name} must be a {kind.__name__}, as {source} gives, not {type(value).__name__}")
    return value


def items(name: str, value: object) -> list[Any]:
    """A list as Python or the command line gives it: a sequence, one value, or text with commas."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")] if value else []
    if value is None:
        return []
    if isinstance(value, Real):
        return [value]
    if not isinstance(value, Iterable):
        raise OptionError(f"{name} must be a list, not {value!r}")
    return list(value)


def parse_size(size: object) -> Size | Literal["dynamic"] | None:
    """Read `WxH`, one side of a square, a (width, height) pair or `dynamic`."""
    if size is None:
        return None
    if isinstance(size, str) and size == "dynamic":
        return "dynamic"
    sides = re.split("[xX×]", str(size)) if isinstance(size, str | Integral) else size
    if not isinstance(sides, Sequence) or len(sides) not in (1, 2):
        raise OptionError(f"{named('size')} must be WxH, such as 608x416, or dynamic, not {size!r}")
    width, height = (whole_number(named("size"), side, 1, limits.TENSOR_ELEMENTS) for side in (sides[0], sides[-1]))
    return width, height


def input_size(name: str, value: object) -> Size | Literal["dynamic"] | None:
    return parse_size(value)

"""The options of `Detector` and `detect`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypedDict

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.spelling import named
from dark2onnx.base.values import between, fraction, items, one_of
from dark2onnx.model.options.running import RunOptions, ShapeOptions

Color = Literal["rgb", "bgr"]
Classes = Sequence[str | int] | str | int

_GROUP = "Detections"


def _classes(name: str, value: object) -> tuple[str | int, ...]:
    listed = items(name, value)
    if any(isinstance(item, bool) or not isinstance(item, str | Integral) for item in listed):
        raise OptionError(f"{name} must list class names or numbers, not {value!r}")
    return tuple(item if isinstance(item, str) else int(item) for item in listed)


def class_numbers(classes: Classes, names: Sequence[str]) -> list[int]:
    """The numbers of the given classes. A name stands for every class that has it."""
    numbers = set[int]()
    for wanted in _classes(named("classes"), classes):
        if wanted in names:
            numbers.update(number for number, name in enumerate(names) if name == wanted)
        elif str(wanted).isdecimal() and len(str(wanted)) < 10 and int(wanted) < len(names):
            numbers.add(int(wanted))
        else:
            listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
            raise OptionError(
                f"{named('classes')}: this model has no class {wanted!r}. It has 0 to {len(names) - 1}: {listed}"
            )
    return sorted(numbers)


@dataclass(frozen=True, kw_only=True)
class FilterOptions(OptionSet):
    """Which detections to give. Each call can change these."""

    score_threshold: float | None = option(
        None, fraction, "Keep scores above this. Default: as converted, usually 0.25; none for a classifier.", _GROUP
    )
    iou_threshold: float | None = option(
        None, fraction, "Suppress overlaps above this. Default: as converted, usually 0.45.", _GROUP
    )
    max_detections: int | None = option(
        None, between(1, 10**9), "Keep only this many per picture. For a classifier, the default is 5.", _GROUP
    )
    classes: Sequence[str | int] = option(
        (), _classes, "Keep only these classes, by name or number. Default: all.", _GROUP, "A,B…"
    )


class Filters(TypedDict, total=False):
    """FilterOptions as the type of keywords, for methods with overloads, which `takes` cannot describe."""

    score_threshold: float | None
    iou_threshold: float | None
    max_detections: int | None
    classes: Classes | None


@dataclass(frozen=True, kw_only=True)
class DetectOptions(FilterOptions, ShapeOptions, RunOptions):
    color: Color = option("rgb", one_of(Color), "The order of an array's channels: rgb, or bgr as in OpenCV.", None)

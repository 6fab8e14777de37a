"""The options of `Detector` and `detect`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypedDict

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size, SizeOption
from dark2onnx.base.values import between, fraction, items, one_of, parse_size, switch
from dark2onnx.foreign.options import ForeignOptions
from dark2onnx.model.options.running import RunOptions, ShapeOptions

Color = Literal["rgb", "bgr"]
Classes = Sequence[str | int] | str | int
ClassThresholds = Mapping[Any, float] | str  # by a class's name or number

_GROUP = "Detections"
_SMALLEST_TILE = 32


def _classes(name: str, value: object) -> tuple[str | int, ...]:
    listed = items(name, value)
    if any(isinstance(item, bool) or not isinstance(item, str | Integral) for item in listed):
        raise OptionError(f"{name} must list class names or numbers, not {value!r}")
    return tuple(item if isinstance(item, str) else int(item) for item in listed)


def _class_thresholds(name: str, value: object) -> dict[str | int, float]:
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif isinstance(value, str):
        pairs = [_name_and_number(name, item) for item in items(name, value)]
    else:
        raise OptionError(f"{name} must map class names or numbers to thresholds, not {value!r}")
    classes = _classes(name, [wanted for wanted, _ in pairs])
    if len(set(classes)) < len(classes):
        raise OptionError(f"{name} has {max(classes, key=classes.count)} twice")
    return {wanted: fraction(f"{name}: {wanted}", number) for wanted, (_, number) in zip(classes, pairs, strict=True)}


def _name_and_number(name: str, item: str) -> tuple[str, float]:
    wanted, _, number = item.rpartition("=")
    if wanted:
        with suppress(ValueError):
            return wanted.strip(), float(number)
    raise OptionError(f"{name} must be like person=0.4,car=0.3, and {item!r} is not")


def _tile_size(name: str, value: object) -> Size:
    with suppress(OptionError):
        size = parse_size(value)
        if isinstance(size, tuple) and min(size) >= _SMALLEST_TILE:
            return size
    raise OptionError(f"{name} must be WxH, such as 640x640, with sides of {_SMALLEST_TILE} or more, not {value!r}")


def class_numbers(classes: Classes, names: Sequence[str], option_name: str = "classes") -> list[int]:
    """The numbers of the given classes. A name stands for every class that has it."""
    numbers = set[int]()
    for wanted in _classes(named(option_name), classes):
        if wanted in names:
            numbers.update(number for number, name in enumerate(names) if name == wanted)
        elif str(wanted).isdecimal() and len(str(wanted)) < 10 and int(wanted) < len(names):
            numbers.add(int(wanted))
        else:
            listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
            raise OptionError(
                f"{named(option_name)}: this model has no class {wanted!r}. It has 0 to {len(names) - 1}: {listed}"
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
    class_thresholds: ClassThresholds | None = option(
        None, _class_thresholds, "Score thresholds for some classes, such as person=0.4,car=0.3.", _GROUP, "A=X,B=Y…"
    )
    agnostic_nms: bool = option(False, switch, "Suppress overlaps across classes too.", _GROUP)


class Filters(TypedDict, total=False):
    """FilterOptions as the type of keywords, for methods with overloads, which `takes` cannot describe."""

    score_threshold: float | None
    iou_threshold: float | None
    max_detections: int | None
    classes: Classes | None
    class_thresholds: ClassThresholds | None
    agnostic_nms: bool | None


@dataclass(frozen=True, kw_only=True)
class TileOptions(OptionSet):
    tiles: bool = option(False, switch, "Also look at overlapping tiles, to find small objects.", _GROUP)
    tile_size: SizeOption = option(
        None, _tile_size, "Use tiles of this size, in the picture's pixels. Default: the input size.", _GROUP, "WxH"
    )


@dataclass(frozen=True, kw_only=True)
class DetectOptions(ForeignOptions, TileOptions, FilterOptions, ShapeOptions, RunOptions):
    color: Color = option("rgb", one_of(Color), "The order of an array's channels: rgb, or bgr as in OpenCV.", None)

    def keywords_once_kept(self) -> dict[str, Any]:
        """For opening the model again, whose metadata by then holds what the other keywords said."""
        return {name: value for name, value in self.keywords().items() if name not in ForeignOptions.declarations()}

"""Arguments and options that several commands share, and the options that follow from an OptionSet."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import Field, replace
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typer import Argument, Option

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import RARE, Declaration, OptionSet
from dark2onnx.base.spelling import flag_of
from dark2onnx.model.options.source import SourceOptions

SOURCE_FILES = "[DATA] SOURCE [WEIGHTS]"
SOURCE_HELP = (
    "SOURCE is a Darknet .cfg, a YOLOv5 or YOLOv7 .pt, a .wts, or a CornerNet checkpoint. "
    "A cfg's WEIGHTS default to the .weights file beside it. A Darknet .data file may come first, for the class names."
)
SourceFiles = Annotated[list[Path], Argument(metavar=SOURCE_FILES, help=SOURCE_HELP)]
ModelPath = Annotated[Path, Argument(metavar="MODEL.onnx", help="A model written by convert.")]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the pictures over a Ray cluster.", rich_help_panel=RARE)
]
Font = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="A font for the captions. Default: an installed one that has the letters.",
        rich_help_panel=RARE,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]

_METAVARS = {int: "N", float: "X"}


def split_source_files(files: Sequence[Path], reading: SourceOptions) -> tuple[Path, SourceOptions]:
    """The source, and the options with the other files filled in."""
    if files[0].suffix.lower() == ".data":
        if reading.names:
            raise OptionError(f"{files[0]} and --names both give the class names. Leave one out")
        if len(files) == 1:
            raise OptionError(f"{files[0]} describes no network. Give the cfg after it, and then the weights")
        reading = replace(reading, names=files[0])
        files = files[1:]
    if len(files) > 2:
        raise OptionError(f"{files[2]} is one file too many. The order is {SOURCE_FILES}")
    return files[0], replace(reading, weights=files[1] if len(files) == 2 else None)


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter whose type is an OptionSet with that set's options. Sets may share an option."""
    own = inspect.signature(command).parameters
    sets = {
        name: item.annotation
        for name, item in own.items()
        if isinstance(item.annotation, type) and issubclass(item.annotation, OptionSet)
    }
    plain = [item.replace(kind=item.KEYWORD_ONLY) for name, item in own.items() if name not in sets]
    declared = {
        item.name: item for kind in sets.values() for item in kind.option_fields() if item.metadata["declaration"].group
    }

    @wraps(command)
    def run(**given: Any) -> None:
        values = {name: given.pop(name) for name in declared}
        for name, value in values.items():
            if _is_list(declared[name]) and value:
                values[name] = ",".join(value)
        for name, kind in sets.items():
            given[name] = kind(**{key: value for key, value in values.items() if key in kind.declarations()})
        command(**given)

    parameters = [*plain, *map(_parameter, declared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {item.name: item.annotation for item in parameters}
    return run


def _is_list(item: Field[Any]) -> bool:
    return get_origin(item.type) is Sequence


def _parameter(item: Field[Any]) -> inspect.Parameter:
    """Typer reads switches and numbers. Anything else reaches the option's own parser as text."""
    declared: Declaration = item.metadata["declaration"]
    members = get_args(item.type) if get_origin(item.type) in (Union, UnionType) else (item.type,)
    kind: Any = members[0] if len({*members} - {NoneType}) == 1 else str
    metavar = declared.metavar
    text = declared.help
    if _is_list(item):
        kind = list[str]
    elif get_origin(kind) is Literal:
        text += f" One of: {', '.join(map(str, get_args(kind)))}."
        metavar = metavar or "NAME"
        kind = str
    elif kind not in (bool, int, float):
        kind = str
    if kind is not bool and item.default not in (None, (), ""):
        text += f" Default: {item.default}."
    settings = {"help": text, "metavar": metavar or _METAVARS.get(kind), "rich_help_panel": declared.group}
    annotation = Annotated[kind | None, Option(flag_of(item.name), **settings)]
    return inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

"""Declaring an option once, as a field of a dataclass.

The Python keyword (`takes`) and the command-line option (`cli/parameters.py`) follow from it.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from dark2onnx.base.spelling import named
from dark2onnx.base.values import Parser

RARE = "Rarely needed"  # the last heading in --help

Keywords = ParamSpec("Keywords")
First = TypeVar("First")
Second = TypeVar("Second")
Returned = TypeVar("Returned")
Chosen = TypeVar("Chosen", bound="OptionSet")


@dataclass(frozen=True)
class Declaration:
    parse: Parser
    help: str
    group: str | None  # the heading in --help. None keeps the option off the command line
    metavar: str | None


def option(default: Any, parse: Parser, help: str, group: str | None, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"declaration": Declaration(parse, help, group, metavar)})


@dataclass(frozen=True)
class OptionSet:
    """A frozen dataclass whose fields are made by `option`. Making one parses and checks each value.

    None stands for an option that is not given, and so does False for a switch that is off anyway.
    """

    _given: frozenset[str] = field(default=frozenset(), kw_only=True, compare=False, repr=False)

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        options = super().__new__(cls)
        # `dataclasses.replace` passes every field, so there `_given` says which were given before.
        vars(options)["_passed"] = keywords.get("_given", frozenset(keywords))
        return options

    def __post_init__(self) -> None:
        passed = vars(self).pop("_passed")
        given = set()
        for item in self.option_fields():
            value = getattr(self, item.name)
            if value is None and item.default is not MISSING:
                value = item.default
            else:
                value = item.metadata["declaration"].parse(named(item.name), value)
                if not _is_default(value, item.default) or (item.name in passed and value is not False):
                    given.add(item.name)
            object.__setattr__(self, item.name, value)
        object.__setattr__(self, "_given", frozenset(given))

    @classmethod
    def option_fields(cls) -> list[Field[Any]]:
        return [item for item in fields(cls) if item.metadata]

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {item.name: item.metadata["declaration"] for item in cls.option_fields()}

    def given(self) -> set[str]:
        """The names of the options that were given, also at their default values."""
        return set(self._given)

    def keywords(self, kind: "type[OptionSet] | None" = None) -> dict[str, Any]:
        """The options that were given, by name: all of them, or those that `kind` also declares."""
        return {name: getattr(self, name) for name in (kind or self).declarations() if name in self._given}


def _is_default(value: object, default: object) -> bool:
    return isinstance(value, str | int | float | tuple) and value == default  # an array would compare by element


def _with_keywords(help: str) -> str:
    return re.sub(r"--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), help)


class takes(Generic[Keywords, Chosen]):
    """Turns a function's last parameter, an OptionSet, into that set's keywords, with their types and help."""

    def __init__(self, kind: Callable[Keywords, Chosen]) -> None:
        self._kind: Any = kind

    @overload
    def __call__(
        self, function: Callable[[First, Chosen], Returned]
    ) -> Callable[Concatenate[First, Keywords], Returned]: ...

    @overload
    def __call__(
        self, function: Callable[[First, Second, Chosen], Returned]
    ) -> Callable[Concatenate[First, Second, Keywords], Returned]: ...

    def __call__(self, function: Callable[..., Returned]) -> Callable[..., Returned]:
        own = inspect.signature(function)
        leading = list(own.parameters.values())[:-1]
        declarations = self._kind.declarations()
        options = [
            item for item in inspect.signature(self._kind.__init__).parameters.values() if item.name in declarations
        ]
        signature = own.replace(parameters=[*leading, *options])

        @wraps(function)
        def with_keywords(*arguments: Any, **keywords: Any) -> Returned:
            given = signature.bind(*arguments, **keywords).arguments
            values = [given.pop(parameter.name) for parameter in leading]
            return function(*values, self._kind(**given))

        lines = [
            textwrap.fill(
                f"{name}: {_with_keywords(declared.help)}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
            for name, declared in declarations.items()
        ]
        with_keywords.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Options:", *lines])
        with_keywords.__signature__ = signature  # type: ignore[attr-defined]
        return with_keywords

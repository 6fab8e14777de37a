"""Declaring an option once, as a field of a dataclass.

The Python keyword (`takes`), the command-line option (`cli/parameters.py`) and the stored metadata follow from it.
"""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from dark2onnx.base.values import Parser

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
    stored: bool  # in a model's metadata


def option(
    default: Any, parse: Parser, help: str, group: str | None, metavar: str | None = None, *, stored: bool = False
) -> Any:
    return field(default=default, metadata={"declaration": Declaration(parse, help, group, metavar, stored)})


def flag_of(name: str) -> str:
    return name.replace("_", "-")


@dataclass(frozen=True)
class OptionSet:
    """A frozen dataclass whose fields are made by `option`. Making one parses and checks each value."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value = getattr(self, item.name)
            if value is not None or item.default is not None:
                object.__setattr__(self, item.name, item.metadata["declaration"].parse(flag_of(item.name), value))

    @classmethod
    def declarations(cls) -> dict[str, Declaration]:
        return {item.name: item.metadata["declaration"] for item in fields(cls)}

    def changed(self) -> set[str]:
        """The names of the options that differ from their defaults."""
        return {item.name for item in fields(self) if getattr(self, item.name) != item.default}

    def stored(self) -> dict[str, Any]:
        """The values that a model's metadata holds, by name."""
        return {name: getattr(self, name) for name, declared in self.declarations().items() if declared.stored}

    def keywords(self, kind: "type[OptionSet] | None" = None) -> dict[str, Any]:
        """The values by name: all of them, or those that `kind` also declares."""
        own = self.declarations()
        return {name: getattr(self, name) for name in (kind or self).declarations() if name in own}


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
        signature = own.replace(parameters=[*leading, *inspect.signature(self._kind).parameters.values()])

        @wraps(function)
        def with_keywords(*arguments: Any, **keywords: Any) -> Returned:
            given = signature.bind(*arguments, **keywords).arguments
            values = [given.pop(parameter.name) for parameter in leading]
            return function(*values, self._kind(**given))

        lines = [
            textwrap.fill(f"{name}: {declared.help}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
            for name, declared in self._kind.declarations().items()
        ]
        with_keywords.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", "Options:", *lines])
        with_keywords.__signature__ = signature  # type: ignore[attr-defined]
        return with_keywords

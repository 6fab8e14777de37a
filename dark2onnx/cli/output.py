"""Printing. Names and paths come from users' files, so nothing is read as markup or passed on as a control code."""

import json
import math
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from dark2onnx.base.errors import Dark2OnnxError

Item = TypeVar("Item")


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a file or a pipe has no edge to wrap at
    return console


def _plain(text: object, style: str = "") -> Text:
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(text))
    encoding = sys.stdout.encoding or "utf-8"
    return Text(shown.encode(encoding, "replace").decode(encoding), style)


def say(text: object = "", style: str = "") -> None:
    _console().print(_plain(text, style), soft_wrap=True)


def fact(label: str, text: object) -> None:
    _console().print(_plain(f"  {label:<11}", "dim") + _plain(text), soft_wrap=True)


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        _console(stderr=True).print(_plain("note: ", "yellow") + _plain(text), soft_wrap=True)


def complain(text: str) -> None:
    _console(stderr=True).print(_plain("error: ", "bold red") + _plain(text), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose title starts with > is set flush right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in columns:
        grid.add_column(_plain(title.lstrip(">")), justify="right" if title[:1] == ">" else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_plain, row))
    _console().print(grid)


@contextmanager
def json_list(key: str, **facts: object) -> Iterator[Callable[[Any], None]]:
    """One document, begun at its first item and printed item by item, so that memory does not grow.

    An error after that still closes it.
    """
    begun, ending = False, ""

    def add(item: Any) -> None:
        nonlocal begun
        print("," if begun else to_json(facts | {key: []}).removesuffix("]}"), to_json(item), sep="\n", end="")
        begun = True

    try:
        yield add
    except Dark2OnnxError as error:
        ending = f', "error": {to_json(str(error))}'
        raise
    finally:
        if begun:
            print(f"\n]{ending}}}")


def to_json(document: Any) -> str:
    return json.dumps(_finite(document))


def _finite(value: Any) -> Any:
    """JSON has no infinity, so it becomes null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def progress(items: Iterable[Item], total: int) -> Iterable[Item]:
    console = _console(stderr=True)
    if not console.is_terminal or total < 2:
        yield from items
        return
    # Output for a terminal is printed above the bar. Output for a file or a pipe must stay on standard output.
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(items, total, description="Pictures")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def command_line(*words: object) -> str:
    return shlex.join(["dark2onnx", *(str(word) for word in words if word is not None)])

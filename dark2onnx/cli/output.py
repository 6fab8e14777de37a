"""Printing. Names and paths come from users' files, so nothing is read as markup or passed on as a control code."""

import json
import math
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dark2onnx.base import shell
from dark2onnx.base.addresses import hide_secrets_in
from dark2onnx.base.errors import Dark2OnnxError
from dark2onnx.cli.process import Stopped, command_arguments, encodable, uninterrupted

Item = TypeVar("Item")

_NO_EDGE = 1_000_000


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = _NO_EDGE  # a line in a file or a pipe stays whole, for grep
    return console


def printable(text: object) -> str:
    """With control codes spelled out, and so any letters that the terminal cannot show."""
    shown = str(text)
    if not shown.isprintable():
        shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in shown)
    return encodable(shown, sys.stdout)


def _paragraph(label: Text, text: object, style: str = "", *, indent: int = 2, stderr: bool = False) -> None:
    """Lines are broken between words only, so that a path or a number can still be copied."""
    console = _console(stderr)
    wrapper = textwrap.TextWrapper(
        console.width, " " * len(label), " " * indent, break_long_words=False, break_on_hyphens=False
    )
    lines = []
    for line in printable(text).split("\n"):
        lines.append(wrapper.fill(line))
        wrapper.initial_indent = ""
    console.print(Text.assemble(label, ("\n".join(lines)[len(label) :], style)), soft_wrap=True)


def say(text: object = "", style: str = "") -> None:
    _paragraph(Text(), text, style)


def fact(label: str, text: object) -> None:
    """One line of a summary."""
    heading = Text(f"  {printable(label):<10} ", "dim")
    _paragraph(heading, text, indent=len(heading))


def notes(texts: Iterable[str]) -> None:
    for text in texts:
        _paragraph(Text("note: ", "yellow"), text, stderr=True)


def without_secrets(text: str) -> str:
    return hide_secrets_in(text, command_arguments)


def complain(text: str) -> None:
    _paragraph(Text("error: ", "bold red"), without_secrets(text), stderr=True)


def suggest(label: str, *words: object) -> None:
    """A dark2onnx command to run. It stays on one line, since each shell continues a line in its own way."""
    emit(f"{label} {printable(command_line(*words))}\n")


def command_line(*words: object) -> str:
    return shell.join(word for word in ("dark2onnx", *words) if word is not None)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose title starts with > is set flush right. In a narrow terminal, cells wrap between words."""
    console = _console()
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for title in columns:
        grid.add_column(Text(printable(title.lstrip(">"))), justify="right" if title.startswith(">") else "left")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    needed = console.measure(grid, options=console.options.update_width(_NO_EDGE))
    if needed.maximum > console.width:  # left to itself, rich would cut a path or a number to fit
        console.width = max(console.width, needed.minimum)
        for column in grid.columns:
            longest_word = max(console.measure(text).minimum for text in (column.header, *column.cells))
            column.min_width = longest_word
            if all(console.measure(text).maximum <= longest_word for text in column.cells):
                column.width = longest_word
    console.print(grid, crop=False)


def emit(text: str) -> None:
    """Print ready-made lines at once and whole. This is many times faster than `say`."""
    with uninterrupted():
        sys.stdout.write(text)
        sys.stdout.flush()


@contextmanager
def json_list(
    key: str, ending: Callable[[], dict[str, object]] = dict, **facts: object
) -> Iterator[Callable[[Any], None]]:
    """One document, begun at its first item and printed item by item, so that memory does not grow.

    `facts` stand before the list, and what `ending` gives after it. Whatever cuts the list short, the
    document is closed, with an `error` key.
    """
    opening = to_json(facts | {key: []}).removesuffix("]}")
    begun = False

    def add(item: Any) -> None:
        nonlocal begun
        with uninterrupted():
            emit(f"{',' if begun else opening}\n{to_json(item)}")
            begun = True

    def close(last: dict[str, object]) -> None:
        rest = "".join(f", {to_json(name)}: {to_json(value)}" for name, value in last.items())
        emit(f"{'' if begun else opening}\n]{rest}}}\n")

    try:
        yield add
    except BaseException as error:
        if begun:
            close(ending() | {"error": _cause(error)})
        raise
    close(ending())


@contextmanager
def json_lines() -> Iterator[Callable[[Any], None]]:
    """One object a line. Whatever cuts the lines short, the last is an object with an `error` key."""
    begun = False

    def add(item: Any) -> None:
        nonlocal begun
        begun = True
        emit(f"{to_json(item)}\n")

    try:
        yield add
    except BaseException as error:
        if begun:
            add({"error": _cause(error)})
        raise


def _cause(error: BaseException) -> str:
    return without_secrets(str(error) if isinstance(error, Dark2OnnxError | Stopped) else repr(error))


def to_json(document: Any) -> str:
    """In ASCII, which every terminal takes. msgspec is five times faster, but escapes nothing and takes fewer types."""
    with suppress(TypeError, UnicodeError):
        return msgspec.json.format(msgspec.json.encode(document), indent=0).decode("ascii")
    return json.dumps(_finite(document))


def _finite(value: Any) -> Any:
    """JSON has no infinity, so it becomes null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def progress(items: Iterable[Item], total: int | None = None, unit: str = "pictures") -> Iterator[Item]:
    """Count items on the terminal as they are taken. With a `total`, there is also the time left."""
    console = _console(stderr=True)
    if not console.is_terminal or total in (0, 1):
        yield from items
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

    counted = "{task.completed:,.0f}" + ("" if total is None else f" of {total:,}")
    clock = TimeElapsedColumn() if total is None else TimeRemainingColumn()
    columns = (BarColumn(), TextColumn(f"{counted} {unit}"), clock)
    # Output for a terminal is printed above the bar. Output for a file or a pipe must stay on standard output.
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(unit, total=total)
        for item in items:
            yield item
            bar.advance(task)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"

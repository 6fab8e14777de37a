"""The layout of --help: options under their headings, with the value that each takes and no Python types."""

import textwrap
from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperGroup

from dark2onnx.base.errors import OptionError

_INDENT = 26


def _write_section(formatter: Any, heading: str, rows: list[tuple[str, str]]) -> None:
    """Typer's own list would break names such as --max-loss at their hyphens."""
    formatter.write(f"\n{heading}:\n")
    for term, text in rows:
        lines = textwrap.wrap(text, max(formatter.width - _INDENT, 20), break_on_hyphens=False) or [""]
        if len(term) > _INDENT - 4:
            lines.insert(0, "")
        formatter.write(f"  {term:<{_INDENT - 2}}{lines[0]}".rstrip() + "\n")
        formatter.write("".join(f"{' ' * _INDENT}{line}\n" for line in lines[1:]))


def _write_parameters(command: Any, context: Any, formatter: Any) -> None:
    sections: dict[str, list[tuple[str, str]]] = {}
    for parameter in command.get_params(context):
        text = parameter.help or ""
        if parameter.param_type_name == "argument":
            sections.setdefault("Arguments", []).append((_placeholder(parameter), text))
            continue
        flags = ", ".join(sorted(parameter.opts, key=len))
        if not parameter.is_flag:
            flags += f" {_placeholder(parameter)}"
            text += "" if parameter.default in (None, "") else f" Default: {parameter.default}."
        heading = getattr(parameter, "rich_help_panel", None)
        sections.setdefault(heading if isinstance(heading, str) else "Options", []).append((flags, text))
    for heading, rows in sections.items():
        _write_section(formatter, heading, rows)


def _placeholder(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                raise OptionError(f"{max(option.opts, key=len)} is given {count} times. Give it once")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [_placeholder(item) for item in self.params if item.param_type_name == "argument"]
        return [*arguments, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_parameters(self, ctx, formatter)


class Program(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows = [(name, (command.help or "").partition("\n")[0]) for name, command in self.commands.items()]
        _write_section(formatter, "Commands", rows)
        _write_parameters(self, ctx, formatter)

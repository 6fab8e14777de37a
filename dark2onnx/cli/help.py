"""What --help and a usage error show. Typer draws the help."""

import inspect
from collections import Counter
from typing import Any

import typer
from rich.markup import escape
from typer.core import TyperCommand, TyperGroup

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import RARE
from dark2onnx.cli.hints import check_assignments, hint_for
from dark2onnx.model.options.running import RUNNING

# Headings that are not listed stand before these.
_LAST_HEADINGS = (RUNNING, RARE)
_UsageError: Any = typer.BadParameter.__base__  # typer does not export it, and its module depends on the version


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Mistakes are reported as all other bad input is: unbroken, and without the secrets of an address."""
        check_assignments(args, self)
        try:
            self._refuse_repeats(ctx, args)
            return super().parse_args(ctx, args)
        except _UsageError as error:
            name = getattr(error, "option_name", "")
            hint = hasattr(error, "possibilities") and hint_for(name, self)
            message = f"No such option: {name}. {hint}" if hint else error.format_message()
            raise OptionError(f"{message}\nSee `{ctx.command_path} --help`") from error

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and not option.multiple:
                raise OptionError(f"{max(option.opts, key=len)} is given {count} times. Give it once")

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(item.metavar) for item in self.params if item.param_type_name == "argument"), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        paragraphs = [text.replace("\n", " ") for text in inspect.cleandoc(self.help or "").split("\n\n")]
        self.params.sort(key=_rank)
        parameters: list[Any] = self.get_params(ctx)
        for item in parameters:
            if item.param_type_name == "argument":  # its panel would show a Python type
                item.hidden = True
                paragraphs.append(f"{item.metavar}: {item.help}")
            item.help = escape(item.help or "")
        self.help = escape("\n\n".join(paragraphs))
        _hide_flag_types(parameters)
        super().format_help(ctx, formatter)


class Program(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_flag_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_flag_types(parameters: list[Any]) -> None:
    for item in parameters:
        if getattr(item, "is_flag", False):
            item.metavar = " "


def _rank(parameter: Any) -> tuple[int, bool]:
    heading = parameter.rich_help_panel
    return _LAST_HEADINGS.index(heading) if heading in _LAST_HEADINGS else -1, parameter.name == "ray"

"""The command line: thin commands, and the only code that prints. Each imports its heavy parts when it runs."""

import sys
from typing import Annotated

import typer

from dark2onnx.base.errors import AccuracyError, Dark2OnnxError
from dark2onnx.base.spelling import naming_flags
from dark2onnx.cli import bench, bundle, convert, detect, evaluate, inspect, verify
from dark2onnx.cli.help import Command, Program
from dark2onnx.cli.output import complain
from dark2onnx.cli.process import as_program, typed_arguments
from dark2onnx.version import __version__

_COMMANDS = {
    "convert": convert,
    "verify": verify,
    "inspect": inspect,
    "detect": detect,
    "eval": evaluate,
    "bench": bench,
    "bundle": bundle,
}

app = typer.Typer(
    cls=Program, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="rich"
)
for name, module in _COMMANDS.items():
    app.command(name, cls=Command)(module.command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dark2onnx {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn Darknet, YOLOv5, YOLOv7 and CornerNet models into fast, verified ONNX.

    Start with: dark2onnx convert yolov4.cfg yolov4.weights --verify

    Exit status: 0 done, 1 a check did not hold, 2 bad input or usage.
    """


def main(arguments: list[str] | None = None) -> None:
    arguments = typed_arguments() if arguments is None else arguments
    with as_program(arguments), naming_flags():
        try:
            app(arguments, prog_name="dark2onnx")
        except Dark2OnnxError as error:
            complain(str(error))
            sys.exit(1 if isinstance(error, AccuracyError) else 2)
        except OSError as error:
            complain(str(error))
            sys.exit(2)
        except MemoryError:
            complain("out of memory. Try a smaller --size or --batch")
            sys.exit(2)

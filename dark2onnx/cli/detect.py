"""dark2onnx detect"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dark2onnx.base.addresses import split_address
from dark2onnx.base.errors import OptionError
from dark2onnx.cli import parameters as p
from dark2onnx.cli.output import command_line
from dark2onnx.detection.options import DetectOptions

_SOURCES = "Pictures, folders, list files, videos, camera numbers or stream addresses."
_OUTPUT = "A folder for annotated pictures and videos. For a single one, a file: out.jpg, out.mp4."


@p.with_options
def command(
    options: DetectOptions,
    model: p.ModelPath,
    sources: Annotated[list[str], Argument(metavar="INPUT...", help=_SOURCES)],
    output: Annotated[Path | None, Option("--output", "-o", metavar="PATH", help=_OUTPUT)] = None,
    labels: Annotated[Path | None, Option(metavar="DIR", help="Write Darknet label files here.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    font: p.Font = None,
    ray: p.Ray = None,
    json: p.Json = False,
    jsonl: Annotated[bool, Option("--jsonl", help="Print one JSON object for each picture or frame.")] = False,
) -> None:
    """Find objects in pictures and videos, or classify them."""
    if "" in sources:  # as from a shell variable that is not set. A Path would make it this whole folder
        raise OptionError("an input's name is empty")
    if model.suffix.lower() == ".data" or sources[0].lower().endswith(
        ".weights"
    ):  # as `darknet detector test` takes them
        given = [str(model), *(name for name in sources if name.lower().endswith((".cfg", ".weights")))]
        raise OptionError(f"detect takes a converted model. First run:\n{command_line('convert', *given)}")
    if any(path and split_address(str(path)) for path in (output, labels)):
        raise OptionError("--output and --labels write files, and cannot send to an address")
    if json and jsonl:
        raise OptionError("choose --json or --jsonl")
    if font and not output:
        raise OptionError("--font is for the captions that --output draws")
    if overwrite and not (output or labels):
        raise OptionError("--overwrite is for the files of --output and --labels")
    from dark2onnx.cli.detect_run import Run
    from dark2onnx.detection.writer import ResultWriter

    writer = ResultWriter(sources, output, labels, overwrite, font)
    run = Run(model, options, writer, "json" if json else "jsonl" if jsonl else "text")
    report = run.here(sources) if ray is None else run.on_ray(sources, ray)
    raise typer.Exit(report.status)

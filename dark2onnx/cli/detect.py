"""dark2onnx detect"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import is_folder
from dark2onnx.cli import parameters as p
from dark2onnx.cli.output import command_line
from dark2onnx.detection.options import DetectOptions

_SOURCES = "Pictures, videos, folders of both, list files, camera numbers or stream addresses."
_OUTPUT = "A folder for annotated pictures and videos. For a single one, a file: out.jpg, out.mp4."
_LABELS = "Write Darknet label files and classes.txt here."
_COCO = "Write COCO annotations with scores, for labelling tools."
_RESUME = "Pass over the pictures and frames whose outputs are already there."
_EVERY = "Run on frames 0, N, 2N… of each video."


@p.with_options
def command(
    options: DetectOptions,
    model: p.ModelPath,
    sources: Annotated[list[str], Argument(metavar="INPUT...", help=_SOURCES)],
    output: Annotated[str | None, Option("--output", "-o", metavar="PATH", help=_OUTPUT)] = None,
    labels: Annotated[str | None, Option(metavar="DIR", help=_LABELS)] = None,
    coco: Annotated[str | None, Option(metavar="FILE.json", help=_COCO)] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    resume: Annotated[bool, Option("--resume", help=_RESUME)] = False,
    every: Annotated[int | None, Option(metavar="N", help=_EVERY)] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only the summary, notes and errors.")] = False,
    json: p.Json = False,
    jsonl: Annotated[bool, Option("--jsonl", help="Print one JSON object for each picture or frame.")] = False,
    no_captions: Annotated[bool, Option("--no-captions", help="Draw only the boxes.")] = False,
    font: p.Font = None,
    ray: p.Ray = None,
) -> None:
    """Find objects in pictures and videos, or classify them."""
    _check_inputs(model, sources)
    if json + jsonl + quiet > 1:
        raise OptionError("choose one of --quiet, --json or --jsonl")
    if font and (output is None or no_captions):
        raise OptionError("--font is for the captions that --output draws")
    if no_captions and output is None:
        raise OptionError("--no-captions is for the pictures that --output draws")
    if (overwrite or resume) and output is labels is coco is None:
        raise OptionError(
            f"{'--resume' if resume else '--overwrite'} is for the files of --output, --labels and --coco"
        )
    if every is not None and every < 1:
        raise OptionError(f"--every must be 1 or more, not {every}")
    from dark2onnx.cli.detect_run import DetectRun
    from dark2onnx.detection.outputs.request import OutputPath, OutputRequest
    from dark2onnx.vision.video.sources import is_video, is_video_file

    if every and (ray or not any(is_video(source) or is_folder(source) for source in sources)):
        raise OptionError("--every is for the frames of videos, and this run has only pictures")
    if resume and any(is_video(source) and not is_video_file(source) for source in sources):
        raise OptionError("--resume is for files. A camera or a stream cannot be taken up where it was left")
    request = OutputRequest(
        annotated=None if output is None else OutputPath.for_annotated(output, sources),
        labels=None if labels is None else OutputPath.for_labels(labels, sources),
        coco=None if coco is None else OutputPath.for_coco(coco),
        overwrite=overwrite,
        resume=resume,
        every=every or 1,
        font=font,
        captions=not no_captions,
    )
    run = DetectRun(
        model, sources, options, request, "json" if json else "jsonl" if jsonl else "quiet" if quiet else "text"
    )
    raise typer.Exit(run.here() if ray is None else run.on_ray(ray))


def _check_inputs(model: Path, sources: list[str]) -> None:
    if "" in sources:  # as from a shell variable that is not set. A Path would make it this whole folder
        raise OptionError("an input's name is empty")
    # As `darknet detector test` takes them.
    if model.suffix.lower() == ".data" or sources[0].lower().endswith(".weights"):
        given = [str(model), *(name for name in sources if name.lower().endswith((".cfg", ".weights")))]
        raise OptionError(f"detect takes a converted model. First run:\n{command_line('convert', *given)}")

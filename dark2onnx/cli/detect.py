"""dark2onnx detect"""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dark2onnx.base.errors import OptionError
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.model.options.running import RunOptions, ShapeOptions

if TYPE_CHECKING:
    from dark2onnx.detection.results import Result


@p.with_options
def command(
    running: RunOptions,
    shapes: ShapeOptions,
    model: p.ModelPath,
    pictures: Annotated[list[Path], Argument(metavar="PICTURE_OR_FOLDER...", help="Folders are searched in depth.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Write annotated pictures here.")
    ] = None,
    labels: Annotated[Path | None, Option(metavar="DIR", help="Write Darknet label files here.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files that are already there.")] = False,
    score_threshold: Annotated[
        float | None, Option(help="Keep scores above this. Default: as converted, usually 0.25.")
    ] = None,
    iou_threshold: Annotated[
        float | None, Option(help="Suppress overlaps above this. Default: as converted, usually 0.45.")
    ] = None,
    max_detections: Annotated[int | None, Option(help="Per picture. For a classifier, the default is 5.")] = None,
    ray: p.Ray = None,
    json: p.Json = False,
) -> None:
    """Find objects in pictures, or classify them."""
    from dark2onnx.detection.evaluation import detect_files
    from dark2onnx.detection.writer import ResultWriter
    from dark2onnx.vision.pictures import find_pictures

    paths = list(find_pictures(pictures))
    writer = ResultWriter(paths, output, labels, overwrite)
    results, used = detect_files(
        model,
        paths,
        ray,
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=max_detections,
        **running.keywords(),
        **shapes.keywords(),
    )
    found = unreadable = 0
    with out.json_list("pictures", provider=used) if json else nullcontext() as add_item:
        for index, result in enumerate(out.progress(results, len(paths))):
            if labels and result.detections and result[0].box is None:
                raise OptionError("--labels needs a detector, and this model is a classifier")
            found, unreadable = found + len(result), unreadable + bool(result.error)
            if result.error:
                out.complain(result.error)
            else:
                writer.write(index, result)
            if add_item:
                add_item(result.as_dict())
            elif not result.error:
                _print_result(result)
    if not json:
        written = "".join(f"; wrote to {folder}" for folder in dict.fromkeys(filter(None, (output, labels))))
        skipped = f"; {unreadable} could not be read" if unreadable else ""
        out.say(f"{found} found in {out.count(len(paths) - unreadable, 'picture')}, on {used}{skipped}{written}")
    raise typer.Exit(2 if unreadable else 0)


def _print_result(result: "Result") -> None:
    out.say(
        f"{result.path} ({result.width}×{result.height})" + ("" if result.detections else ": nothing found"), "bold"
    )
    if result.detections:
        columns = ["class", ">score", *([">x1", ">y1", ">x2", ">y2"] if result[0].box else [])]
        out.table(columns, ([item.name, f"{item.score:.3f}", *map(round, item.box or ())] for item in result))
    out.say()

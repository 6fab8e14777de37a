"""dark2onnx verify"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dark2onnx.base import shell
from dark2onnx.base.spelling import flags_for
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.model.options.source import ReadingOptions, SourceOptions
from dark2onnx.verification.options import VerifyOptions

if TYPE_CHECKING:
    from dark2onnx.verification.report import Report


@p.with_options
def command(
    model: Annotated[Path, Argument(metavar="MODEL.onnx", help="From convert, or from another converter.")],
    files: p.SourceFiles,
    reading: ReadingOptions,
    options: VerifyOptions,
    image: Annotated[list[Path] | None, Option(metavar="PATH", help=VerifyOptions.declarations()["image"].help)] = None,
    json: p.Json = False,
) -> None:
    """Check that a model computes what its source does."""
    from dark2onnx.model.file import read_model
    from dark2onnx.verification.verifier import load_as_converted, verify

    proto = read_model(model)
    network = load_as_converted(proto, *p.split_source_files(files, SourceOptions(**reading.keywords())))
    report = verify(proto, network, **replace(options, image=image or ()).keywords())
    if report.remedy:
        from dark2onnx.verification.audit.remedy import SOURCE

        written = model.with_name(f"{model.stem}-right.onnx")
        source = shell.join([*files, *flags_for(reading.keywords()), "-o", written])
        report = replace(report, remedy=report.remedy.replace(SOURCE, source, 1))
    if json:
        print(out.to_json(asdict(report)))
    else:
        print_report(report)
    raise typer.Exit(0 if report.passed else 1)


def print_report(report: "Report") -> None:
    out.notes(report.notes)
    verdict, colour = ("PASSED", "green") if report.passed else ("FAILED", "red")
    out.say(
        f"{verdict} on {report.provider}: {out.count(report.inputs, 'input')}, tolerance {report.tolerance:g}",
        f"bold {colour}",
    )
    for name, error in report.errors.items():
        out.fact("output", f"{name}  {_describe(error)}")
    if report.layers_compared:
        out.fact("inside", f"{report.layers_compared} layers  {_describe(report.layer_error)}")
    if report.kernels_compared:
        out.fact("stored", f"the weights of {out.count(report.kernels_compared, 'layer')}, one by one")
    if report.weight_error is not None:
        out.fact("weights", f"by layer  {_describe(report.weight_error)}")
    if report.single_layer_error is not None:
        out.fact("layers", f"each by itself  {_describe(report.single_layer_error)}")
    if report.decoding_error is not None:
        out.fact("decoding", f"by itself  {_describe(report.decoding_error)}")
    for fault in report.faults:
        out.say(f"{fault[0].upper()}{fault[1:]}.")
    if difference := report.first_difference:
        out.say(f"The first to differ is {difference}, with {_describe(difference.error)}.")
    elif not report.passed and not report.faults and report.layers_compared:
        out.say(
            "No single layer is past the tolerance: the cause is the decoding, the layout, or small errors adding up."
        )
    for cause in report.causes:
        if cause not in report.faults:
            out.fact("cause", cause)
    if report.cost:
        out.fact("cost", report.cost)
    if report.remedy:
        out.emit(f"For a right file in the same layout: {out.printable(report.remedy)}\n")


def _describe(error: float) -> str:
    return f"error {error:.1e}" if error < float("inf") else "NaN, infinity or another shape"

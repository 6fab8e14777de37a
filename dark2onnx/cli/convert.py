"""dark2onnx convert"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from dark2onnx.base.errors import OptionError
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.cli.describe import list_names, print_interface
from dark2onnx.cli.destination import choose_destination, replacement_notes
from dark2onnx.cli.verify import print_report
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import SourceOptions

if TYPE_CHECKING:
    from dark2onnx.conversion.converter import Conversion
    from dark2onnx.model.info import ModelInfo


@p.with_options
def command(
    files: p.SourceFiles,
    reading: SourceOptions,
    options: Options,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="Where to write. Default: the source's name, in this folder."),
    ] = None,
    verify: Annotated[bool, Option("--verify", help="Verify the model, and write it only if it passes.")] = False,
    json: p.Json = False,
) -> None:
    """Write a model as ONNX."""
    from dark2onnx.conversion.converter import build
    from dark2onnx.frontends import load
    from dark2onnx.model.file import save

    if not verify and (unused := options.changed() & RunOptions.declarations().keys()):
        raise OptionError(f"--{min(unused)} says where --verify runs. To make a model for a GPU, use --tune")
    source, reading = p.split_source_files(files, reading)
    target = choose_destination(output, source, [*files, reading.names])
    network = load(source, **reading.keywords())
    conversion = build(network, **replace(options, size=None, names=None).keywords())
    notes, report = conversion.notes, None
    if verify:
        from dark2onnx.verification.verifier import verify as run_verify
        from dark2onnx.vision.pictures import find_pictures

        pictures = list(find_pictures([options.calibration]))[:2] if options.calibration else []
        report = run_verify(conversion.model, network, image=pictures, **options.keywords(RunOptions))
    passed = report is None or report.passed
    if passed:
        notes = [*notes, *replacement_notes(target, network.source)]
        save(conversion.model, target)
    if json:
        outcome = {"path": str(target) if passed else None, "notes": notes, "verify": report and asdict(report)}
        print(out.to_json(_facts(conversion) | outcome))
    else:
        out.notes(notes)
        if passed:
            _print_summary(conversion, target, network.names_file)
        if report:
            print_report(report)
        _print_next_step(conversion.info, target, files, report.passed if report else None)
    raise typer.Exit(0 if passed else 1)


def _facts(conversion: "Conversion") -> dict[str, Any]:
    from dark2onnx.inspection import summarise_model

    summary = asdict(summarise_model(conversion.model))
    nodes = {"nodes_before": conversion.nodes_before, "nodes_after": len(conversion.model.graph.node)}
    return {
        "inputs": summary["inputs"],
        "outputs": summary["outputs"],
        "heads": summary["heads"],
        **nodes,
        "rewrites": conversion.rewrites,
        "added_bytes": conversion.added_bytes,
        "precision": conversion.findings,
    }


def _print_summary(conversion: "Conversion", target: Path, names_file: str | None) -> None:
    from dark2onnx.inspection import summarise_model

    info, model = conversion.info, conversion.model
    options = info.options
    out.say(
        f"Wrote {target} ({target.stat().st_size / 1e6:,.1f} MB, {options.precision}, tuned: {options.tune})", "bold"
    )
    print_interface(summarise_model(model))
    if info.names:
        out.fact("classes", list_names(info.names) + (f" (from {names_file})" if names_file else ""))
    rewrites = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in conversion.rewrites.items() if count)
    out.fact("nodes", f"{conversion.nodes_before} → {len(model.graph.node)}" + (f"  ({rewrites})" if rewrites else ""))
    if conversion.added_bytes >= 50_000:
        out.fact("size", f"the rewrites added {conversion.added_bytes / 1e6:,.1f} MB of weights")
    for label, text in conversion.findings.items():
        out.fact(label, text)


def _print_next_step(info: "ModelInfo", target: Path, sources: list[Path], verified: bool | None) -> None:
    if verified is None:
        out.say(f"Next: {out.command_line('verify', target, *sources)}")
    elif not verified:
        out.say(f"{target} was not written.")
    elif info.task != "features":
        out.say(f"Next: {out.command_line('detect', target, 'PICTURE', '-o', 'detections')}")

"""dark2onnx convert"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text
from typer import Option

from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.cli.describe import list_names, print_interface
from dark2onnx.cli.destination import choose_destination
from dark2onnx.cli.verify import print_report
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import SourceOptions
from dark2onnx.planning.request import BuildRequest

if TYPE_CHECKING:
    from dark2onnx.conversion.assembly import Candidate, Conversion
    from dark2onnx.ir.network import Network
    from dark2onnx.model.info import ModelInfo

_SECONDS_BETWEEN_LINES = 5


@p.with_options
def command(
    files: p.SourceFiles,
    reading: SourceOptions,
    request: BuildRequest,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="Where to write. Default: the source's name, in this folder."),
    ] = None,
    verify: Annotated[bool, Option("--verify", help="Verify the model, and write it only if it passes.")] = False,
    json: p.Json = False,
) -> None:
    """Write a model as ONNX."""
    from dark2onnx.conversion.converter import build_with_progress
    from dark2onnx.frontends import load
    from dark2onnx.model.file import save
    from dark2onnx.planning.effects import unused_run_options

    source, reading = p.split_source_files(files, reading)
    destination = choose_destination(output, source, [*files, reading.names])
    target = destination.path
    network = load(source, **reading.keywords())
    only_for_verify: dict[str, Any] = dict.fromkeys(unused_run_options(request) if verify else ())
    with _progress(quiet=json) as progress:
        conversion = build_with_progress(network, replace(request, size=None, names=None, **only_for_verify), progress)
    notes = conversion.notes
    report = None
    if verify:
        from dark2onnx.verification.verifier import verify as run_verify
        from dark2onnx.vision.pictures.finding import find_pictures

        pictures = list(find_pictures([request.calibration]))[:2] if request.calibration else []
        report = run_verify(conversion.model, network, image=pictures, **request.keywords(RunOptions))
    passed = report is None or report.passed
    if passed:
        notes = [*notes, *destination.replacement_notes(network.source.hashes)]
        save(conversion.model, target)
    if json:
        outcome = {"path": str(target) if passed else None, "notes": notes, "verify": report and asdict(report)}
        print(out.to_json(_facts(conversion) | {"readings": network.readings} | outcome))
    else:
        out.notes(notes)
        _print_candidates(conversion.candidates)
        if passed:
            _print_summary(conversion, target, network)
        if report:
            print_report(report)
        _print_next_step(conversion.info, target, files, report.passed if report else None)
    raise typer.Exit(0 if passed else 1)


@contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[str], None]]:
    """Shows a search's steps: on a terminal each in place of the last, and in a log one every few seconds."""
    console = Console(stderr=True)
    start = time.monotonic()
    next_line = 0.0

    def show(step: str) -> None:
        nonlocal next_line
        elapsed = time.monotonic() - start
        text = Text(out.printable(f"Tuning, {elapsed:.0f} s: {step}"))
        if console.is_terminal:
            line.start()
            line.update(text, refresh=True)
        elif elapsed >= next_line:
            console.print(text, soft_wrap=True)
            next_line = elapsed + _SECONDS_BETWEEN_LINES

    line = Live(console=console, auto_refresh=False, transient=True)  # a thread that redrew it would be timed too
    try:
        yield (lambda _: None) if quiet else show
    finally:
        line.stop()


def _print_candidates(candidates: "list[Candidate]") -> None:
    def number(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    if not candidates:
        return
    rows = [
        (
            item.provider,
            item.precision,
            item.rewrites,
            number(item.milliseconds, ",.2f"),
            number(item.megabytes, ",.1f"),
            number(item.loss, ".3f"),
            "kept" if item.chosen else "failed" if item.problem else "",
        )
        for item in candidates
    ]
    out.table(["provider", "precision", "rewrites", ">ms", ">MB", ">loss", ""], rows)
    for item in candidates:
        if item.problem:
            out.fact("failed", f"{item.provider}, {item.precision}, {item.rewrites}: {item.problem}")
    out.say()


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
        "tuning": conversion.info.tuning and asdict(conversion.info.tuning),
        "candidates": [asdict(candidate) for candidate in conversion.candidates],
    }


def _print_summary(conversion: "Conversion", target: Path, network: "Network") -> None:
    from dark2onnx.inspection import summarise_model

    info = conversion.info
    model = conversion.model
    plan = info.plan
    tune = info.requested["tune"]
    out.say(f"Wrote {target} ({target.stat().st_size / 1e6:,.1f} MB, {plan.precision}, tuned: {tune})", "bold")
    for reading in network.readings:
        out.fact("read as", reading)
    print_interface(summarise_model(model))
    if info.names:
        out.fact("classes", list_names(info.names) + (f" (from {network.names_file})" if network.names_file else ""))
    rewrites = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in conversion.rewrites.items() if count)
    out.fact("nodes", f"{conversion.nodes_before} → {len(model.graph.node)}" + (f"  ({rewrites})" if rewrites else ""))
    if conversion.added_bytes >= 50_000:
        out.fact("size", f"the rewrites added {conversion.added_bytes / 1e6:,.1f} MB of weights")
    for label, text in conversion.findings.items():
        out.fact(label, text)
    if info.tuning and info.tuning.provider:
        threads = f", on {out.count(info.tuning.threads, 'thread')}" if info.tuning.threads else ""
        out.fact("runs on", f"{info.tuning.provider}{threads}, unless told otherwise")
    if tune == "portable" and not plan.number_format.is_reduced:
        out.fact("faster", "--tune auto finds the fastest way to run it on this machine")


def _print_next_step(info: "ModelInfo", target: Path, sources: list[Path], verified: bool | None) -> None:
    if verified is None:
        out.suggest("Next:", "verify", target, *sources)
    elif not verified:
        out.say(f"{target} was not written.")
    elif info.task != "features":
        out.suggest("Next:", "detect", target, "PICTURE", "-o", "detections")

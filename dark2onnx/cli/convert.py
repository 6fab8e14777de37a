"""dark2onnx convert"""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from dark2onnx.base.errors import OptionError
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.cli.verify import print_report
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import SourceOptions

if TYPE_CHECKING:
    from dark2onnx.conversion.converter import Conversion
    from dark2onnx.model.info import ModelInfo


@p.with_options
def command(
    source: p.Source,
    reading: SourceOptions,
    options: Options,
    weights: p.Weights = None,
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
    target = _target(output, source, [source, weights, Path(reading.names) if reading.names else None])
    network = load(source, **replace(reading, weights=weights).keywords())
    conversion = build(network, **replace(options, size=None, names=None).keywords())
    notes, report = conversion.notes, None
    if verify:
        from dark2onnx.verification.verifier import verify as run_verify
        from dark2onnx.vision.pictures import find_pictures

        pictures = list(find_pictures([options.calibration]))[:2] if options.calibration else []
        report = run_verify(conversion.model, network, image=pictures, **options.keywords(RunOptions))
    passed = report is None or report.passed
    if passed:
        save(conversion.model, target)
    if json:
        outcome = {"path": str(target) if passed else None, "notes": notes, "verify": report and asdict(report)}
        print(out.to_json(_facts(conversion) | outcome))
    else:
        out.notes(notes)
        if passed:
            _print_summary(conversion, target)
        if report:
            print_report(report)
        _print_next_step(conversion.info, target, [source, weights], report.passed if report else None)
    raise typer.Exit(0 if passed else 1)


def _target(output: str | None, source: Path, inputs: list[Path | None]) -> Path:
    name = f"{source.stem}.onnx"
    is_folder = output is None or output.endswith(("/", os.sep)) or Path(output).is_dir()
    target = Path(output or "", name if is_folder else "")
    if any(path and path.resolve() == target.resolve() for path in inputs):
        raise OptionError(f"{target} is one of the source files. Choose another --output")
    if target.suffix.lower() != ".onnx" and target.is_file():
        raise OptionError(f"{target} exists and is not an .onnx file, so it is left alone. Choose another --output")
    return target


def _facts(conversion: "Conversion") -> dict[str, Any]:
    from dark2onnx.model.tensors import inputs_of, outputs_of

    inputs, outputs = (
        [{"name": tensor.name, "dtype": str(tensor.dtype), "shape": tensor.shape} for tensor in tensors]
        for tensors in (inputs_of(conversion.model), outputs_of(conversion.model))
    )
    nodes = {"nodes_before": conversion.nodes_before, "nodes_after": len(conversion.model.graph.node)}
    return {
        "inputs": inputs,
        "outputs": outputs,
        **nodes,
        "rewrites": conversion.rewrites,
        "added_bytes": conversion.added_bytes,
        "precision": conversion.findings,
    }


def _print_summary(conversion: "Conversion", target: Path) -> None:
    from dark2onnx.model.tensors import inputs_of, outputs_of

    info, model = conversion.info, conversion.model
    options = info.options
    out.say(
        f"Wrote {target} ({target.stat().st_size / 1e6:,.1f} MB, {options.precision}, tuned: {options.tune})", "bold"
    )
    for tensor in inputs_of(model):
        out.fact("input", f"{tensor.name}  {tensor}")
    for role, tensor in zip(info.outputs, outputs_of(model), strict=True):
        out.fact("output", f"{tensor.name}  {tensor}  {info.meaning_of(role)}".rstrip())
    if len(info.input_shape) == 3:
        out.fact("pictures", _preprocessing(info))
    if info.names:
        out.fact("classes", f"{len(info.names)}: {', '.join(info.names[:5])}{', …' if len(info.names) > 5 else ''}")
    rewrites = ", ".join(f"{name.replace('_', ' ')} {count}" for name, count in conversion.rewrites.items() if count)
    out.fact("nodes", f"{conversion.nodes_before} → {len(model.graph.node)}" + (f"  ({rewrites})" if rewrites else ""))
    if conversion.added_bytes >= 50_000:
        out.fact("size", f"the rewrites added {conversion.added_bytes / 1e6:,.1f} MB of weights")
    for label, text in conversion.findings.items():
        out.fact(label, text)


def _preprocessing(info: "ModelInfo") -> str:
    colours = {1: "grey", 3: "RGB"}.get(info.input_shape[0], f"{info.input_shape[0]} channels")
    size = "{}×{}".format(*info.size) + (f" ± multiples of {info.stride}" if info.dynamic_size else "")
    if info.options.input == "picture":
        return f"{colours} bytes of any size; the model does the {info.resize.fit} to {size}"
    scaling = "divide by 255" if info.options.input == "float" else "keep as bytes"
    return f"{colours}, {info.resize.fit} to {size}, {scaling}"


def _print_next_step(info: "ModelInfo", target: Path, sources: list[Path | None], verified: bool | None) -> None:
    if verified is None:
        out.say(f"Next: {out.command_line('verify', target, *sources)}")
    elif not verified:
        out.say(f"{target} was not written.")
    elif info.task != "features":
        out.say(f"Next: {out.command_line('detect', target, 'PICTURE', '-o', 'detections')}")

"""dark2onnx convert"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from dark2onnx.base.errors import OptionError
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.cli.verify import print_report
from dark2onnx.model import options as defaults
from dark2onnx.model.options import Fit, InputKind, Layout, Options, Precision, Tune

if TYPE_CHECKING:
    from dark2onnx.conversion.converter import Conversion
    from dark2onnx.model.metadata import ModelInfo

_SPEED, _SHAPE, _NMS = "Speed", "Inputs and outputs", "With --layout nms"
_MEANINGS = {
    "default": "centre x, centre y, w, h in {unit}, then a score per class; needs NMS",
    "nms": "x1, y1, x2, y2 in {unit}, score, class; best first, then zeros",
    "deepstream": "x1, y1, x2, y2 in {unit}, best score, class; needs NMS",
    "boxes-confs": "x1, y1, x2, y2 from 0 to 1; needs NMS",
}


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


def command(
    source: p.Source,
    weights: p.Weights = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="PATH", help="Where to write. Default: the source's name, in this folder."),
    ] = None,
    verify: Annotated[bool, Option("--verify", help="Verify the model, and write it only if it passes.")] = False,
    size: p.Size = None,
    names: p.Names = None,
    fork: p.Fork = None,
    allow_extra_weights: p.AllowExtraWeights = False,
    tune: Annotated[Tune, _option(_SPEED, "Where the model should be fastest. none is the plain graph.")] = "portable",
    cpu_block: Annotated[
        int | None, _option(_SPEED, "For --tune cpu: 8 for AVX2, 16 for AVX-512. Default: as this CPU.", metavar="8|16")
    ] = None,
    precision: Annotated[Precision, _option(_SPEED, "Checked against float32 before it is written.")] = "fp32",
    calibration: Annotated[
        Path | None, _option(_SPEED, "Pictures like those in use. int8 needs them.", metavar="FOLDER")
    ] = None,
    max_loss: Annotated[
        float, _option(_SPEED, "How far int8 may disagree with float32, from 0 to 1.")
    ] = defaults.MAX_LOSS,
    batch: Annotated[str, _option(_SHAPE, "Pictures per run.", metavar="N|dynamic")] = "1",
    input: Annotated[
        InputKind, _option(_SHAPE, "float: NCHW, 0 to 1. uint8: NHWC bytes. picture: NHWC bytes of any size.")
    ] = "float",
    resize: Annotated[Fit | None, _option(_SHAPE, "How pictures fit the input. Default: as the source does.")] = None,
    layout: Annotated[Layout, _option(_SHAPE, "The form of a detector's outputs.")] = "default",
    tap: Annotated[list[str] | None, _option(_SHAPE, "Layers to add as outputs.", metavar="N,N…")] = None,
    input_name: Annotated[str, _option(_SHAPE, "The input's name.")] = "images",
    output_names: Annotated[
        str, _option(_SHAPE, "New names for the outputs, or their own in another order.", metavar="A,B…")
    ] = "",
    inline_functions: Annotated[
        bool, _option(_SHAPE, "Write corner pooling as standard operators.", "--inline-functions")
    ] = False,
    score_threshold: Annotated[float, _option(_NMS, "Keep scores above this.")] = defaults.SCORE_THRESHOLD,
    iou_threshold: Annotated[float, _option(_NMS, "Suppress overlaps above this.")] = defaults.IOU_THRESHOLD,
    max_detections: Annotated[int, _option(_NMS, "Rows in the output.")] = defaults.MAX_DETECTIONS,
    max_candidates: Annotated[
        int | None, _option(_NMS, "The best scores that enter NMS. Default: 8192, or 2048 for GPU tunings.")
    ] = None,
    nms_rounds: Annotated[
        int, _option(_NMS, "For GPU tunings, the longest chain of boxes that suppress one another.")
    ] = defaults.NMS_ROUNDS,
    provider: p.Provider = None,
    json: p.Json = False,
) -> None:
    """Write a model as ONNX."""
    from dataclasses import asdict

    from dark2onnx.conversion.converter import build
    from dark2onnx.frontends import load
    from dark2onnx.model.file import save

    options = Options(
        tune=tune,
        precision=precision,
        layout=layout,
        input=input,
        batch=batch,  # type: ignore[arg-type]  # Options parses it
        tap=",".join(tap or ()),  # type: ignore[arg-type]
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        max_detections=max_detections,
        max_candidates=max_candidates,
        nms_rounds=nms_rounds,
        input_name=input_name,
        output_names=output_names,
        inline_functions=inline_functions,
        cpu_block=cpu_block,
    )
    if provider and not verify:
        raise OptionError("--provider says where --verify runs. To make a model for a GPU, use --tune")
    target = _target(output, source, [source, weights, names])
    network = load(
        source, weights, size=size, names=names, resize=resize, fork=fork, allow_extra_weights=allow_extra_weights
    )
    conversion = build(network, options, calibration, max_loss)
    notes, report = [*network.notes, *conversion.notes], None
    if verify:
        from dark2onnx.verification.verifier import verify as run_verify
        from dark2onnx.vision.pictures import find_pictures

        report = run_verify(
            conversion.model,
            network,
            provider=provider,
            image=list(find_pictures([calibration]))[:2] if calibration else (),
        )
    passed = report is None or report.passed
    if passed:
        save(conversion.model, target)
    if json:
        verdict = asdict(report) if report else None
        print(
            out.to_json(
                _facts(conversion) | {"path": str(target) if passed else None, "notes": notes, "verify": verdict}
            )
        )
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
        unit = "the picture's pixels" if options.input == "picture" else "input pixels"
        has_boxes = info.task == "detect" and role in ("output0", "output", "boxes")
        meaning = _MEANINGS[options.layout].format(unit=unit) if has_boxes else ""
        if has_boxes and info.nms.soft_sigma:
            meaning = f"{_MEANINGS['nms'].format(unit=unit)}; needs soft-NMS"
        out.fact("output", f"{tensor.name}  {tensor}  {meaning}".rstrip())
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
    elif info.task != "features" and info.options.layout != "raw":
        out.say(f"Next: {out.command_line('detect', target, 'PICTURE', '-o', 'detections')}")

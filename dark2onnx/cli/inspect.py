"""dark2onnx inspect"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from dark2onnx.base.errors import OptionError
from dark2onnx.base.spelling import named
from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.cli.describe import list_names, print_heads, print_interface
from dark2onnx.model.options.source import SourceOptions

if TYPE_CHECKING:
    from dark2onnx.inspection import LayerSummary


@p.with_options
def command(
    files: Annotated[list[Path], Argument(metavar=f"{p.SOURCE_FILES} | MODEL.onnx", help=p.SOURCE_HELP)],
    reading: SourceOptions,
    json: p.Json = False,
) -> None:
    """Show a source's layers, or what an ONNX file takes and gives.

    For a source it also says whether the weights fit. A cfg alone is enough.
    """
    if len(files) == 1 and files[0].suffix.lower() == ".onnx":
        if given := reading.given():
            raise OptionError(f"{named(min(given))} is for a source, and {files[0]} is already ONNX")
        _inspect_model(files[0], json)
    else:
        _inspect_source(*p.split_source_files(files, reading), json)


def _inspect_model(path: Path, json: bool) -> None:
    from dark2onnx.inspection import summarise_model

    summary = summarise_model(path)
    if json:
        print(out.to_json(asdict(summary)))
        return
    out.say(f"{path} ({path.stat().st_size / 1e6:,.1f} MB, opset {summary.opset}, {summary.nodes} nodes)", "bold")
    print_interface(summary)
    if summary.names:
        out.fact("classes", list_names(summary.names))
    out.fact("made by", summary.producer or "an unnamed program")
    if summary.source:
        out.fact("source", summary.source.family)
        for kind, digest in summary.source.hashes.items():
            out.fact(kind, f"SHA-256 {digest[:16]}…")
        out.fact("options", summary.command_options or "the defaults")
    if summary.tuning and summary.tuning.provider:
        threads = f", with {out.count(summary.tuning.threads, 'thread')}" if summary.tuning.threads else ""
        out.fact("runs on", f"{summary.tuning.provider}{threads}")


def _inspect_source(source: Path, reading: SourceOptions, json: bool) -> None:
    from dark2onnx.frontends import read_source, with_names
    from dark2onnx.inspection import summarise

    if reading.resize:
        raise OptionError("--resize has no effect on what inspect shows")
    network = with_names(read_source(source, reading, needs_weights=False), source, reading.names)
    summary = summarise(network)
    hashes = network.source.hashes
    has_weights = "weights" in hashes
    if json:
        print(out.to_json(asdict(summary) | {"weights_fit": has_weights or None, "names": network.names}))
        return
    columns = [">#", "type", ">filters", "window", "output", ">parameters", ">BFLOPs"]
    out.table(columns, map(_row, summary.layers))
    out.say()
    if summary.description:
        out.fact("network", summary.description)
    for text in summary.readings:
        out.fact("read as", text)
    other_sizes = f" ± multiples of {network.stride}" if network.dynamic_size else ""
    out.fact("input", _width_first(summary.input) + other_sizes)
    out.fact("total", f"{len(summary.layers)} layers, {summary.parameters:,} parameters, {summary.bflops:.3f} BFLOPs")
    if summary.classes:
        origin = f" (from {network.names_file})" if network.names_file else ""
        out.fact("classes", list_names(network.names) + origin if network.names else summary.classes)
    print_heads(summary.heads)
    if "cfg" in hashes:
        out.fact("weights", f"{summary.weights_bytes:,} bytes needed" + ("; the file fits" if has_weights else ""))
    out.notes(summary.notes)


def _width_first(dims: tuple[int, ...]) -> str:
    """As Darknet prints a shape."""
    return "×".join(map(str, dims[::-1]))


def _row(layer: "LayerSummary") -> list[object]:
    window = f"from {', '.join(map(str, layer.sources))}" if layer.sources else ""
    if layer.stride and not layer.sources:
        stride = layer.stride[0] if len(set(layer.stride)) == 1 else _width_first(layer.stride)
        window = f"{_width_first(layer.size or ())}/{stride}"
    groups = f"/{layer.groups}" if layer.groups and layer.groups > 1 else ""
    parameters = f"{layer.parameters:,}" if layer.parameters else ""
    bflops = f"{layer.bflops:.3f}" if layer.bflops else ""
    filters = f"{layer.filters or ''}{groups}"
    return [layer.index, layer.type, filters, window, _width_first(layer.shape), parameters, bflops]

"""dark2onnx inspect"""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from dark2onnx.cli import output as out
from dark2onnx.cli import parameters as p
from dark2onnx.model.options.source import SourceOptions

if TYPE_CHECKING:
    from dark2onnx.inspection import LayerSummary


@p.with_options
def command(source: p.Source, reading: SourceOptions, weights: p.Weights = None, json: p.Json = False) -> None:
    """Show a source's layers, and whether its weights fit. A cfg alone is enough."""
    from dark2onnx.frontends import read_source, with_names
    from dark2onnx.inspection import summarise

    network = with_names(
        read_source(source, replace(reading, weights=weights), needs_weights=False), source, reading.names
    )
    summary, has_weights = summarise(network), network.source.hashes.keys() != {"cfg"}
    if json:
        print(out.to_json(asdict(summary) | {"weights_fit": has_weights or None, "names": network.names}))
        return
    columns = [">#", "type", ">filters", "size/stride", "input → output", ">parameters", ">BFLOPs"]
    out.table(columns, map(_row, summary.layers))
    out.say()
    if summary.description:
        out.fact("network", summary.description)
    out.fact("total", f"{len(summary.layers)} layers, {summary.parameters:,} parameters, {summary.bflops:.3f} BFLOPs")
    if summary.classes:
        out.fact("classes", f"{summary.classes}" + (f": {', '.join(network.names[:5])}" if network.names else ""))
    for head in summary.heads:
        anchors = " ".join(f"{width:.4g}×{height:.4g}" for width, height in head.anchors)
        out.fact(
            "head",
            f"layer {head.layer}"
            + f", stride {head.stride or 0:.4g}" * bool(head.stride)
            + f", anchors {anchors}" * bool(anchors),
        )
    if summary.family == "darknet":
        out.fact("weights", f"{summary.weights_bytes:,} bytes needed" + ("; the file fits" if has_weights else ""))
    out.notes(summary.notes)


def _row(layer: "LayerSummary") -> list[object]:
    def shape(dims: tuple[int, ...]) -> str:
        return "×".join(map(str, dims[::-1]))  # width first, as Darknet prints it

    window = ""
    if layer.stride:
        window = f"{shape(layer.size or ())}/{layer.stride[0] if len(set(layer.stride)) == 1 else shape(layer.stride)}"
    filters = f"{layer.filters or ''}" + (f"/{layer.groups}" if layer.groups and layer.groups > 1 else "")
    origin = f"from {', '.join(map(str, layer.sources))}" if layer.sources else shape(layer.input)
    counts = [f"{layer.parameters:,}" if layer.parameters else "", f"{layer.bflops:.3f}" if layer.bflops else ""]
    return [layer.index, layer.type, filters, window, f"{origin} → {shape(layer.shape)}", *counts]

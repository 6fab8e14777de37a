"""From a network to a finished ONNX model: lower, rewrite, set the precision, stamp."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import PathLike
from dark2onnx.compiler.lowering.corner_pool import define_corner_pool
from dark2onnx.compiler.lowering.graph import export, lower
from dark2onnx.compiler.passes.runner import passes_for, run_passes
from dark2onnx.compiler.surgery import constant_bytes
from dark2onnx.frontends import SizeOption, adjust
from dark2onnx.ir.network import Network
from dark2onnx.model import options as defaults
from dark2onnx.model.metadata import ModelInfo, stamp
from dark2onnx.model.options import Fit, InputKind, Layout, Options, Precision, Tune, check_fraction
from dark2onnx.model.signature import check_options


@dataclass(frozen=True)
class Conversion:
    """A model, and what happened on the way to it."""

    model: onnx.ModelProto
    info: ModelInfo
    nodes_before: int
    rewrites: dict[str, int]
    added_bytes: int  # by rewrites that trade size for speed
    findings: dict[str, str] = field(default_factory=dict)  # of the checks on a reduced precision
    notes: list[str] = field(default_factory=list)


def convert(
    network: Network,
    *,
    tune: Tune = "portable",
    precision: Precision = "fp32",
    layout: Layout = "default",
    input: InputKind = "float",
    batch: int | Literal["dynamic"] = 1,
    tap: Sequence[int] = (),
    size: SizeOption = None,
    names: PathLike | None = None,
    resize: Fit | None = None,
    score_threshold: float = defaults.SCORE_THRESHOLD,
    iou_threshold: float = defaults.IOU_THRESHOLD,
    max_detections: int = defaults.MAX_DETECTIONS,
    max_candidates: int | None = None,
    nms_rounds: int = defaults.NMS_ROUNDS,
    calibration: PathLike | None = None,
    max_loss: float = defaults.MAX_LOSS,
    input_name: str = "images",
    output_names: Sequence[str] = (),
    inline_functions: bool = False,
    cpu_block: int | None = None,
) -> onnx.ModelProto:
    """The network as an ONNX model. The keywords are the options of `dark2onnx convert`. `network` is unchanged."""
    options = Options(
        tune=tune,
        precision=precision,
        layout=layout,
        input=input,
        batch=batch,
        tap=tap,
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
    return build(adjust(network, size=size, names=names, resize=resize), options, calibration, max_loss).model


def build(
    network: Network, options: Options, calibration: PathLike | None = None, max_loss: float = defaults.MAX_LOSS
) -> Conversion:
    check_options(network, options)
    check_fraction("max-loss", max_loss)
    if options.precision == "int8" and calibration is None:
        raise OptionError("--precision int8 needs --calibration FOLDER, with pictures like those the model will see")
    if options.precision == "fp32" and calibration is not None:
        raise OptionError("--calibration has no use at float32: add --precision int8 or fp16")
    info = ModelInfo.of(network, options)
    graph = lower(network, options)
    nodes_before, bytes_before = len(graph.nodes), constant_bytes(graph)
    rewrites = run_passes(graph, passes_for(options))
    added_bytes = max(0, constant_bytes(graph) - bytes_before)
    if options.precision == "fp32":
        return Conversion(_finish(graph, info), info, nodes_before, rewrites, added_bytes)
    # Only now, because these need a runtime.
    from dark2onnx.conversion.precision.reduction import compare_speed, plan_reduction

    reduction = plan_reduction(graph, network, info, calibration, max_loss)
    rewrites |= run_passes(graph, [reduction.rewrite])
    model, findings, notes = _finish(graph, info), reduction.findings, reduction.notes
    if options.precision == "int8" and not options.for_gpu:
        exact = build(network, replace(options, precision="fp32")).model
        findings["speed"], advice = compare_speed(model, exact, reduction.sample)
        notes += advice
    return Conversion(model, info, nodes_before, rewrites, 0, findings, notes)


def _finish(graph: gs.Graph, info: ModelInfo) -> onnx.ModelProto:
    define_corner_pool(graph, info.options)
    model = export(graph)
    stamp(model, info)
    return model

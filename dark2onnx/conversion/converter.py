"""From a network to a finished ONNX model: lower, rewrite, set the precision, stamp."""

from dataclasses import dataclass, field, replace

import onnx

from dark2onnx.base.options import takes
from dark2onnx.base.values import check_type
from dark2onnx.compiler.build import compile_network, finish
from dark2onnx.compiler.lowering.graph import lower
from dark2onnx.compiler.passes.runner import passes_for, run_passes
from dark2onnx.compiler.surgery import constant_bytes
from dark2onnx.frontends import adjust
from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options import Options
from dark2onnx.model.signature import check_effects, check_options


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


@takes(Options)
def convert(network: Network, options: Options) -> onnx.ModelProto:
    """Return a network as an ONNX model. `build` also gives the notes and findings.

    Args:
        network: From `load`. It is left unchanged.
    """
    return build(network, **options.keywords()).model


@takes(Options)
def build(network: Network, options: Options) -> Conversion:
    """Convert a network, and return the model with the notes and findings that the command prints.

    Args:
        network: From `load`. It is left unchanged.
    """
    network = adjust(check_type("network", network, Network, "dark2onnx.load"), options)
    check_options(network, options)
    check_effects(network, options)
    info = ModelInfo.of(network, options)
    graph = lower(network, options)
    nodes_before, bytes_before = len(graph.nodes), constant_bytes(graph)
    rewrites = run_passes(graph, passes_for(options))
    added_bytes = max(0, constant_bytes(graph) - bytes_before)
    if options.precision == "fp32":
        return Conversion(
            finish(graph, network, info), info, nodes_before, rewrites, added_bytes, notes=[*network.notes]
        )
    # Only now, because these need a runtime.
    from dark2onnx.conversion.precision.reduction import compare_speed, plan_reduction

    reduction = plan_reduction(graph, network, info, options.calibration, options.max_loss)
    rewrites |= run_passes(graph, [reduction.rewrite])
    model, findings, notes = finish(graph, network, info), reduction.findings, [*network.notes, *reduction.notes]
    if options.precision == "int8" and not options.for_gpu:
        exact = compile_network(network, replace(options, precision="fp32"))
        findings["speed"], advice = compare_speed(model, exact, reduction.sample)
        notes += advice
    return Conversion(model, info, nodes_before, rewrites, 0, findings, notes)

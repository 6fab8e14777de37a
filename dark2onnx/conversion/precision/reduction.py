"""Brings a float32 graph to float16 or INT8, as far as its answers hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.base.errors import AccuracyError, OptionError
from dark2onnx.base.types import Array, PathLike
from dark2onnx.compiler.passes.body import body_nodes
from dark2onnx.compiler.passes.linear import LINEAR_OPS
from dark2onnx.compiler.passes.runner import Pass, bound
from dark2onnx.compiler.passes.to_float16 import half_nodes, round_to_float16, to_float16
from dark2onnx.compiler.passes.to_int8 import quantisable_convs, to_signed_int8, to_unsigned_int8
from dark2onnx.conversion.precision.agreement import Agreement
from dark2onnx.conversion.precision.trials import Feed, Trials, describe_layers
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.model.info import ModelInfo
from dark2onnx.runtime.benchmark import interleave
from dark2onnx.runtime.calibration import tensor_ranges
from dark2onnx.runtime.session import Session
from dark2onnx.verification import comparison
from dark2onnx.verification.feeds import make_feeds
from dark2onnx.verification.verifier import DEFAULT_TOLERANCES
from dark2onnx.vision.pictures import find_pictures

_MOST_PICTURES = {"fp16": 8, "int8": 128}
_NO_GAIN = 0.9


@dataclass(frozen=True)
class Reduction:
    rewrite: Pass
    sample: Feed
    findings: dict[str, str]
    notes: list[str] = field(default_factory=list)


def plan_reduction(
    graph: gs.Graph, network: Network, info: ModelInfo, calibration: PathLike | None, max_loss: float
) -> Reduction:
    options = info.options
    if calibration is not None and network.size is None:
        raise OptionError("--calibration takes pictures, and this network has a flat input")
    found = list(find_pictures([calibration])) if calibration is not None else []
    pictures = found[:: -(-len(found) // _MOST_PICTURES[options.precision])] if found else []
    one_at_a_time = replace(options, batch=1) if options.batch == "dynamic" else options
    feeds = list(make_feeds(replace(network, dynamic_size=False), one_at_a_time, pictures))
    trials = Trials(graph, network, info, feeds)
    return _plan_float16(trials) if options.precision == "fp16" else _plan_int8(trials, max_loss, options.for_gpu)


def _ranges(trials: Trials, model: onnx.ModelProto, typical: bool) -> dict[str, tuple[float, float]]:
    operators = {node.op for node in body_nodes(trials.graph)}
    if not operators:
        raise OptionError("this network has no convolution or connected layer, so there is no precision to reduce")
    ranges = tensor_ranges(model, operators, trials.feeds, typical)
    if not np.isfinite(list(ranges.values())).all():
        raise AccuracyError("the network gives NaN or infinity in float32 already, so its precision cannot be reduced")
    return ranges


def _kept(graph: gs.Graph, converted: set[str]) -> str:
    kept = [node for node in graph.nodes if node.op in LINEAR_OPS and node.name not in converted]
    return f"{describe_layers(kept)}, and the decoding" if kept else "only the decoding"


def _plan_float16(trials: Trials) -> Reduction:
    exact = trials.model()
    peaks = {name: max(-low, high) for name, (low, high) in _ranges(trials, exact, typical=False).items()}
    reference = list(trials.values(exact))

    def error(model: onnx.ModelProto) -> float:
        return max(_result_error(trials.network, *pair) for pair in zip(trials.values(model), reference, strict=True))

    # Half the tolerance is left for other pictures, and for a GPU's own order of summing.
    limit = DEFAULT_TOLERANCES["fp16"] / 2
    chosen, measured = trials.most_that_pass(round_to_float16, half_nodes(trials.graph, peaks), error, limit)
    if not chosen:
        raise AccuracyError(f"no layer can be float16 within an error of {limit:g}. Use --precision fp32")
    findings = {
        "checked": f"error {measured:.1e} against float32 on {len(trials.feeds)} inputs, with float16 rounding",
        "float32": _kept(trials.graph, chosen),
    }
    return Reduction(bound(to_float16, chosen=chosen), trials.feeds[0], findings)


def _result_error(network: Network, got: Mapping[str, Array], want: Mapping[str, Array]) -> float:
    if network.output_kind == "detections":  # which corners pair up is decided afterwards, in float32
        return max(comparison.error(got[name], want[name]) for name in network.raw_outputs.values())
    if network.task != "detect":
        return comparison.error(got[network.output], want[network.output])
    frame = (want[INPUT].shape[3], want[INPUT].shape[2])
    return comparison.candidates_error(got[network.output], want[network.output], frame)


def _plan_int8(trials: Trials, max_loss: float, signed: bool) -> Reduction:
    if not (convs := quantisable_convs(trials.graph)):
        raise OptionError("nothing here can be INT8: only convolutions that feed another weighted layer can. Use fp16")
    exact = trials.model()
    quantise = bound(to_signed_int8 if signed else to_unsigned_int8, ranges=_ranges(trials, exact, typical=True))
    agreement = Agreement(trials.network, trials.values(exact))
    chosen, loss = trials.most_that_pass(quantise, convs, lambda model: agreement.loss(trials.values(model)), max_loss)
    if not chosen:
        raise AccuracyError(f"no layer can be INT8 within --max-loss {max_loss:g}. Use --precision fp16, or raise it")
    findings = {
        "int8": f"{len(chosen)} of {sum(node.op == 'Conv' for node in trials.graph.nodes)} convolutions",
        "float32": _kept(trials.graph, chosen),
        "checked": f"{agreement.describe(loss)} on {len(trials.feeds)} pictures (--max-loss {max_loss:g})",
    }
    notes = []
    if trials.network.task == "detect" and agreement.detections < 30:
        notes.append(
            f"float32 finds only {agreement.detections} objects in these pictures: add some, for a surer check"
        )
    return Reduction(bound(quantise, chosen=chosen), trials.feeds[0], findings, notes)


def compare_speed(reduced: onnx.ModelProto, exact: onnx.ModelProto, sample: Feed) -> tuple[str, list[str]]:
    """A finding and any notes on whether INT8 pays off on this CPU."""
    actions: list[Callable[[], object]] = [partial(Session(model, "cpu").run, sample) for model in (exact, reduced)]
    times = interleave(actions, 5)
    ratio = float(np.median(times[:, 1] / times[:, 0]))
    advice = "INT8 gains no speed for this model on this CPU: keep float32, unless the file's size matters"
    return f"{ratio:.2f} of float32's time on this CPU", [advice] if ratio > _NO_GAIN else []

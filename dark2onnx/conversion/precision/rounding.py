"""Keeps every single result of a float16 model close to float32's, which needs no calibration pictures."""

from dataclasses import replace
from functools import cache

from dark2onnx.base.errors import AccuracyError
from dark2onnx.base.spelling import named
from dark2onnx.conversion.precision.agreement import Values
from dark2onnx.conversion.precision.inputs import PictureSet
from dark2onnx.conversion.precision.methods import Method
from dark2onnx.conversion.precision.trials import Trials, most_that_pass
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.verification import comparison

_PICTURES = 8


def within_tolerance(trials: Trials, method: Method, pictures: PictureSet) -> tuple[Method, float]:
    """The method for only those nodes that can be converted, and its largest error."""
    pictures = pictures.plain(_PICTURES)
    reference = list(trials.values(trials.variant(), pictures))

    @cache
    def error(chosen: frozenset[str]) -> float:
        runs = zip(method.values(trials, chosen, pictures, None), reference, strict=True)
        return max(_result_error(trials.network, got, want) for got, want in runs)

    # Half of verify's tolerance is left for other pictures, and for a GPU's own order of summing.
    limit = trials.info.plan.number_format.tolerance / 2
    chosen = method.names
    if not error(chosen) <= limit:
        groups = trials.least_damaging_first(method.imitation, method.nodes, pictures)
        chosen = most_that_pass(groups, lambda names: error(names) <= limit)
    if not chosen:
        raise AccuracyError(f"no layer can be float16 within an error of {limit:g}. Use {named('precision', 'fp32')}")
    return replace(method, nodes=[node for node in method.nodes if node.name in chosen]), error(chosen)


def _result_error(network: Network, got: Values, want: Values) -> float:
    if network.output_kind == "detections":  # which corners pair up is decided afterwards, in float32
        return max(comparison.error(got[name], want[name]) for name in network.raw_outputs.values())
    if network.task != "detect":
        return comparison.error(got[network.output], want[network.output])
    frame = (want[INPUT].shape[3], want[INPUT].shape[2])
    return comparison.candidates_error(got[network.output], want[network.output], frame)

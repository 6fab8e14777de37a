"""The checks that back a wide tolerance. Each sees one step's rounding at most, so its limit can be tight."""

from dataclasses import dataclass, field
from math import prod

from dark2onnx.model.precisions import StepLimits
from dark2onnx.verification import layers
from dark2onnx.verification.checks import Checks
from dark2onnx.verification.report import Difference
from dark2onnx.verification.single_layers import errors_as_run, unrounded_errors
from dark2onnx.verification.stored_weights import stored_weight_errors
from dark2onnx.verification.subject import Subject

FLOAT32_STEP_LIMIT = 1e-4  # of a float32 layer by itself, and of the decoding at any precision
# Fused kernels round differently, but no worse. Two such errors are alike only over enough values.
_FUSED_MARGIN = 2
_FUSED_FLOOR = 0.1  # of the tolerance, before any widening
_FEWEST_VALUES = 256


@dataclass(frozen=True)
class StepFindings:
    """As in `Report`."""

    kernels_compared: int = 0
    weight_error: float | None = None
    single_layer_error: float | None = None
    wrong_layer: Difference | None = None
    causes: list[str] = field(default_factory=list)


def check_float32_steps(subject: Subject, checks: Checks) -> StepFindings:
    as_run = errors_as_run(subject, checks.compared_layers, checks.worst_feed)
    wrong_layer = layers.first_past(subject.network, as_run, FLOAT32_STEP_LIMIT)
    return StepFindings(single_layer_error=max(as_run.values(), default=None), wrong_layer=wrong_layer)


def check_reduced_steps(
    subject: Subject, checks: Checks, provider: str, limits: StepLimits, scale: float
) -> StepFindings:
    """`scale` is the user's tolerance over the default one. The limits grow and shrink with it."""
    network = subject.network
    stored = stored_weight_errors(subject)
    with_weights, without_weights = unrounded_errors(subject, checks.worst_feed)
    as_run = errors_as_run(subject, checks.compared_layers, checks.worst_feed)
    wrong_kernel = layers.first_past(network, stored, 1)
    wrong_layer = (
        layers.first_past(network, without_weights, scale * limits.without_weights)
        or layers.first_past(network, with_weights, scale * limits.with_weights)
        or layers.first_past(network, as_run, scale * limits.as_run)
    )
    causes = []
    if wrong_kernel:
        causes.append(
            f"the model's weights are not the source's: in {wrong_kernel}, one is {wrong_kernel.error:.3g} times as "
            "far off as rounding can move it"
        )
        value = next(value for value, error in stored.items() if error == wrong_kernel.error)
        wrong_layer = Difference.of(network.layers[wrong_kernel.layer], with_weights.get(value, 0.0))
    elif wrong_layer is None and (wrong_layer := _wrong_when_fused(subject, checks, scale)):
        causes.append(
            f"each layer is right by itself, but {provider} computes them wrongly together, at or before "
            f"{wrong_layer}. Use another provider, or another precision"
        )
    return StepFindings(
        kernels_compared=len(stored),
        weight_error=max(with_weights.values(), default=None),
        single_layer_error=max(as_run.values(), default=None),
        wrong_layer=wrong_layer,
        causes=causes,
    )


def _wrong_when_fused(subject: Subject, checks: Checks, scale: float) -> Difference | None:
    """Exposing a layer stops a runtime from fusing it. So the last maps must be as close when only they are exposed."""
    network = subject.network
    large = [value for value in checks.compared_layers if prod(network.shapes[value]) >= _FEWEST_VALUES]
    maps = [value for value in network.last_maps if value in large] or large[-1:]
    fused = checks.errors_when_exposing(maps) if maps else {}
    floor = _FUSED_FLOOR * scale * subject.info.plan.number_format.tolerance
    wrong = {
        value: error for value, error in fused.items() if error > _FUSED_MARGIN * checks.inner_errors[value] + floor
    }
    return layers.first_past(network, wrong, 0)

"""The precisions that a model can have, and what other code needs to know about each."""

from dataclasses import dataclass
from math import inf
from typing import Literal

PrecisionName = Literal["fp32", "fp16", "bf16", "int8"]


@dataclass(frozen=True, kw_only=True)
class StepLimits:
    """The relative RMS error that `verify` allows one step, computed from the model's own inputs to it."""

    with_weights: float  # of a convolution, without the rounding of activations
    without_weights: float  # of an activation, a pool or a sum, likewise
    as_run: float  # of a layer, as the provider runs it


@dataclass(frozen=True, kw_only=True)
class Precision:
    """docs/verification.md gives the smallest fault that each one's limits catch."""

    name: PrecisionName
    tolerance: float  # of `verify`, for the outputs
    widest_tolerance: float  # for a network that the oracle shows to amplify rounding, if each step is right by itself
    # The limit for inner layers, in tolerances. At eight bits their rounding can add up to as much as their own size,
    # so there only `step_limits` can tell a fault from it.
    layer_allowance: float = inf
    step_limits: StepLimits | None = None
    float_type: str = "float32"  # NumPy's name for it
    is_reduced: bool = True
    has_eight_bits: bool = False  # significant ones
    is_quantised: bool = False  # it has Q/DQ pairs, whose ranges come from calibration pictures
    lowest_opset: int = 11


PRECISIONS: dict[str, Precision] = {
    precision.name: precision
    for precision in (
        Precision(name="fp32", tolerance=1e-4, widest_tolerance=0.05, layer_allowance=2, is_reduced=False),
        Precision(
            name="fp16",
            tolerance=0.03,
            widest_tolerance=0.03,
            layer_allowance=1,
            step_limits=StepLimits(with_weights=0.015, without_weights=0.002, as_run=0.03),
            float_type="float16",
        ),
        Precision(
            name="bf16",
            tolerance=0.2,
            widest_tolerance=0.5,
            step_limits=StepLimits(with_weights=0.04, without_weights=1e-4, as_run=0.06),
            float_type="bfloat16",
            has_eight_bits=True,
            lowest_opset=13,
        ),
        Precision(
            name="int8",
            tolerance=0.5,
            widest_tolerance=0.5,
            step_limits=StepLimits(with_weights=0.08, without_weights=1e-4, as_run=0.3),
            has_eight_bits=True,
            is_quantised=True,
            lowest_opset=13,
        ),
    )
}

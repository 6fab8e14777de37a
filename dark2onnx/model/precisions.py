"""The precisions that a model can have, and what other code needs to know about each."""

from dataclasses import dataclass
from typing import Literal

PrecisionName = Literal["fp32", "fp16", "bf16", "int8"]


@dataclass(frozen=True, kw_only=True)
class Precision:
    name: PrecisionName
    tolerance: float  # of `verify`, for the outputs
    layer_allowance: float  # the limit for inner layers, in tolerances. No sigmoid squashes their rounding
    # Where so much rounding adds up that a wrong layer could hide in it, each is also checked by itself. These are the
    # limits for its weights alone, and for the layer as it runs.
    weight_tolerance: float | None = None
    single_layer_tolerance: float | None = None
    is_reduced: bool = True
    is_quantised: bool = False  # it has Q/DQ pairs, whose ranges come from calibration pictures
    lowest_opset: int = 11


PRECISIONS: dict[str, Precision] = {
    precision.name: precision
    for precision in (
        Precision(name="fp32", tolerance=1e-4, layer_allowance=2, is_reduced=False),
        Precision(name="fp16", tolerance=3e-2, layer_allowance=1),
        Precision(name="bf16", tolerance=0.2, layer_allowance=2.5, single_layer_tolerance=0.06, lowest_opset=13),
        Precision(
            name="int8",
            tolerance=0.5,
            layer_allowance=2,
            weight_tolerance=0.1,
            single_layer_tolerance=0.3,
            is_quantised=True,
            lowest_opset=13,
        ),
    )
}

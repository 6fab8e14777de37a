"""The options of `verify`."""

from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import TYPE_CHECKING

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import option
from dark2onnx.model.options.running import RunOptions

if TYPE_CHECKING:
    from dark2onnx.vision.pictures.arrays import Pictures


def _tolerance(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < inf:
        raise OptionError(f"{name} must be a number from 0 up, not {value!r}")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(RunOptions):
    tolerance: float | None = option(
        None, _tolerance, "The largest |got − want| / (1 + |want|) that passes. Default: 1e-4 for float32.", "Options"
    )
    image: "Pictures" = option(
        (), lambda _, pictures: pictures, "Pictures or folders to compare on. Default: seeded synthetic ones.", None
    )

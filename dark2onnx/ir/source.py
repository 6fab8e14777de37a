"""Where a network came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dark2onnx.ir.rules import Fit, OneClass


@dataclass(frozen=True)
class Source:
    """Which files a network came from, and the options that read them in the same way again. Holds no paths."""

    family: str  # only to show to people
    hashes: Mapping[str, str] = field(default_factory=dict)
    fork: str | None = None
    allow_extra_weights: bool = False
    resize: Fit | None = None
    activation: str | None = None
    epsilon: float | None = None
    one_class: OneClass | None = None

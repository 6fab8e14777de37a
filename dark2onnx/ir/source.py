"""Where a network came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dark2onnx.ir.rules import Fit


@dataclass(frozen=True)
class Source:
    """Which files a network came from, and the options that the user read them with. Holds no paths."""

    family: str  # only to show to people
    hashes: Mapping[str, str] = field(default_factory=dict)
    fork: str | None = None
    allow_extra_weights: bool = False
    resize: Fit | None = None
    activation: str | None = None

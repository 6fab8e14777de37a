"""The choice that tuning made, as a file records it. It holds no timings, so that a replay gives the same bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from dark2onnx.model.options.running import ProviderName

CpuBlock = Literal[8, 16]  # floats in a vector
Tile = Literal[2, 3, 4, 5, 6]
Strips = Literal[1, 2, 4, 8, 16, 32]


@dataclass(frozen=True, kw_only=True)
class Winograd:
    """How one 3×3 convolution is computed by Winograd's minimal filtering."""

    tile: Tile  # the side of the square of outputs that is computed together
    one_step: bool = False  # each transform as one matrix product, and not one for each axis
    split: bool = False  # a matrix product for each position in a tile, and not one batched product
    strips: Strips = 1  # the tiles are computed in so many parts, to stay in the cache


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Where a model should run, unless the user says otherwise, and the rewrites that it was given."""

    provider: ProviderName | None = None
    threads: int | None = None
    rewrites: Mapping[str, Any] = field(default_factory=dict)  # by the name of the pass: True, or its setting as JSON

    def __post_init__(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= 1024:
            raise ValueError("threads must be from 1 to 1024")

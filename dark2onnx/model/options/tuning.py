"""The options that choose a model's rewrites."""

from dataclasses import dataclass
from typing import Literal

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.values import one_of

Tune = Literal["portable", "auto", "cpu", "cuda", "tensorrt", "none"]

SPEED = "Speed"


@dataclass(frozen=True, kw_only=True)
class TuningOptions(OptionSet):
    tune: Tune = option(
        "portable", one_of(Tune), "Where the model should be fastest. none is the plain graph.", SPEED, stored=True
    )
    cpu_block: int | None = option(
        None,
        one_of(Literal[8, 16]),
        "For --tune cpu: 8 for AVX2, 16 for AVX-512. Default: as this CPU.",
        SPEED,
        "8|16",
        stored=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tune == "cpu" and self.cpu_block is None:
            object.__setattr__(self, "cpu_block", _block_of_this_cpu())

    @property
    def for_gpu(self) -> bool:
        return self.tune in ("cuda", "tensorrt")

    def check_tuning(self) -> None:
        """Refuse what would have no effect."""
        if self.cpu_block and self.tune != "cpu":
            raise OptionError("--cpu-block has no effect without --tune cpu")


def _block_of_this_cpu() -> int:
    import numpy as np  # not at the top, so that --help stays instant

    features = np.show_config("dicts")["SIMD Extensions"]
    return 16 if {"AVX512F", "X86_V4"} & {*features["baseline"], *features.get("found", ())} else 8

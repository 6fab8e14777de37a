"""The options that choose a model's rewrites."""

from dataclasses import dataclass
from typing import Literal

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import file_path, one_of

Tune = Literal["portable", "auto", "cpu", "cuda", "tensorrt", "none"]
CpuBlock = Literal[8, 16]  # floats in a vector

SPEED = "Speed"


@dataclass(frozen=True, kw_only=True)
class TuningOptions(OptionSet):
    tune: Tune = option(
        "portable",
        one_of(Tune),
        "Where the model should be fastest. auto times the providers and rewrites on this machine, and cpu only "
        "ONNX Runtime's CPU provider. none is the plain graph.",
        SPEED,
        stored=True,
    )
    cpu_block: int | None = option(
        None,
        one_of(CpuBlock),
        "For --tune cpu: time nothing, and estimate for a CPU with AVX2 (8) or AVX-512 (16).",
        SPEED,
        "8|16",
        stored=True,
    )
    replay: PathLike | None = option(
        None, file_path, "Time nothing, and make the choices that a tuned file records.", SPEED, "MODEL.onnx"
    )

    @property
    def for_gpu(self) -> bool:
        return self.tune in ("cuda", "tensorrt")

    def check_tuning(self) -> None:
        """Refuse what would have no effect."""
        if self.cpu_block and self.tune != "cpu":
            raise OptionError("--cpu-block has no effect without --tune cpu")

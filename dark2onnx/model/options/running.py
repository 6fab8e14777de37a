"""The options that say where and how a model runs."""

from dataclasses import dataclass
from typing import Literal

from dark2onnx.base import limits
from dark2onnx.base.options import RARE, OptionSet, option
from dark2onnx.base.types import PathLike, SizeOption
from dark2onnx.base.values import between, file_path, input_size, one_of, switch
from dark2onnx.ir.rules import Fit

ProviderName = Literal["cpu", "cuda", "tensorrt", "tensorrt-rtx", "webgpu", "openvino"]

RUNNING = "Running"


@dataclass(frozen=True, kw_only=True)
class RunOptions(OptionSet):
    """These are also keywords of `Session`."""

    provider: ProviderName | None = option(
        None, one_of(ProviderName), "Run here or fail. Default: the best that works.", RUNNING
    )
    threads: int | None = option(None, between(1, 1024), "CPU threads. Default: one per core.", RUNNING)
    device: int | None = option(None, between(0, 255), "Which GPU, from 0. Default: the first.", RUNNING, "N")


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(OptionSet):
    """Fills in what a model leaves dynamic."""

    batch: int | None = option(None, between(1, limits.BATCH), "Pictures per run, for a dynamic batch.", RUNNING)
    size: SizeOption = option(None, input_size, "Input size, for a dynamic size.", RUNNING, "WxH")


@dataclass(frozen=True, kw_only=True)
class BenchOptions(ShapeOptions, RunOptions):
    rounds: int = option(20, between(1, 100_000), "Timed turns for each model, after a warm-up.", "Options")
    profile: bool = option(False, switch, "Also show the time by source layer and by operator.", "Options")
    # So that one set of options for another converter's file serves detect, eval and bench.
    resize: Fit | None = option(None, one_of(Fit), "As in detect. It does not change the times.", RARE)
    names: PathLike | None = option(None, file_path, "As in detect. It does not change the times.", RARE, "FILE")

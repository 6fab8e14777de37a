"""The options that say how to read a source."""

from dataclasses import dataclass
from typing import Literal

from dark2onnx.base.options import OptionSet, option
from dark2onnx.base.types import PathLike, SizeOption
from dark2onnx.base.values import as_path, file_path, input_size, one_of, switch
from dark2onnx.ir.rules import Fit

ForkName = Literal["alexeyab", "pjreddie", "hank-ai"]

_GROUP = "Reading the source"


@dataclass(frozen=True, kw_only=True)
class Adjustments(OptionSet):
    """What can still be changed after a network is loaded."""

    size: SizeOption = option(None, input_size, "Input size. Default: the source's own.", _GROUP, "WxH|dynamic")
    names: PathLike | None = option(
        None, file_path, "A .names or .data file. Default: the one beside the source.", _GROUP, "FILE"
    )
    resize: Fit | None = option(None, one_of(Fit), "How pictures fit the input. Default: as in the source.", _GROUP)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(OptionSet):
    """What decides the numbers that a source's files mean. A model records them in its `Source`."""

    fork: ForkName | None = option(
        None, one_of(ForkName), "Compute what this Darknet computes. Default: worked out from the files.", _GROUP
    )
    allow_extra_weights: bool = option(False, switch, "Accept a weights file longer than the cfg needs.", _GROUP)


@dataclass(frozen=True)
class SourceOptions(ReadingOptions, Adjustments):
    weights: PathLike | None = option(
        None, lambda _, value: as_path("weights", value), "A cfg's weights. Default: the file beside it.", None
    )

"""The options that say how to read a source."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import RARE, OptionSet, option
from dark2onnx.base.types import PathLike, SizeOption
from dark2onnx.base.values import as_path, file_path, input_size, one_of, switch
from dark2onnx.ir.rules import Fit, OneClass

ForkName = Literal["alexeyab", "pjreddie", "hank-ai", "ultralytics", "wongkinyiu"]
ActivationName = Literal["silu", "leaky", "relu", "relu6", "hardswish", "mish", "elu"]

_GROUP = "Reading the source"


def _small_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 1e-12 <= float(value) <= 0.1:
        raise OptionError(f"{name} must be a number from 1e-12 to 0.1, such as 1e-5, not {value!r}")
    return float(value)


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
        None, one_of(ForkName), "The Darknet or PyTorch port that trained a cfg. Default: told by the files.", RARE
    )
    activation: ActivationName | None = option(
        None, one_of(ActivationName), "Of a YOLOv5 .wts or state dict. Default: told by its batch norms.", RARE
    )
    epsilon: float | None = option(
        None,
        _small_number,
        "Of the batch norms, where the source does not record it. Default: its code's.",
        RARE,
        "X",
    )
    one_class: OneClass | None = option(
        None, one_of(OneClass), "The score of a detector with one class. Default: told by the files.", RARE
    )
    allow_extra_weights: bool = option(False, switch, "Accept a weights file longer than the cfg needs.", RARE)


@dataclass(frozen=True)
class SourceOptions(ReadingOptions, Adjustments):
    weights: PathLike | None = option(
        None, lambda _, value: as_path("weights", value), "A cfg's weights. Default: the file beside it.", None
    )

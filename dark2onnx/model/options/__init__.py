"""The options of `convert`. Those that shape the file are stored in it, so that no later command asks again."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dark2onnx.base import limits
from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import option
from dark2onnx.base.values import between, fraction, items, one_of, switch, whole_number
from dark2onnx.model.layouts import LayoutName
from dark2onnx.model.options.precision import PrecisionOptions
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import Adjustments

InputKind = Literal["float", "uint8", "picture"]

SCORE_THRESHOLD = 0.25
LOWEST_SCORE = 0.005  # that counts towards Darknet's mAP
IOU_THRESHOLD = 0.45
NMS_ROWS = 300  # in the output of --layout nms, unless --max-detections is given
MOST_NMS_CANDIDATES = 32768

_SHAPE, _NMS = "Inputs and outputs", "Detections"
_INNER_NAME = re.compile(r"(\d+_\w+|input|output|decode|suppress)/|.*\|")


def _batch(name: str, value: object) -> int | Literal["dynamic"]:
    return "dynamic" if str(value) == "dynamic" else whole_number(name, value, 1, limits.BATCH)


def _layers(name: str, value: object) -> tuple[int, ...]:
    return tuple(sorted({whole_number(name, layer, 0, limits.LAYERS) for layer in items(name, value)}))


def _tensor_name(_: str, name: object) -> str:
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or _INNER_NAME.match(name):
        raise OptionError(f"{name!r} cannot name a tensor: it is empty, unprintable or like a name inside the model")
    return str(name)


def _tensor_names(name: str, value: object) -> tuple[str, ...]:
    return tuple(_tensor_name(name, item) for item in items(name, value))


@dataclass(frozen=True, kw_only=True)
class Options(RunOptions, PrecisionOptions, Adjustments):
    batch: int | Literal["dynamic"] = option(1, _batch, "Pictures per run.", _SHAPE, "N|dynamic", stored=True)
    input: InputKind = option(
        "float",
        one_of(InputKind),
        "float: NCHW, 0 to 1. uint8: NHWC bytes. picture: NHWC bytes of any size.",
        _SHAPE,
        stored=True,
    )
    layout: LayoutName = option("default", one_of(LayoutName), "The form of a detector's outputs.", _SHAPE, stored=True)
    tap: Sequence[int] = option((), _layers, "Layers to add as outputs.", _SHAPE, "N,N…", stored=True)
    input_name: str = option("images", _tensor_name, "The input's name.", _SHAPE, "NAME", stored=True)
    output_names: Sequence[str] = option(
        (), _tensor_names, "New names for the outputs, or their own in another order.", _SHAPE, "A,B…", stored=True
    )
    opset: int = option(17, between(11, 20), "The ONNX opset, from 11 to 20.", _SHAPE, stored=True)
    inline_functions: bool = option(False, switch, "Write corner pooling as standard operators.", _SHAPE, stored=True)
    score_threshold: float = option(
        SCORE_THRESHOLD, fraction, "Keep scores above this, in --layout nms and as detect's default.", _NMS, stored=True
    )
    iou_threshold: float = option(
        IOU_THRESHOLD, fraction, "Suppress overlaps above this, in the same places.", _NMS, stored=True
    )
    max_detections: int | None = option(
        None,
        between(1, MOST_NMS_CANDIDATES),
        f"Keep only this many per picture, in the same places. Default: all; --layout nms has room for {NMS_ROWS}.",
        _NMS,
        stored=True,
    )
    max_candidates: int | None = option(
        None,
        between(1, MOST_NMS_CANDIDATES),
        "For --layout nms: how many scores above the threshold it has room for. Default: by tuning and size.",
        _NMS,
        stored=True,
    )
    nms_rounds: int | None = option(
        None,
        between(1, 1024),
        "For --layout nms with a GPU tuning: the longest chain of boxes that suppress one another.",
        _NMS,
        stored=True,
    )

    def checked_batch(self, asked: int | None, usual: int = 1) -> int:
        """The batch to run with: the one asked for if the model allows it, or else its own or the usual one."""
        if not isinstance(self.batch, int):
            return asked or usual
        if asked not in (None, self.batch):
            raise OptionError(f"this model has a fixed batch of {self.batch}. Convert it again with `--batch dynamic`")
        return self.batch

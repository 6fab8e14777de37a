"""What the user asked of `convert`. None is an option that was not given: `resolve` has the defaults."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dark2onnx.base import limits
from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import RARE, option
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import between, file_path, fraction, items, one_of, switch, whole_number
from dark2onnx.model.layouts import LayoutName
from dark2onnx.model.options import IOU_THRESHOLD, MOST_NMS_CANDIDATES, NMS_ROWS, SCORE_THRESHOLD, InputKind
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import Adjustments
from dark2onnx.model.tuning import CpuBlock

Tune = Literal["portable", "auto", "cpu", "cuda", "tensorrt", "none"]
PrecisionChoice = Literal["fp32", "fp16", "bf16", "int8", "auto"]

MAX_LOSS = 0.05

_SPEED = "Speed"
_SHAPE = "Inputs and outputs"
_NMS = "Detections"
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
class BuildRequest(RunOptions, Adjustments):
    tune: Tune | None = option(
        None,
        one_of(Tune),
        "Where the model should be fastest. auto times the providers and rewrites on this machine, and cpu only "
        "ONNX Runtime's CPU provider. none is the plain graph. Default: portable.",
        _SPEED,
    )
    precision: PrecisionChoice | None = option(
        None,
        one_of(PrecisionChoice),
        "Checked against float32 before it is written. bf16 is for OpenVINO. auto lets --tune auto choose. "
        "Default: fp32.",
        _SPEED,
    )
    calibration: PathLike | None = option(
        None,
        file_path,
        "A folder or list of pictures like those in use. int8 and auto need them.",
        _SPEED,
        "PICTURES",
    )
    max_loss: float | None = option(
        None,
        fraction,
        f"How far a reduced precision may disagree with float32 on new pictures. Default: {MAX_LOSS}.",
        _SPEED,
    )
    replay: PathLike | None = option(
        None, file_path, "Time nothing, and make the choices that a tuned file records.", _SPEED, "MODEL.onnx"
    )
    batch: int | Literal["dynamic"] | None = option(None, _batch, "Pictures per run. Default: 1.", _SHAPE, "N|dynamic")
    input: InputKind | None = option(
        None,
        one_of(InputKind),
        "float, the default: NCHW, 0 to 1. uint8: NHWC bytes. picture: NHWC bytes of any size.",
        _SHAPE,
    )
    layout: LayoutName | None = option(None, one_of(LayoutName), "The form of a detector's outputs.", _SHAPE)
    input_name: str | None = option(None, _tensor_name, "The input's name. Default: images.", _SHAPE, "NAME")
    output_names: Sequence[str] = option(
        (), _tensor_names, "New names for the outputs, or their own in another order.", _SHAPE, "A,B…"
    )
    opset: int | None = option(None, between(11, 20), "The ONNX opset, from 11 to 20. Default: 17.", _SHAPE)
    score_threshold: float | None = option(
        None,
        fraction,
        f"Keep scores above this, in --layout nms and as detect's default. Default: {SCORE_THRESHOLD}.",
        _NMS,
    )
    iou_threshold: float | None = option(
        None, fraction, f"Suppress overlaps above this, in the same places. Default: {IOU_THRESHOLD}.", _NMS
    )
    max_detections: int | None = option(
        None,
        between(1, MOST_NMS_CANDIDATES),
        f"Keep only this many per picture, in the same places. Default: all; --layout nms has room for {NMS_ROWS}.",
        _NMS,
    )
    max_candidates: int | None = option(
        None,
        between(1, MOST_NMS_CANDIDATES),
        "For --layout nms: how many scores above the threshold it has room for. Default: by tuning and size.",
        RARE,
    )
    nms_rounds: int | None = option(
        None,
        between(1, 1024),
        "For --layout nms with a GPU tuning: the longest chain of boxes that suppress one another.",
        RARE,
    )
    tap: Sequence[int] = option((), _layers, "Layers to add as outputs.", RARE, "N,N…")
    inline_functions: bool = option(False, switch, "Write corner pooling as standard operators.", RARE)
    cpu_block: int | None = option(
        None,
        one_of(CpuBlock),
        "For --tune cpu: time nothing, and estimate for a CPU with AVX2 (8) or AVX-512 (16).",
        RARE,
        "8|16",
    )

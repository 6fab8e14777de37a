"""The options of `eval`. No NumPy, so that --help can read them."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import RARE, option
from dark2onnx.base.spelling import named
from dark2onnx.base.types import PathLike, SizeOption
from dark2onnx.base.values import between, file_path, fraction, input_size, items, switch, text, whole_number
from dark2onnx.detection.options import TileOptions
from dark2onnx.foreign.options import ForeignOnlyOptions
from dark2onnx.model.options import IOU_THRESHOLD, LOWEST_SCORE, SCORE_THRESHOLD
from dark2onnx.model.options.running import RUNNING, RunOptions, ShapeOptions
from dark2onnx.model.options.source import Adjustments, ReadingOptions

Progress = Callable[[Iterable[Any], int], Iterable[Any]]

MATCH_IOU = 0.5
_SCORING, FILES = "Scoring", "Files"


def _match_iou(name: str, value: object) -> float:
    if fraction(name, value) == 1:
        raise OptionError(f"{name} must be below 1, since no overlap is above that")
    return fraction(name, value)


def _points(name: str, value: object) -> int:
    points = whole_number(name, value, 0, 100_000)
    if points == 1:
        raise OptionError(f"{name} must be 0 for the whole curve, or at least 2, such as 11 or 101")
    return points


def _counted_score(name: str, value: object) -> float:
    if fraction(name, value) < LOWEST_SCORE:
        raise OptionError(f"{name} must be at least {LOWEST_SCORE}, the lowest score that eval looks at")
    return fraction(name, value)


def _paths(name: str, value: object) -> tuple[Path, ...]:
    # Not split at commas, which a path may hold.
    given = [value] if isinstance(value, str | os.PathLike) else items(name, value)
    return tuple(file_path(name, item) for item in given)


def _function(name: str, value: object) -> object:
    if not callable(value):
        raise OptionError(f"{name} must be a function, not {value!r}")
    return value


@dataclass(frozen=True, kw_only=True)
class EvalOptions(ForeignOnlyOptions, TileOptions, RunOptions, ShapeOptions, ReadingOptions, Adjustments):
    """The keywords of `measure_accuracy` and `compare_models`."""

    weights: PathLike | Sequence[PathLike] = option(
        (), _paths, "A cfg's weights, or a folder of checkpoints. Default: beside the cfg, or else backup=.", None
    )
    iou: float = option(MATCH_IOU, _match_iou, "A detection is right if it overlaps a label by more.", _SCORING)
    points: int = option(0, _points, "Recall points for AP: 11 for VOC 2007, 101 for COCO, 0 for all.", _SCORING)
    score_threshold: float = option(
        SCORE_THRESHOLD, _counted_score, "Count right and wrong above this score. mAP does not depend on it.", _SCORING
    )
    iou_threshold: float | None = option(
        None, fraction, f"NMS suppresses overlaps above this. Default: {IOU_THRESHOLD}.", _SCORING
    )
    max_detections: int | None = option(
        None, between(1, 10**9), "Score only this many per picture. Default: all.", _SCORING
    )
    agnostic_nms: bool = option(False, switch, "NMS also suppresses overlaps between classes.", _SCORING)
    coco: bool = option(False, switch, "Add COCO's mAP@0.5:0.95 and its companions. Needs the extra coco.", _SCORING)
    pictures: PathLike | None = option(
        None, file_path, "The folder of pictures for COCO annotations. Default: found near them.", FILES, "DIR"
    )
    output: PathLike | None = option(
        None, file_path, "A folder for curves, a confusion matrix and the worst pictures. Needs the extra plot.", None
    )
    overwrite: bool = option(False, switch, "Replace the files of an earlier --output.", FILES)
    font: PathLike | None = option(None, file_path, "A font file for the class names in --output.", RARE, "FILE")
    size: SizeOption = option(None, input_size, "Input size, for a cfg or a dynamic size.", RUNNING, "WxH")
    ray: str | None = option(None, text, "Spread the pictures over a Ray cluster.", RARE, "ADDRESS")
    progress: Progress | None = option(
        None, _function, "Wraps each pass over the pictures: called with an iterable and its length.", None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size == "dynamic":
            raise OptionError(f"eval measures at one size. Give {named('size')} as WxH")

    @property
    def checkpoints(self) -> tuple[Path, ...]:
        """The files and folders of `weights`."""
        return _paths("weights", self.weights)

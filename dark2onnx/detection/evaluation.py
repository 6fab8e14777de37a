"""mAP of a model on a labelled set."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dark2onnx.base.errors import ModelError, PictureError
from dark2onnx.base.types import PathLike
from dark2onnx.detection.cluster import stream_on_ray
from dark2onnx.detection.dataset import label_file, list_pictures, read_labels
from dark2onnx.detection.detector import Detector
from dark2onnx.detection.results import Result
from dark2onnx.detection.scoring import Scoreboard
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of
from dark2onnx.model.options import IOU_THRESHOLD, LOWEST_SCORE, SCORE_THRESHOLD
from dark2onnx.model.readable import readable
from dark2onnx.oracle.boxes import to_corners

Progress = Callable[[Iterable[Result], int], Iterable[Result]]


@dataclass(frozen=True)
class ClassResult:
    class_id: int
    name: str
    truths: int
    ap50: float


@dataclass(frozen=True)
class Accuracy:
    map50: float  # from 0 to 1: the mean over all classes, also those with no labels
    classes: list[ClassResult]
    pictures: int
    # At a score of 0.25.
    true_positives: int
    false_positives: int
    false_negatives: int
    provider: str
    notes: list[str]


def detect_files(
    model: Model, pictures: Sequence[Path], ray: str | None, **settings: Any
) -> tuple[Iterator[Result], str]:
    """Results in order, from this process or a Ray cluster, and where they are computed. `settings` are Detector's."""
    if ray is not None:
        return stream_on_ray(model, pictures, ray, **settings)
    detector = Detector(model, **settings)
    return detector.stream(pictures), detector.provider


def measure_accuracy(
    model: Model, dataset: PathLike, *, ray: str | None = None, progress: Progress | None = None, **settings: Any
) -> Accuracy:
    """`dataset` is a folder or a list file. `settings` are Detector's `provider`, `threads`, `batch` and `size`."""
    proto = readable(read_model(model))
    info = info_of(proto)
    if info.task != "detect":
        raise ModelError("eval needs a detector, and this model gives no boxes")
    pictures = list_pictures(Path(dataset))
    files = [label_file(picture) for picture in pictures]
    if not any(files):
        raise PictureError(f"{dataset}: no picture has a Darknet label file beside it, or in a labels folder")
    # Read first, so that a bad label stops the run before it has taken any time.
    labels = [read_labels(file, len(info.names)) if file else np.zeros((0, 5)) for file in files]
    thresholds, notes = _thresholds(info)
    if unlabelled := [picture for picture, file in zip(pictures, files, strict=True) if file is None]:
        notes.append(
            f"{len(unlabelled)} pictures have no label file and count as empty, the first being {unlabelled[0]}"
        )
    results, provider = detect_files(proto, pictures, ray, **thresholds, **settings)
    board = Scoreboard(len(info.names))
    for result, truths in zip(progress(results, len(pictures)) if progress else results, labels, strict=True):
        if result.error:
            raise PictureError(result.error)
        board.add(
            result.as_array(), to_corners(truths[:, 1:]) * np.tile([result.width, result.height], 2), truths[:, 0]
        )
    classes = [ClassResult(i, info.names[i], item.truths, item.ap50) for i, item in enumerate(board.by_class())]
    mean = float(np.mean([item.ap50 for item in classes]))
    return Accuracy(mean, classes, len(pictures), *board.counts(SCORE_THRESHOLD), provider, notes)


def _thresholds(info: ModelInfo) -> tuple[dict[str, float], list[str]]:
    options = info.options
    if not info.layout.suppresses:
        return {"score_threshold": LOWEST_SCORE, "iou_threshold": IOU_THRESHOLD}, []
    note = (
        f"this model's own NMS keeps scores above {options.score_threshold:g} at IoU "
        f"{options.iou_threshold:g}. For a figure comparable with Darknet's, evaluate the default layout"
    )
    return {"score_threshold": max(LOWEST_SCORE, options.score_threshold)}, [note]

"""Tells a file's layout with no source to hold it against, from what its outputs for one picture look like."""

import numpy as np
import onnx

from dark2onnx.base.types import Array, Size
from dark2onnx.foreign.graph import attributes_of
from dark2onnx.foreign.layouts import DEFAULT, YOLOV5, BoxReading, ScoredBoxes, box_readings, unknown_layout
from dark2onnx.model.layouts import Arrays

_SLACK = 1e-3  # for float16's rounding
_NEAR_HALF = 0.1
_LEAST_RESPONSE = 0.1  # a standard deviation. Batch norm makes it about 1


def recognise_boxes(outputs: Arrays, batch: int, size: Size, classes: int | None) -> BoxReading:
    """`classes` are those that Ultralytics' metadata names."""
    plausible = [
        reading
        for reading in box_readings(outputs, batch)
        if _is_plausible(
            reading.candidates(outputs, 0, size), may_stray=reading.layout is DEFAULT and reading.classes == classes
        )
    ]
    # The corners of deepstream's rows could pass for a one-class YOLOv5's centres and sizes, but not the reverse.
    chosen = [reading for reading in plausible if reading.classes is None] or plausible
    if len(chosen) != 1:
        raise unknown_layout(outputs, "its outputs do not hold what any one known layout does")
    return chosen[0]


def _is_plausible(found: ScoredBoxes, *, may_stray: bool) -> bool:
    """Whatever the picture, a detector has a box at each cell of its grids, and scores from 0 to 1.

    Without anchors, a box's centre may stray far from its cell.
    """
    scores = [part for part in (found.scores, found.objectness) if part is not None]
    low, high = np.percentile(found.centres, [1, 99], axis=0)
    covers_the_input = (high > 0.65).all() and (may_stray or ((low > -0.5) & (low < 0.35) & (high < 1.5)).all())
    if not covers_the_input or not all(part.min() >= -_SLACK and part.max() <= 1 + _SLACK for part in scores):
        return False
    if found.labels is not None:
        return bool((found.sizes >= 0).all() and (found.labels >= 0).all() and (found.labels % 1 == 0).all())
    if may_stray:
        return True
    # Far corners that are taken for sizes are never below the centres. Real sizes are, along the far edges.
    return bool((found.sizes >= 0).all() and not _are_corners(found))


def _are_corners(found: ScoredBoxes) -> bool:
    return bool((found.sizes >= found.centres).all())


def has_untrained_class(reading: BoxReading, outputs: Arrays) -> bool:
    """YOLOv7 never trains a single class. Its probability stays at a half in every box, and its own NMS ignores it."""
    if reading.layout is not YOLOV5 or reading.classes != 1:
        return False
    return bool((np.abs(outputs[reading.names["output0"]][..., -1] - 0.5) < _NEAR_HALF).all())


def first_map(model: onnx.ModelProto) -> str | None:
    """What the first convolution gives, after any batch norm or scale of its own."""
    name = None
    for node in model.graph.node:
        if name is None and node.op_type in ("Conv", "FusedConv"):
            name = node.output[0]
        elif name in node.input:
            if node.op_type not in ("BatchNormalization", "Mul", "Add"):
                break
            name = node.output[0]
    return name


def hardly_responds(first: Array) -> bool:
    """As a network that was trained on pixels up to 255 does to a picture from 0 to 1."""
    return bool(first.astype(np.float32).std(axis=(-2, -1)).max() < _LEAST_RESPONSE)


def class_scores(model: onnx.ModelProto) -> tuple[str, int] | None:
    """The tensor and axis from which a file that gives a class index picks it."""
    picks = [node for node in model.graph.node if node.op_type == "ArgMax"]
    if len(picks) != 1:
        return None
    return picks[0].input[0], attributes_of(picks[0]).get("axis", 0)

"""The decoding of a YOLO head, which Darknet, its PyTorch ports and YOLOv5 share up to the form of the boxes."""

from typing import Literal

from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.network import Head

Anchors = tuple[tuple[float, float], ...]


def decode_yolo(
    feed: Value, layer: int, anchors: Anchors, form: Literal["exp", "squared", "squared-no-sigmoid"], scale_x_y: float
) -> tuple[Head, Value, Value]:
    """The head, its boxes as [4, N] in input pixels, and its scores as [classes, N]. `anchors` are in pixels."""
    entries = feed.then(ops.Candidates(len(anchors)))
    if form == "squared":
        entries = entries.unary("sigmoid")
    centre, size, objectness, scores = entries.split(2, 2, 1, entries.shape[0] - 5)
    if form == "exp":
        centre, objectness, scores = (part.unary("sigmoid") for part in (centre, objectness, scores))
        size = size.unary("exp")
    else:
        size = size * size * 4
    head = Head(layer, feed.name, anchors, form=form, scale_x_y=scale_x_y, objectness=objectness.name)
    boxes = concat([centre, size]).then(ops.PlaceBoxes(anchors, scale_x_y), feed, feed.builder.images)
    return head, boxes, scores * objectness

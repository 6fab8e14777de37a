"""The last layer: Detect and YOLOv7's variants of it, or Classify."""

from typing import Any

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.frontends.yolo_head import decode_yolo
from dark2onnx.frontends.yolov5.part import Part, class_of
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Value, concat
from dark2onnx.ir.ops import require

IMPLICIT_HEADS = ("IDetect", "IAuxDetect")
HEADS = ("Detect", *IMPLICIT_HEADS, "Classify")

Facts = dict[str, Any]  # fields of the network


def detect(part: Part, index: int, inputs: list[Value], trusts_anchor_grid: bool) -> tuple[Value, Facts]:
    """The candidates of all levels."""
    count = part.size("na")
    classes = part.size("nc")
    if class_of(part.module) == "IAuxDetect":  # the second half of its sources, and m2, only train
        part.skip("m2")
        inputs = inputs[: part.size("nl")]
    images = inputs[0].builder.images
    strides = np.array([images.shape[1] / x.shape[1] for x in inputs], np.float32)
    # gen_wts.py adds the second.
    for stored in (part.get("stride"), part.take_if_present("strides", len(inputs))):
        if isinstance(stored, np.ndarray) and not np.array_equal(stored, strides):
            raise part.error("records other strides than those of the layers that it reads")
    anchors, notes = _read_anchors(part, count, strides, trusts_anchor_grid)
    heads = []
    candidates = []
    for x, feed, level_anchors in zip(inputs, _feeds(part, inputs), anchors.tolist(), strict=True):
        if feed.shape != (count * (5 + classes), *x.shape[1:]):
            raise part.error(
                f"gives {feed.shape[0]} values a cell, which are not {count} anchors of 5 + {classes} classes. "
                "Heads with landmarks, angles or masks are not supported"
            )
        pairs = tuple((width, height) for width, height in level_anchors)
        head, boxes, scores = decode_yolo(feed, index, pairs, "squared", scale_x_y=2)
        heads.append(head)
        candidates.append(concat([boxes, scores]))
    raw_outputs = {f"head{level}": head.feed for level, head in enumerate(heads)}
    facts = {"task": "detect", "classes": classes, "heads": tuple(heads), "raw_outputs": raw_outputs, "notes": notes}
    return concat(candidates, axis=1), facts


def _feeds(part: Part, inputs: list[Value]) -> list[Value]:
    """The map that each level decodes."""
    kind = class_of(part.module)
    stages = ["m"]
    if kind in IMPLICIT_HEADS and part.is_fused:  # fusing folds the implicit layers into m, but keeps them
        part.skip("ia", "im")
    elif kind in IMPLICIT_HEADS:
        stages = ["ia", "m", "im"]
    for stage in stages:
        levels = part[stage].children()
        require(len(levels) == len(inputs), f"{stage} has {len(levels)} parts for {len(inputs)} layers")
        inputs = [level(x) for level, x in zip(levels, inputs, strict=True)]
    return inputs


def _read_anchors(part: Part, count: int, strides: Array, trusts_anchor_grid: bool) -> tuple[Array, tuple[str, ...]]:
    """In pixels, as [levels, anchors, 2], and notes. `anchors` is in cells, and `anchor_grid` is a copy in pixels."""
    anchors = part.take("anchors", len(strides), count, 2) * strides[:, None, None]
    key = part.key("anchor_grid")
    if key not in part.tensors.keys:
        return anchors, ()
    copy = part.take("anchor_grid", *(part.tensors.shape(key) or [part.tensors.count(key)]))
    agree = copy.size == anchors.size and np.allclose(copy.ravel(), anchors.ravel(), rtol=0.01)
    if trusts_anchor_grid and copy.size == anchors.size:
        note = f"{part.key('anchors')} differs from {key}. The anchors are the latter's, as in its own detect.py"
        return copy.reshape(anchors.shape), () if agree else (note,)
    note = f"{key} is stale, so the anchors are from {part.key('anchors')}, with which it was trained"
    return anchors, () if agree else (note,)


def normalise(images: Value) -> Value:
    """With ImageNet's mean and deviation, as YOLOv5's classifiers always do."""
    require(images.shape[0] == 3, "a classifier takes RGB pictures")
    mean = np.array([0.485, 0.456, 0.406]).reshape(3, 1, 1)
    deviation = np.array([0.229, 0.224, 0.225]).reshape(3, 1, 1)
    return (images - mean).binary("mul", 1 / deviation)


def classify(part: Part, inputs: list[Value]) -> tuple[Value, Facts]:
    """The probability of each class."""
    if part.has("aap"):
        raise part.error("is the Classify from before YOLOv5 v6.2, which no script fixed a crop or normalisation for")
    features = part.chain(concat(inputs), "conv", "pool", "drop").flatten()
    linear = part["linear"]
    if class_of(linear.module) != "nn.Linear":
        raise linear.modified("stands where the stock block has nn.Linear")
    with linear.building():
        classes = linear.size("out_features")
        dense = ops.Dense(linear.take("weight", classes, features.size), linear.take_if_present("bias", classes))
    return features.then(dense).then(ops.Softmax()), {"task": "classify", "classes": classes}

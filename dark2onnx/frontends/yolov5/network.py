"""From a tree of modules to a network, with upstream's layer numbers."""

from typing import Any

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.frontends.torch.rules import BEST_CLASS_NMS, LETTERBOX
from dark2onnx.frontends.yolo_head import decode_yolo
from dark2onnx.frontends.yolov5.blocks import MERGES
from dark2onnx.frontends.yolov5.part import Part, class_of
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, Value, concat
from dark2onnx.ir.network import Head, Network
from dark2onnx.ir.ops import Shape, require
from dark2onnx.ir.source import Source


def build_network(layers: list[Part], input_shape: Shape) -> Network:
    """`layers` ends in Detect."""
    builder, tensors = Builder(input_shape), layers[0].tensors
    outputs = {-1: builder.images}
    for index, layer in enumerate(layers):
        sources, before = _sources(layer, index), tensors.values_taken
        inputs = [outputs[source] for source in sources]
        builder.begin_layer(_label(layer), key=layer.module.key)
        if layer is layers[-1]:
            with layer.building():
                heads, outputs[index], notes = _detect(layer, index, inputs)
        else:
            outputs[index] = _build_layer(layer, inputs)
        builder.end_layer(outputs[index], tensors.values_taken - before, () if sources == [index - 1] else sources)
    candidates = outputs[len(layers) - 1]
    return builder.finish(
        candidates,
        task="detect",
        classes=candidates.shape[0] - 4,
        source=Source("yolov5", tensors.finish()),
        heads=tuple(heads),
        raw_outputs={f"head{index}": head.feed for index, head in enumerate(heads)},
        resize=LETTERBOX,
        nms=BEST_CLASS_NMS,
        weights_bytes=tensors.path.stat().st_size,
        notes=notes,
    )


def _label(layer: Part) -> str:
    """A repeated block is a Sequential, and is named after the block."""
    first = next(iter(layer.module.children.values()), layer.module)
    return first.kind if class_of(layer.module) == "nn.Sequential" else layer.module.kind


def _sources(layer: Part, index: int) -> list[int]:
    """The layers that `f` names. −1 is the picture."""
    written: Any = layer.get("f")
    listed = written if isinstance(written, list | tuple) else [written]
    if not 0 < len(listed) <= 64 or not all(
        isinstance(item, int) and -max(1, index) <= item < index for item in listed
    ):
        raise layer.error("does not name earlier layers as its source")
    return [item if item >= 0 else index + item for item in listed]


def _build_layer(layer: Part, inputs: list[Value]) -> Value:
    if merge := MERGES.get(class_of(layer.module)):
        with layer.building():
            return merge(layer, inputs)
    output = layer(inputs[0])
    if len(inputs) > 1:
        raise layer.error("reads several layers, which the stock block cannot")
    # Each layer has a value of its own, so that it can be tapped.
    return output.then(ops.Identity()) if output is inputs[0] else output


def _detect(detect: Part, index: int, inputs: list[Value]) -> tuple[list[Head], Value, tuple[str, ...]]:
    count, classes, convs = detect.size("na"), detect.size("nc"), detect["m"].children()
    require(len(convs) == len(inputs), f"it has {len(convs)} convolutions for {len(inputs)} layers")
    images = inputs[0].builder.images
    strides = np.array([images.shape[1] / x.shape[1] for x in inputs], np.float32)
    # gen_wts.py adds the second.
    for stored in (detect.get("stride"), detect.take_if_present("strides", len(inputs))):
        if isinstance(stored, np.ndarray) and not np.array_equal(stored, strides):
            raise detect.error("records other strides than those of the layers that it reads")
    anchors, notes = _read_anchors(detect, count, strides)
    heads, parts = [], []
    for conv, x, level_anchors in zip(convs, inputs, anchors.tolist(), strict=True):
        feed = conv(x)
        if feed.shape != (count * (5 + classes), *x.shape[1:]):
            raise detect.error(
                f"gives {feed.shape[0]} values a cell, which are not {count} anchors of 5 + {classes} classes. "
                "Heads with landmarks, angles or masks are not supported"
            )
        pairs = tuple((width, height) for width, height in level_anchors)
        head, boxes, scores = decode_yolo(feed, index, pairs, "squared", scale_x_y=2)
        heads.append(head)
        parts.append(concat([boxes, scores]))
    return heads, concat(parts, axis=1), notes


def _read_anchors(detect: Part, count: int, strides: Array) -> tuple[Array, tuple[str, ...]]:
    """In pixels, as [levels, anchors, 2]. Training used `anchors`, and `anchor_grid` is only a copy."""
    anchors = detect.take("anchors", len(strides), count, 2) * strides[:, None, None]
    key = detect.key("anchor_grid")
    if key not in detect.tensors.keys:
        return anchors, ()
    copy = detect.take("anchor_grid", *(detect.tensors.shape(key) or [detect.tensors.count(key)]))
    if copy.size == anchors.size and np.allclose(copy.ravel(), anchors.ravel(), rtol=0.01):
        return anchors, ()
    return anchors, (f"{key} is stale, so the anchors are from {detect.key('anchors')}, with which it was trained",)

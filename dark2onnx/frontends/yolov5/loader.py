"""Works out which YOLOv5 a .wts file holds, and builds it with upstream's layer numbers."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Array, Size
from dark2onnx.frontends.state_dict import StateDict
from dark2onnx.frontends.yolov5 import blocks
from dark2onnx.frontends.yolov5.wts import read_wts
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, Value, concat
from dark2onnx.ir.network import Head, Network
from dark2onnx.ir.rules import NmsRule, ResizeRule
from dark2onnx.ir.source import Source

Block = Callable[[StateDict, str, Value], Value]

_RELATIVES = {
    r"model\.\d+\.proto\..*": "a YOLOv5 segmentation model",
    r"model\.\d+\.linear\.weight": "a YOLOv5 classification model",
    r".*\.dfl\.conv\.weight": "an anchor-free model (YOLOv5u or YOLOv8)",
    r"model\.2\.cv4\.conv\.weight": "YOLOv5 v1.0 to v3.1, with BottleneckCSP blocks",
}
_LEVELS_BY_DETECT_LAYER = {24: 3, 33: 4}
_STOCK_SIZES = {(256, 3): "n", (512, 3): "s", (768, 6): "m", (1024, 9): "l", (1280, 12): "x"}


class _Layers:
    def __init__(self, tensors: StateDict, builder: Builder) -> None:
        self._tensors, self._builder = tensors, builder
        self.outputs: list[Value] = []

    @property
    def last(self) -> int:
        return len(self.outputs) - 1

    def add(self, kind: str, block: Block, sources: tuple[int, ...] = ()) -> None:
        key, before = f"model.{len(self.outputs)}", self._tensors.values_taken
        self._builder.begin_layer(kind, key=key)
        self.outputs.append(block(self._tensors, key, self.outputs[-1] if self.outputs else self._builder.images))
        self._builder.end_layer(self.outputs[-1], self._tensors.values_taken - before, sources)

    def halve(self) -> None:
        self.add("Conv", partial(blocks.conv, size=3, stride=2))

    def merge_with(self, other: int) -> None:
        self.add("Concat", lambda _, __, x: concat([x, self.outputs[other]]), (self.last, other))
        self.add("C3", blocks.c3)


def load_yolov5(path: Path, size: Size | None) -> Network:
    tensors = StateDict(path, read_wts(path), "YOLOv5", shapeless=True)
    detect = _detect_layer(tensors)
    levels, has_focus = _LEVELS_BY_DETECT_LAYER[detect], "model.0.conv.conv.weight" in tensors.keys
    stem = "model.0.conv" if has_focus else "model.0"
    channels = max(1, tensors.count(f"{stem}.conv.weight") // (36 * tensors.count(f"{stem}.bn.weight")))
    width, height = _checked_size(size, levels)
    builder = Builder((channels, height, width))
    layers = _Layers(tensors, builder)
    skips = _backbone(layers, levels, has_focus)
    description = _describe(tensors, layers.outputs[-1].shape[0], levels, has_focus)
    feeds = _neck(layers, skips)
    before = tensors.values_taken
    builder.begin_layer("Detect", key=f"model.{detect}")
    heads, candidates = _detect(tensors, detect, [layers.outputs[index] for index in feeds])
    builder.end_layer(candidates, tensors.values_taken - before, feeds)
    return builder.finish(
        candidates,
        task="detect",
        classes=candidates.shape[0] - 4,
        source=Source("yolov5", tensors.finish()),
        description=description,
        heads=tuple(heads),
        raw_outputs={f"head{index}": head.feed for index, head in enumerate(heads)},
        resize=ResizeRule("letterbox", aligned_corners=False, fill=114 / 255, single_scale=True, clips_boxes=True),
        nms=NmsRule(best_class_only=True, limit=300),
        weights_bytes=path.stat().st_size,
    )


def _detect_layer(tensors: StateDict) -> int:
    for pattern, relative in _RELATIVES.items():
        if sign := next((key for key in tensors.keys if re.fullmatch(pattern, key)), None):
            raise tensors.error(f"this is {relative} (it has {sign}), which dark2onnx does not cover")
    owners = [int(found[1]) for key in tensors.keys if (found := re.fullmatch(r"model\.(\d{1,4})\.anchors", key))]
    if not owners:
        raise tensors.error("not a YOLOv5 detector: the key model.24.anchors (model.33.anchors for P6) is missing")
    if owners[0] not in _LEVELS_BY_DETECT_LAYER:
        raise tensors.error(f"not a stock YOLOv5: it has model.{owners[0]}.anchors, and Detect must be layer 24 or 33")
    return owners[0]


def _checked_size(size: Size | None, levels: int) -> Size:
    stride = 4 << levels
    width, height = size or (20 * stride, 20 * stride)
    if width % stride or height % stride:
        nearest = "x".join(str(max(1, round(side / stride)) * stride) for side in (width, height))
        raise OptionError(f"this YOLOv5 needs sides that are multiples of {stride}: try --size {nearest}")
    return width, height


def _backbone(layers: _Layers, levels: int, has_focus: bool) -> list[int]:
    """Gives the layers that the neck reads, finest first."""
    layers.add(*(("Focus", blocks.focus) if has_focus else ("Conv", partial(blocks.conv, size=6, stride=2))))
    stages = []
    for _ in range(levels):
        layers.halve()
        layers.add("C3", partial(blocks.c3, residual=True))
        stages.append(layers.last)
    layers.halve()
    if has_focus:
        layers.add("SPP", partial(blocks.spp, sizes=(5, 9, 13) if levels == 3 else (3, 5, 7)))
        layers.add("C3", blocks.c3)
    else:
        layers.add("C3", partial(blocks.c3, residual=True))
        layers.add("SPPF", blocks.spp)
    return stages[1:]


def _neck(layers: _Layers, skips: list[int]) -> list[int]:
    """Gives the layers that Detect reads, finest first."""
    narrowed = []
    for skip in reversed(skips):
        layers.add("Conv", blocks.conv)
        narrowed.append(layers.last)
        layers.add("Upsample", lambda _, __, x: x.then(ops.Upsample(2)))
        layers.merge_with(skip)
    feeds = [layers.last]
    for other in reversed(narrowed):
        layers.halve()
        layers.merge_with(other)
        feeds.append(layers.last)
    return feeds


def _anchors(tensors: StateDict, key: str, levels: int) -> Array:
    """In pixels, as [levels, anchors, 2]."""
    strides, count = 8 << np.arange(levels), max(1, tensors.count(f"{key}.anchors") // (2 * levels))
    if f"{key}.strides" in tensors.keys and (tensors.take(f"{key}.strides", levels) != strides).any():
        raise tensors.error(f"{key}.strides differs from the {', '.join(map(str, strides))} of a stock YOLOv5")
    in_cells = tensors.take(f"{key}.anchors", levels, count, 2)
    has_pixels = f"{key}.anchor_grid" in tensors.keys
    return tensors.take(f"{key}.anchor_grid", levels, count, 2) if has_pixels else in_cells * strides[:, None, None]


def _detect(tensors: StateDict, layer: int, inputs: list[Value]) -> tuple[list[Head], Value]:
    key = f"model.{layer}"
    anchors = _anchors(tensors, key, len(inputs))
    count = anchors.shape[1]
    classes = max(1, tensors.count(f"{key}.m.0.bias") // count - 5)
    heads, parts = [], []
    for level, x in enumerate(inputs):
        bias = tensors.take(f"{key}.m.{level}.bias", count * (5 + classes))
        feed = x.then(ops.Conv(tensors.take(f"{key}.m.{level}.weight", len(bias), x.shape[0], 1, 1), bias))
        centre, size, objectness, scores = feed.then(ops.Candidates(count)).unary("sigmoid").split(2, 2, 1, classes)
        pairs = tuple((width, height) for width, height in anchors[level].tolist())
        heads.append(Head(layer, feed.name, pairs, form="squared", scale_x_y=2, objectness=objectness.name))
        place = ops.PlaceBoxes(pairs, gain=2)
        parts.append(
            concat([concat([centre, size * size * 4]).then(place, feed, x.builder.images), scores * objectness])
        )
    return heads, concat(parts, axis=1)


def _describe(tensors: StateDict, widest: int, levels: int, has_focus: bool) -> str:
    repeats = blocks.repeats(tensors, "model.6")
    name = f"YOLOv5{_STOCK_SIZES.get((widest, repeats), '')}{'6' * (levels == 4)}".replace("v56", "v5 P6")
    release = "v4.0 or v5.0 (Focus, SPP)" if has_focus else "v6.0 to v7.0 (6×6 stem, SPPF)"
    return f"{name}, {release}, depth multiple about {repeats / 9:.2f}, width multiple about {widest / 1024:.2f}"

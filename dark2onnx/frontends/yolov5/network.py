"""From a tree of modules to a network, with upstream's layer numbers."""

from typing import Any

from dark2onnx.frontends.yolov5 import heads
from dark2onnx.frontends.yolov5.part import Part, class_of
from dark2onnx.frontends.yolov5.relatives import MERGES
from dark2onnx.frontends.yolov5.repositories import Repository
from dark2onnx.ir import ops
from dark2onnx.ir.builder import Builder, Value
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import Shape
from dark2onnx.ir.source import Source


def build_network(layers: list[Part], input_shape: Shape, repository: Repository) -> Network:
    """`layers` ends in one of `heads.HEADS`."""
    builder = Builder(input_shape)
    tensors = layers[0].tensors
    classifies = class_of(layers[-1].module) == "Classify"
    outputs = {-1: builder.images}
    for index, layer in enumerate(layers):
        builder.begin_layer(_label(layer), key=layer.module.key)
        if classifies and index == 0:
            outputs[-1] = heads.normalise(builder.images)
        sources = _sources(layer, index)
        inputs = [outputs[source] for source in sources]
        before = tensors.values_taken
        if layer is not layers[-1]:
            outputs[index] = _build_layer(layer, inputs)
        elif classifies:
            with layer.building():
                outputs[index], facts = heads.classify(layer, inputs)
        else:
            with layer.building():
                outputs[index], facts = heads.detect(layer, index, inputs, repository.trusts_anchor_grid)
        builder.end_layer(outputs[index], tensors.values_taken - before, () if sources == [index - 1] else sources)
    return builder.finish(
        outputs[len(layers) - 1],
        source=Source(repository.family, tensors.finish()),
        resize=repository.resize,
        nms=repository.nms,
        weights_bytes=tensors.path.stat().st_size,
        **facts,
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
        raise layer.modified("reads several layers, which the stock block cannot")
    # Each layer has a value of its own, so that it can be tapped.
    return output.then(ops.Identity()) if output is inputs[0] else output

"""Adds nodes before and after another converter's graph, so that it takes and gives what one of ours does.

They use only operators that have had one form since opset 7.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dark2onnx.base.types import Array, Size
from dark2onnx.foreign.inputs import ForeignInput
from dark2onnx.foreign.layouts import CLASSES_BOXES, BoxReading, MapLayout
from dark2onnx.model.layouts import LayoutName
from dark2onnx.model.options import InputKind

_TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32)


class GraphAdapter:
    """Works on a copy of the model."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        # Declared shapes may be wrong, and a runtime plans its memory by them.
        self.model.graph.ClearField("value_info")
        self._added: list[onnx.NodeProto] = []
        self._numbers = count()

    def _add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._add("Constant", value=numpy_helper.from_array(x)) for x in inputs]
        name = f"dark2onnx/{operator}_{next(self._numbers)}"
        self._added.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _reshape(self, x: str, *shape: int) -> str:
        return self._add("Reshape", x, np.array(shape, np.int64))

    def take_pictures(self, fed: ForeignInput, channels: int, size: Size) -> tuple[str, InputKind]:
        """The name and the kind of the new input."""
        graph = self.model.graph
        batch = fed.batch or "batch"
        declared = next(value for value in graph.input if value.name == fed.tensor.name)
        if fed.tensor.dtype == np.uint8 and fed.channels_last and fed.has_batch_axis and not fed.is_bgr:
            declared.CopyFrom(
                helper.make_tensor_value_info(declared.name, TensorProto.UINT8, [batch, *size[::-1], channels])
            )
            return declared.name, "uint8"
        x = name = "dark2onnx/images"
        if fed.is_bgr:
            x = self._add("Gather", x, np.arange(channels, dtype=np.int64)[::-1].copy(), axis=1)
        if fed.white != 1:
            x = self._add("Mul", x, np.array(fed.white, np.float32))
        if fed.tensor.dtype == np.uint8:
            x = self._add("Add", x, np.array(0.5, np.float32))
        if fed.channels_last:
            x = self._add("Transpose", x, perm=[0, 2, 3, 1])
        if not fed.has_batch_axis:
            x = self._reshape(x, *((*size[::-1], channels) if fed.channels_last else (channels, *size[::-1])))
        if fed.tensor.dtype != np.float32:
            x = self._add("Cast", x, to=helper.np_dtype_to_tensor_dtype(fed.tensor.dtype))
        if self._added:
            self._added[-1].output[0] = fed.tensor.name
        else:
            name = fed.tensor.name
        declared.CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, channels, *size[::-1]]))
        for node in reversed(self._added):
            graph.node.insert(0, node)
        self._added.clear()
        return name, "float"

    def give_boxes(self, reading: BoxReading, outputs: dict[str, Array]) -> tuple[LayoutName, dict[str, str]]:
        """The layout of ours in which the model now gives them, and its outputs by role."""
        tensors = {}
        for role, name in reading.names.items():
            tensors[role] = self.as_float(name, outputs[name])
            if not reading.has_batch_axis:
                tensors[role] = self._reshape(tensors[role], 1, *outputs[name].shape)
        if reading.layout is CLASSES_BOXES:
            corners = self._reshape(self._add("MatMul", tensors["boxes"], _TO_CORNERS), 0, 0, 1, 4)
            tensors = {"boxes": corners, "confs": tensors["classes"]}
        return reading.layout.ours or "boxes-confs", tensors

    def with_certain_class(self, rows: str) -> str:
        """YOLOv5's rows for one class, with 1 as its probability."""
        is_class = np.array([0, 0, 0, 0, 0, 1], np.float32)
        return self._add("Add", self._add("Mul", rows, 1 - is_class), is_class)

    def give_map(self, layout: MapLayout, name: str, output: Array) -> str:
        """One head's map as it enters `[yolo]`."""
        x = self.as_float(name, output)
        if not layout.squashes_scores:
            return x
        *cells, anchors, entries = output.shape[1:]
        boxes, scores = (self._add("Gather", x, np.array(part), axis=4) for part in (range(4), range(4, entries)))
        logits = self._add("Log", self._add("Div", scores, self._add("Sub", np.array(1, np.float32), scores)))
        joined = self._reshape(self._add("Concat", boxes, logits, axis=4), 0, *cells, anchors * entries)
        return self._add("Transpose", joined, perm=[0, 3, 1, 2])

    def as_float(self, name: str, output: Array) -> str:
        return name if output.dtype == np.float32 else self._add("Cast", name, to=TensorProto.FLOAT)

    def finish(self, outputs: Sequence[str]) -> onnx.ModelProto:
        graph = self.model.graph
        graph.node.extend(self._added)
        graph.ClearField("output")
        graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs)
        return self.model

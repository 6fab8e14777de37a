"""Reading facts out of a graph that any exporter may have written."""

from typing import Any

import onnx
from onnx import helper, numpy_helper

from dark2onnx.base.types import Array


class Constants:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]:
                self._stored[node.output[0]] = node.attribute[0].t
            elif node.op_type in ("Cast", "Identity") and node.input and node.input[0] in self._stored:
                self._stored[node.output[0]] = self._stored[node.input[0]]

    def get(self, name: str) -> Array | None:
        """None for a tensor that is computed."""
        return numpy_helper.to_array(self._stored[name]) if name in self._stored else None


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)

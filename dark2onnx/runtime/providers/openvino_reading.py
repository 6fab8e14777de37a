"""Reading a model into OpenVINO, corrected where that departs from ONNX."""

from importlib import import_module
from typing import Any

from onnx.inliner import inline_local_functions

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.spelling import named
from dark2onnx.model.file import read_model
from dark2onnx.runtime.interface import OpenRequest
from dark2onnx.runtime.providers.openvino_int8 import add_missing_biases, make_unsigned, signed_pairs


def read_corrected(core: Any, request: OpenRequest) -> Any:
    source = request.source
    if any(node.domain for node in request.outline.node):  # it does not read a file's functions, such as CornerPool
        source = inline_local_functions(read_model(source)).SerializeToString()
    if signed_pairs(request.outline):
        proto = read_model(source)
        make_unsigned(proto.graph)
        source = proto.SerializeToString()
    model = core.read_model(source)
    add_missing_biases(model, request.outline)
    opset = import_module("openvino.opset13")
    for operation in model.get_ops():
        kind = operation.get_type_name()
        if kind == "TopK":  # ONNX puts the first of equal values first
            operation.set_attribute("stable", True)
        elif kind == "ReduceMin" and operation.input_value(0).get_node().get_type_name() == "Unsqueeze":
            # Its optimiser swaps these two, and gets the axes wrong. The negations keep them apart.
            values, axes = operation.input_values()
            largest = opset.reduce_max(opset.negative(values), axes, operation.get_attributes()["keep_dims"])
            operation.output(0).replace(opset.negative(largest).output(0))
        elif kind == "TensorIterator" and request.info:  # it fails, or gives other shapes
            raise ProviderError(
                "OpenVINO cannot run Scan, which corner pooling needs at a dynamic size. Convert with a fixed "
                + named("size")
            )
    return model

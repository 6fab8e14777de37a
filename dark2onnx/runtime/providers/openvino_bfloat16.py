"""Gives an OpenVINO model bfloat16 element types where its file has bfloat16 weights.

OpenVINO's own bfloat16 mode converts nearly every operation, the decoding of boxes too. Explicit types, compiled with
the float32 hint, convert these and no others.
"""

from importlib import import_module
from typing import Any

_WEIGHTED = {"Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData", "MatMul"}
# These follow their inputs into bfloat16. For the first kind, every float input has the operation's own type.
_ARITHMETIC = {"Add", "Multiply", "PRelu", "Concat"}
_ONE_INPUT = {"Relu", "Clamp", "Sigmoid", "Tanh", "SoftPlus", "MaxPool", "Interpolate", "VariadicSplit", "Slice"}


def has_bfloat16(core: Any) -> bool:
    """Whether this CPU computes in it. Elsewhere it would be slower than float32."""
    return "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def use_bfloat16(core: Any, model: Any) -> bool:
    """Edits a model that was just read, if it has bfloat16 weights and the CPU suits them. Returns whether it did."""
    operations = model.get_ordered_ops()
    constants = (operation for operation in operations if operation.get_type_name() == "Constant")
    if not any(_is_bfloat16(constant.output(0)) for constant in constants) or not has_bfloat16(core):
        return False
    layers = {operation for operation in operations if _has_bfloat16_weights(operation)}
    computed = _computed_from_inputs(operations)
    before_weights = _before_a_weighted_layer(operations)
    opset = import_module("openvino.opset13")
    reduced: set[Any] = set()
    converted: dict[tuple[Any, str], Any] = {}

    def convert(port: Any, element_type: str) -> None:
        source = port.get_source_output()
        if (source, element_type) not in converted:
            converted[source, element_type] = opset.convert(source, element_type).output(0)
        port.replace_source_output(converted[source, element_type])

    for operation in operations:
        kind = operation.get_type_name()
        ports = operation.inputs()
        typed_ports = ports[:1] if kind in _ONE_INPUT else ports[:2] if kind in _WEIGHTED else ports
        if kind in _WEIGHTED:
            is_reduced = operation in layers
        else:
            data = [_writer(port) for port in typed_ports if _writer(port) in computed]
            is_bias = kind == "Add" and len(data) == 1 and data[0] in layers
            follows = is_bias or (kind in _ARITHMETIC | _ONE_INPUT and operation in before_weights)
            is_reduced = follows and bool(data) and all(writer in reduced for writer in data)
        if is_reduced:
            reduced.add(operation)
        for port in typed_ports if is_reduced else ports:
            if is_reduced != (_writer(port) in reduced):
                convert(port, "bf16" if is_reduced else "f32")
    model.validate_nodes_and_infer_types()
    return True


def _writer(port: Any) -> Any:
    return port.get_source_output().get_node()


def _has_bfloat16_weights(operation: Any) -> bool:
    if operation.get_type_name() not in _WEIGHTED:
        return False
    port = operation.input(1)
    while _writer(port).inputs():
        port = _writer(port).input(0)
    return _is_bfloat16(port)


def _is_bfloat16(port: Any) -> bool:
    return bool(port.get_element_type().get_type_name() == "bf16")


def _computed_from_inputs(operations: list[Any]) -> set[Any]:
    found: set[Any] = set()
    for operation in operations:
        kind = operation.get_type_name()
        if kind == "Parameter" or (kind != "ShapeOf" and any(_writer(port) in found for port in operation.inputs())):
            found.add(operation)
    return found


def _before_a_weighted_layer(operations: list[Any]) -> set[Any]:
    """Everything but the last layers and the decoding."""
    found: set[Any] = set()
    for operation in reversed(operations):
        if operation.get_type_name() in _WEIGHTED or operation in found:
            found.update(map(_writer, operation.inputs()))
    return found

"""Reading and writing ONNX files."""

import os
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx.external_data_helper import uses_external_data

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, ModelError, OptionError
from dark2onnx.base.files import reading, writing
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import as_path, check_type

Model = onnx.ModelProto | bytes | PathLike


def read_model(model: Model) -> onnx.ModelProto:
    """With any external weights loaded from beside the file, so that a runtime never looks for them elsewhere."""
    if isinstance(model, bytes | bytearray | memoryview):
        model = _parse(bytes(model), "the given bytes")
    if isinstance(model, onnx.ModelProto):
        if any(map(uses_external_data, model.graph.initializer)):
            raise ModelError("this model keeps its weights in another file. Pass its path instead")
        return model
    if not isinstance(model, str | os.PathLike):
        raise OptionError(f"a model must be a path, an onnx.ModelProto or its bytes, not {type(model).__name__}")
    path = as_path("model", model)
    with reading(path) as file:
        if path.stat().st_size > limits.MODEL_BYTES:
            raise LimitError(f"{path}: larger than the 2 GB that an ONNX file can be")
        parsed = _parse(file.read(), str(path))
    if any(map(uses_external_data, parsed.graph.initializer)):
        try:
            onnx.load_external_data_for_model(parsed, str(path.parent))
            parsed.ByteSize()
        except (onnx.checker.ValidationError, OSError, ValueError, EncodeError) as error:
            raise ModelError(f"{path}: its external weights are unreadable, or past 2 GB: {error}") from error
    return parsed


def _parse(data: bytes, origin: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModelError(f"{origin}: not an ONNX file, or one that is cut short") from error
    if not model.graph.output:
        raise ModelError(f"{origin}: not an ONNX model: it has no outputs")
    return model


def save(model: onnx.ModelProto, path: PathLike) -> None:
    """Write a model atomically. The bytes are those of `onnx.save`, which takes three times the weights in memory.

    Args:
        model: From `convert`.
        path: The file to write. Missing folders are made.
    """
    check_type("model", model, onnx.ModelProto, "dark2onnx.convert")
    before, after = _around(model, model.GRAPH_FIELD_NUMBER)
    field = model.graph.INITIALIZER_FIELD_NUMBER
    first, last = _around(model.graph, field)
    sizes = [tensor.ByteSize() for tensor in model.graph.initializer]
    graph_size = len(first) + sum(len(_field_header(field, size)) + size for size in sizes) + len(last)
    with writing(as_path("path", path)) as file:
        file.write(before + _field_header(model.GRAPH_FIELD_NUMBER, graph_size) + first)
        for tensor, size in zip(model.graph.initializer, sizes, strict=True):
            file.write(_field_header(field, size))
            file.write(tensor.SerializeToString())
        file.write(last + after)


def _around(message: Any, number: int) -> tuple[bytes, bytes]:
    """The serialised fields of a message before and after the numbered one."""
    fields = message.ListFields()
    before = {field.name: value for field, value in fields if field.number < number}
    after = {field.name: value for field, value in fields if field.number > number}
    return type(message)(**before).SerializeToString(), type(message)(**after).SerializeToString()


def _field_header(number: int, length: int) -> bytes:
    """Protobuf's tag and length for a nested message."""
    header = bytearray([number << 3 | 2])
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length])

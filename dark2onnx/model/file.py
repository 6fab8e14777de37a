"""Reading and writing ONNX files."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx.external_data_helper import uses_external_data

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, ModelError
from dark2onnx.base.files import PathLike, reading, writing

Model = onnx.ModelProto | PathLike


def read_model(model: Model) -> onnx.ModelProto:
    """With any external weights loaded from beside the file, so that a runtime never looks for them elsewhere."""
    if isinstance(model, onnx.ModelProto):
        if any(map(uses_external_data, model.graph.initializer)):
            raise ModelError("this model keeps its weights in another file. Pass its path instead")
        return model
    path = Path(model)
    with reading(path) as file:
        if path.stat().st_size > limits.MODEL_BYTES:
            raise LimitError(f"{path}: larger than the 2 GB that an ONNX file can be")
        try:
            parsed = onnx.load_model_from_string(file.read())
        except DecodeError as error:
            raise ModelError(f"{path}: not an ONNX file, or one that is cut short") from error
    if not parsed.graph.output:
        raise ModelError(f"{path}: not an ONNX model: it has no outputs")
    if any(map(uses_external_data, parsed.graph.initializer)):
        try:
            onnx.load_external_data_for_model(parsed, str(path.parent))
            parsed.ByteSize()
        except (onnx.checker.ValidationError, OSError, ValueError, EncodeError) as error:
            raise ModelError(f"{path}: its external weights are unreadable, or past 2 GB: {error}") from error
    return parsed


def save(model: onnx.ModelProto, path: PathLike) -> None:
    """The bytes of `onnx.save`, written atomically and a tensor at a time: that call triples the weights in memory."""
    before, after = _around(model, model.GRAPH_FIELD_NUMBER)
    field = model.graph.INITIALIZER_FIELD_NUMBER
    first, last = _around(model.graph, field)
    sizes = [tensor.ByteSize() for tensor in model.graph.initializer]
    graph_size = len(first) + sum(len(_field_header(field, size)) + size for size in sizes) + len(last)
    with writing(Path(path)) as file:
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

"""The forms in which a model is handed to a provider."""

import hashlib
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import onnx

from dark2onnx.base.errors import FileError
from dark2onnx.base.types import PathLike
from dark2onnx.model.file import Model, save

_LARGE_MODEL_VALUES = 4 << 20


def without_weights(graph: onnx.GraphProto) -> onnx.GraphProto:
    headers = [onnx.TensorProto(name=item.name, data_type=item.data_type, dims=item.dims) for item in graph.initializer]
    return onnx.GraphProto(node=graph.node, input=graph.input, output=graph.output, initializer=headers)


def computed_from_inputs(graph: onnx.GraphProto) -> set[str]:
    """The inputs, and the tensors that depend on their values. A shape does not."""
    names = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        has_branches = any(attribute.HasField("g") for attribute in node.attribute)  # which read by name
        if has_branches or (node.op_type != "Shape" and names.intersection(node.input)):
            names.update(node.output)
    return names


def fingerprint(proto: onnx.ModelProto) -> str:
    """A hash of what a model computes, made without a second copy of all its weights."""
    digest = hashlib.sha256()
    for part in (
        *proto.opset_import,
        *proto.functions,
        *proto.graph.input,
        *proto.graph.node,
        *proto.graph.initializer,
    ):
        digest.update(part.SerializeToString())
    return digest.hexdigest()


def with_outputs(names: Sequence[str]) -> bytes:
    """Bytes that add outputs to a serialised model: Protobuf merges messages that are joined end to end."""
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    return bytes(onnx.ModelProto(graph=onnx.GraphProto(output=outputs)).SerializeToString())


def source_of(model: Model, proto: onnx.ModelProto, exposed: Sequence[str]) -> AbstractContextManager[str | bytes]:
    """The model in the form that costs an engine the fewest copies of the weights: a file, where one can be had."""
    if not exposed and isinstance(model, bytes):
        return nullcontext(model)
    had_external_weights = any(tensor.HasField("data_location") for tensor in proto.graph.initializer)
    if isinstance(model, str | os.PathLike) and _engines_can_open(model) and not (exposed or had_external_weights):
        return nullcontext(os.fspath(model))
    addition = with_outputs(exposed)
    if sum(math.prod(tensor.dims) for tensor in proto.graph.initializer) > _LARGE_MODEL_VALUES:
        with suppress(OSError, FileError), ExitStack() as cleanup:  # a container may have nowhere to write
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            save(proto, path)
            with path.open("ab") as file:
                file.write(addition)
            return _until_exit(str(path), cleanup.pop_all())
    return nullcontext(proto.SerializeToString() + addition)


def _engines_can_open(path: PathLike) -> bool:
    """They take only UTF-8 names, choose a reader by the ending, and cannot read a pipe for a second time."""
    return Path(path).suffix == ".onnx" and os.fspath(path).isprintable() and Path(path).is_file()


@contextmanager
def _until_exit(path: str, cleanup: ExitStack) -> Iterator[str]:
    with cleanup:
        yield path

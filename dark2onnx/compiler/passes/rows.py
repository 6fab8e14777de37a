"""Maps stored as one row of channels per pixel: [batch × H × W, channels].

ONNX Runtime merges the Transpose on either side with its own change to or from the blocked layout.
"""

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import VIEW_MARK, Tensor, is_static, producer, redirect, take_over

_SUFFIX = f"{VIEW_MARK}rows"


def is_fixed_map(tensor: Tensor) -> bool:
    return len(tensor.shape or ()) == 4 and is_static(tensor.shape[1:])


def stored_rows(tensor: Tensor) -> Tensor | None:
    """The rows that a map is made from, if it is."""
    transpose = producer(tensor, "Transpose")
    reshape = transpose and producer(transpose.inputs[0], "Reshape")
    return reshape.inputs[0] if reshape is not None and reshape.inputs[0].name == tensor.name + _SUFFIX else None


def _derived_rows(tensor: Tensor) -> Tensor | None:
    """The rows that were made from a map, if any."""
    reshapes = (reshape for node in tensor.outputs if node.op == "Transpose" for reshape in node.outputs[0].outputs)
    return next((node.outputs[0] for node in reshapes if node.outputs[0].name == tensor.name + _SUFFIX), None)


def to_rows(emit: Emitter, tensor: Tensor) -> Tensor:
    if (rows := stored_rows(tensor) or _derived_rows(tensor)) is not None:
        return rows
    rows = emit("Reshape", emit("Transpose", tensor, perm=[0, 2, 3, 1]), [-1, tensor.shape[1]])
    rows.name = tensor.name + _SUFFIX
    return rows


def replace_with_rows(emit: Emitter, tensor: Tensor, rows: Tensor) -> None:
    """Compute a map from its rows. If every reader takes the rows instead, the map itself is dropped."""
    _, channels, height, width = tensor.shape
    if (earlier := _derived_rows(tensor)) is not None:
        redirect(earlier, rows)
    rows.name = tensor.name + _SUFFIX
    take_over(tensor, emit("Transpose", emit("Reshape", rows, [-1, height, width, channels]), perm=[0, 3, 1, 2]))

"""What a model takes and gives, as `convert` and `inspect` print it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from dark2onnx.cli import output as out

if TYPE_CHECKING:
    from dark2onnx.inspection import ModelSummary
    from dark2onnx.ir.network import HeadDecoding

_SHOWN_NAMES = 5


def print_interface(summary: "ModelSummary") -> None:
    for label, tensors in (("input", summary.inputs), ("output", summary.outputs)):
        for tensor in tensors:
            shape = ", ".join(map(str, tensor.shape))
            out.fact(label, f"{tensor.name}  {tensor.dtype} [{shape}]  {tensor.meaning}".rstrip())
    if summary.pictures:
        out.fact("pictures", summary.pictures)


def print_heads(heads: Iterable["HeadDecoding"]) -> None:
    for head in heads:
        out.fact("head", f"layer {head.layer}: {head}")


def list_names(names: Sequence[str]) -> str:
    """How many classes there are, and the first few."""
    more = ", …" if len(names) > _SHOWN_NAMES else ""
    return f"{len(names)}: {', '.join(names[:_SHOWN_NAMES])}{more}"

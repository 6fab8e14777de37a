"""What an ONNX file takes, gives and was made from."""

from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from dark2onnx.base import shell
from dark2onnx.base.spelling import flags_for
from dark2onnx.ir.network import HeadDecoding
from dark2onnx.ir.rules import NmsRule, ResizeRule
from dark2onnx.ir.source import Source
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.plan import Interface
from dark2onnx.model.tuning import Tuning

if TYPE_CHECKING:
    from dark2onnx.model.file import Model
    from dark2onnx.model.tensors import TensorSpec


@dataclass(frozen=True)
class TensorSummary:
    """One input or output."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    meaning: str = ""


@dataclass(frozen=True)
class ModelSummary:
    """What `summarise_model` gives. The fields from `task` on are empty for another converter's file."""

    producer: str
    opset: int | None
    nodes: int
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    task: str | None = None
    pictures: str = ""  # how to prepare them
    names: tuple[str, ...] = ()
    resize: ResizeRule | None = None
    nms: NmsRule | None = None
    heads: tuple[HeadDecoding, ...] = ()
    source: Source | None = None
    tuning: Tuning | None = None
    options: dict[str, Any] = field(default_factory=dict)  # of convert
    command_options: str = ""  # the size and those that are not the defaults, as convert takes them


def summarise_model(model: "Model") -> ModelSummary:
    """Return what an ONNX model takes and gives, and what its metadata says that it was made from.

    Args:
        model: A path, an `onnx.ModelProto` or its bytes. It may be from another converter.
    """
    # Here, so that inspecting a source does not wait for onnx.
    from dark2onnx.model.file import read_model
    from dark2onnx.model.metadata import info_of, is_ours
    from dark2onnx.model.tensors import inputs_of, outputs_of

    proto = read_model(model)
    info = info_of(proto) if is_ours(proto) else None
    meanings = {name: info.meaning_of(role) for role, name in info.outputs.items()} if info else {}

    def describe(tensor: "TensorSpec") -> TensorSummary:
        return TensorSummary(tensor.name, str(tensor.dtype), tensor.shape, meanings.get(tensor.name, ""))

    summary = ModelSummary(
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        opset=next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), None),
        nodes=len(proto.graph.node),
        inputs=list(map(describe, inputs_of(proto))),
        outputs=list(map(describe, outputs_of(proto))),
    )
    if info is None:
        return summary
    return replace(
        summary,
        task=info.task,
        pictures=_preparation(info) if len(info.input_shape) == 3 else "",
        names=info.names,
        resize=info.resize,
        nms=info.nms if info.task == "detect" else None,
        heads=info.heads,
        source=info.source,
        tuning=info.tuning,
        options=info.options,
        command_options=_command_options(info),
    )


def _preparation(info: ModelInfo) -> str:
    colours = {1: "grey", 3: "RGB"}.get(info.input_shape[0], f"{info.input_shape[0]} channels")
    size = "{}×{}".format(*info.size) + (f" ± multiples of {info.stride}" if info.dynamic_size else "")
    if info.plan.input == "picture":
        return f"{colours} bytes of any size; the model does the {info.resize.fit} to {size}"
    scaling = "divide by 255" if info.plan.input == "float" else "keep as bytes"
    return f"{colours}, {info.resize.fit} to {size}, {scaling}"


def _command_options(info: ModelInfo) -> str:
    chosen = {item.name: getattr(info.source, item.name) for item in fields(info.source)}
    chosen = {name: value for name, value in chosen.items() if value and name not in ("family", "hashes")}
    if len(info.input_shape) == 3:  # the source's own size is not recorded
        chosen["size"] = "dynamic" if info.dynamic_size else "{}x{}".format(*info.size)
    defaults = {"tune": "portable", **vars(Interface())} | ({"score_threshold": 0} if info.task == "classify" else {})
    chosen |= {name: value for name, value in info.options.items() if value != defaults.get(name)}
    return shell.join(flags_for(chosen))

"""What every target starts from, and what it hands back."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from dark2onnx.base.errors import ModelError
from dark2onnx.base.spelling import named
from dark2onnx.model.consistency import check_unchanged_interface
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of
from dark2onnx.model.tensors import TensorSpec, inputs_of, outputs_of
from dark2onnx.runtime.providers import provider_named


@dataclass(frozen=True)
class Job:
    model: onnx.ModelProto
    info: ModelInfo
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    stem: str  # of the model's file
    folder: Path

    @classmethod
    def of(cls, model: Model, folder: Path) -> "Job":
        proto = read_model(model)
        info = info_of(proto)
        inputs = inputs_of(proto)
        outputs = outputs_of(proto)
        check_unchanged_interface(proto, info)
        # The targets run on ONNX Runtime or TensorRT.
        if not any(provider_named(name).computes_in(info.plan.number_format.name) for name in ("cpu", "tensorrt")):
            raise ModelError(
                f"no target of a bundle computes in {info.plan.precision}. Convert it again with "
                f"`{named('precision', 'fp32')}` for a CPU or `{named('precision', 'fp16')}` for a GPU"
            )
        stem = Path(model).stem if isinstance(model, str | os.PathLike) else "model"
        return cls(proto, info, inputs, outputs, stem, folder)

    @property
    def is_unsigned_int8(self) -> bool:
        """INT8 as CPUs want it. TensorRT cannot read it, and the CUDA provider leaves some of it to the CPU."""
        unsigned = {
            tensor.name for tensor in self.model.graph.initializer if tensor.data_type == onnx.TensorProto.UINT8
        }
        return any(node.op_type == "QuantizeLinear" and node.input[-1] in unsigned for node in self.model.graph.node)

    def nms_notes(self) -> Iterator[str]:
        if self.info.layout.suppresses and not self.info.has_exact_nms:
            yield (
                "this network's NMS measures distances in the picture, whose shape a letterboxed input hides from the "
                "model, so crowded boxes can differ from those of detect"
            )

    def check_is_picture_detector(self, target: str, channels: Sequence[int]) -> None:
        """Refuse a network that no option of `convert` can adapt."""
        if self.info.task != "detect":
            raise unsuited(target, "it is not a detector")
        if len(self.inputs) > 1:
            raise unsuited(target, "it is recurrent, and nothing there carries its state from frame to frame")
        if self.info.input_shape[0] not in channels:
            raise unsuited(target, f"its input has {self.info.input_shape[0]} channels, not {_either(channels)}")

    def demand(self, target: str, changes: Mapping[str, str]) -> None:
        """Refuse the model if it has taps or needs `changes`: each a `convert` option, and the reason for it."""
        plan = self.info.plan
        dropped = {named("tap"): "it takes one output"} if plan.tap else {}
        if not changes and not dropped:
            return
        reasons = "; ".join([*changes.values(), *dropped.values()])
        if plan.output_names and any(change.startswith(named("layout")) for change in changes):
            dropped[named("output_names")] = ""  # they name the outputs of the old layout
        remedy = [f"{word} `{' '.join(group)}`" for word, group in (("with", changes), ("without", dropped)) if group]
        raise ModelError(
            f"this model does not suit {target}: {reasons}. "
            f"Convert it again {' and '.join(remedy)}, keeping your other options"
        )

    def labels(self, target: str, separators: str = "") -> tuple[str, ...]:
        """The class names. Label files have no escapes, so a name that would be read as another is refused."""
        for name in self.info.names:
            breaks_line = any(char in "\n\r\0" or "\ud800" <= char <= "\udfff" for char in name)
            if breaks_line or not name or name != name.strip() or set(name) & set(separators):
                reserved = f", which reserves {separators!r}" if separators else ""
                raise ModelError(
                    f"the class name {name!r} does not fit {target}'s label file{reserved}. "
                    f"Convert the model again with `{named('names')}`, giving another name for that class"
                )
        return self.info.names


@dataclass(frozen=True)
class Contents:
    files: Mapping[str, bytes]  # by path within the bundle
    model_file: str
    notes: Sequence[str]
    next_step: str
    overriding: str = ""  # a glob for what the target would load in place of the model


def unsuited(target: str, reason: str) -> ModelError:
    return ModelError(f"this model does not suit {target}: {reason}. No convert option changes that; Triton serves it")


def text_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _either(values: Iterable[object]) -> str:
    return " or ".join(map(str, values))

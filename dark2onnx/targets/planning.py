"""What every target starts from, and what it hands back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from dark2onnx.base import limits
from dark2onnx.base.errors import ModelError, OptionError
from dark2onnx.base.values import whole_number
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of
from dark2onnx.model.tensors import TensorSpec, inputs_of, outputs_of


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
        info, inputs, outputs = info_of(proto), inputs_of(proto), outputs_of(proto)
        # The config comes from the metadata, which other tools copy unchanged when they edit a graph.
        if not _agrees(info, inputs[0], outputs):
            raise ModelError("this model's inputs or outputs were changed after convert wrote it. Convert it again")
        stem = "model" if isinstance(model, onnx.ModelProto | bytes) else Path(model).stem
        return cls(proto, info, inputs, outputs, stem, folder)

    def batch(self, asked: int | None, usual: int) -> int:
        chosen = None if asked is None else whole_number("batch", asked, 1, limits.BATCH)
        return self.info.options.checked_batch(chosen, usual)

    def check_is_picture_detector(self, target: str, channels: Sequence[int]) -> None:
        """The faults that no option mends."""
        if self.info.task != "detect":
            raise unsuited(target, "it is not a detector")
        if len(self.inputs) > 1:
            raise unsuited(target, "it is recurrent, and nothing there carries its state from frame to frame")
        if self.info.input_shape[0] not in channels:
            raise unsuited(target, f"its input has {self.info.input_shape[0]} channels, not {_either(channels)}")

    def demand(self, target: str, changes: Mapping[str, str]) -> None:
        """Refuse the model if it has taps or needs `changes`: each a `convert` option, and the reason for it."""
        options = self.info.options
        dropped = {"--tap": "it takes one output"} if options.tap else {}
        if not changes and not dropped:
            return
        reasons = "; ".join([*changes.values(), *dropped.values()])
        if options.output_names and any(change.startswith("--layout") for change in changes):
            dropped["--output-names"] = ""  # they name the outputs of the old layout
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
                    "Convert the model again with `--names FILE`, with another name for that class"
                )
        return self.info.names


@dataclass(frozen=True)
class Plan:
    files: Mapping[str, bytes]  # by path within the bundle
    model_file: str
    notes: Sequence[str]
    next_step: str
    rivals: str = ""  # a glob for what the target would load in place of the model


def unsuited(target: str, reason: str) -> ModelError:
    return ModelError(f"this model does not suit {target}: {reason}. No convert option changes that; Triton serves it")


def check_path(option: str, value: object, absolute: bool) -> str:
    """A path on the machine that the bundle goes to."""
    text = value.as_posix() if isinstance(value, Path) else value
    if not isinstance(text, str) or not text or not text.isprintable() or (absolute and not text.startswith("/")):
        raise OptionError(f"--{option} must be {'an absolute' if absolute else 'a'} path on one line, not {value!r}")
    return text


def text_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _agrees(info: ModelInfo, fed: TensorSpec, outputs: Sequence[TensorSpec]) -> bool:
    options = info.options
    channels, *sides = info.input_shape
    free = info.dynamic_size or options.input == "picture"
    lengths = [None] * len(sides) if free else list(sides)
    batch = options.batch if isinstance(options.batch, int) else None
    shape = [batch, channels, *lengths] if options.input == "float" else [batch, *lengths, channels]
    return (
        (fed.name, fed.dtype.name) == (options.input_name, "float32" if options.input == "float" else "uint8")
        and [dim if isinstance(dim, int) else None for dim in fed.shape] == shape
        and [tensor.name for tensor in outputs] == list(info.outputs.values())
    )


def _either(values: Iterable[object]) -> str:
    return " or ".join(map(str, values))

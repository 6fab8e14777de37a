"""What a model records about itself, so that no later command asks again. docs/model.md describes the keys."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import onnx

from dark2onnx.base.errors import Dark2OnnxError, ModelError, OptionError
from dark2onnx.ir.network import Network, NmsRule, ResizeRule, Source, Task
from dark2onnx.ir.ops import Shape, show
from dark2onnx.model.options import Options, Size
from dark2onnx.model.signature import output_names
from dark2onnx.version import __version__

# Raise this when a stored key changes its meaning, and migrate older files in `read_info`.
FORMAT_VERSION = 1
_PREFIX = "dark2onnx."


@dataclass(frozen=True)
class ModelInfo:
    options: Options
    source: Source
    task: Task
    input_shape: Shape  # of the network, at its nominal size
    dynamic_size: bool
    stride: int
    outputs: Mapping[str, str]  # role to name
    names: tuple[str, ...]
    resize: ResizeRule
    nms: NmsRule

    @classmethod
    def of(cls, network: Network, options: Options) -> "ModelInfo":
        names = network.names or tuple(f"class_{index}" for index in range(network.classes))
        facts = (network.source, network.task, network.input_shape, network.dynamic_size, network.stride)
        return cls(options, *facts, output_names(network, options), names, network.resize, network.nms)

    @property
    def size(self) -> Size:
        if len(self.input_shape) != 3:
            raise ModelError("this model has a flat input, and takes no pictures")
        return self.input_shape[2], self.input_shape[1]

    def checked_size(self, chosen: Size | None) -> Size:
        """The input size to run at: the chosen one if the model allows it, or else its own."""
        if chosen is None or chosen == self.size:
            return self.size
        if not self.dynamic_size:
            raise OptionError(f"this model's size is fixed at {show(self.size)}. Convert it with --size dynamic")
        if any((side - nominal) % self.stride for side, nominal in zip(chosen, self.size, strict=True)):
            raise OptionError(f"--size must differ from {show(self.size)} by multiples of {self.stride}")
        return chosen


def stamp(model: onnx.ModelProto, info: ModelInfo) -> None:
    facts = asdict(info)
    stored = {key: facts.pop(key) for key in ("options", "source", "names", "resize", "nms")} | {"network": facts}
    properties = {f"{_PREFIX}format_version": str(FORMAT_VERSION), f"{_PREFIX}version": __version__}
    properties |= {_PREFIX + key: json.dumps(value) for key, value in stored.items()}
    onnx.helper.set_model_props(model, _ultralytics_keys(info) | properties)


def _ultralytics_keys(info: ModelInfo) -> dict[str, str]:
    """Ultralytics parses these as Python literals."""
    if info.task == "features" or len(info.input_shape) != 3:
        return {}
    batch = info.options.batch if isinstance(info.options.batch, int) else 1
    return {
        "task": info.task,
        "stride": str(info.stride),
        "batch": str(batch),
        "channels": str(info.input_shape[0]),
        "imgsz": repr(list(info.input_shape[1:])),
        "names": repr(dict(enumerate(info.names))),
        "args": repr({"batch": batch, "dynamic": info.dynamic_size, "nms": info.options.layout == "nms"}),
    }


def properties_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def is_ours(model: onnx.ModelProto) -> bool:
    return f"{_PREFIX}format_version" in properties_of(model)


def info_of(model: onnx.ModelProto) -> ModelInfo:
    info = read_info(properties_of(model))
    present = {value.name for value in (*model.graph.input, *model.graph.output)}
    if missing := {info.options.input_name, *info.outputs.values()} - present:
        raise ModelError(
            f"this model no longer has {', '.join(sorted(missing))}: another tool changed it after convert"
        )
    return info


def read_info(properties: Mapping[str, str]) -> ModelInfo:
    if f"{_PREFIX}format_version" not in properties:
        raise ModelError("this model has no dark2onnx metadata. Make it with `dark2onnx convert`")

    def stored(key: str) -> Any:
        return json.loads(properties[_PREFIX + key])

    try:
        if stored("format_version") <= FORMAT_VERSION:
            network = stored("network")
            return ModelInfo(
                options=Options(**stored("options")),
                source=Source(**stored("source")),
                names=tuple(map(str, stored("names"))),
                resize=ResizeRule(**stored("resize")),
                nms=NmsRule(**stored("nms")),
                **network | {"input_shape": tuple(network["input_shape"])},
            )
    except (KeyError, TypeError, ValueError, Dark2OnnxError) as error:
        raise ModelError(f"this model's dark2onnx metadata is damaged ({error}). Convert it again") from error
    raise ModelError("this model was written by a newer dark2onnx. Upgrade to read it")

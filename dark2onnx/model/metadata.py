"""Storing a ModelInfo in a model's metadata, and reading it back. docs/model.md describes the keys."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from math import prod
from typing import Any

import msgspec
import onnx

from dark2onnx.base.errors import Dark2OnnxError, ModelError
from dark2onnx.model.info import ModelInfo, NetworkFacts
from dark2onnx.model.layouts import TRUNCATED
from dark2onnx.model.migration import MIGRATIONS
from dark2onnx.model.options import Options
from dark2onnx.model.tensors import TensorSpec, inputs_of, outputs_of
from dark2onnx.version import __version__

# Readers pass over keys that they do not know. Raise this, and add a migration, where that would give a wrong result.
FORMAT_VERSION = 2
PREFIX = "dark2onnx."

_NETWORK_KEYS = [item.name for item in fields(NetworkFacts)]
# These have a key each. The rest of ModelInfo lies under `network` and `options`.
_RECORDS = {item.name: item.type for item in fields(ModelInfo) if item.name not in (*_NETWORK_KEYS, "plan")}
_STORED_OPTIONS = Options().stored()


def stamp(model: onnx.ModelProto, info: ModelInfo) -> None:
    stored = {
        "options": info.plan.stored(),
        "network": {name: getattr(info, name) for name in _NETWORK_KEYS},
        **{key: getattr(info, key) for key in _RECORDS},
    }
    properties = {f"{PREFIX}format_version": str(FORMAT_VERSION), f"{PREFIX}version": __version__}
    properties |= {PREFIX + key: json.dumps(msgspec.to_builtins(value)) for key, value in stored.items()}
    onnx.helper.set_model_props(model, properties_of(model) | ultralytics_keys(info) | properties)


def ultralytics_keys(info: ModelInfo) -> dict[str, str]:
    """Ultralytics parses these as Python literals."""
    if info.task == "features" or len(info.input_shape) != 3:
        return {}
    batch = info.plan.checked_batch(None)
    return {
        "task": info.task,
        "stride": str(info.stride),
        "batch": str(batch),
        "channels": str(info.input_shape[0]),
        "imgsz": repr(list(info.input_shape[1:])),
        "names": repr(dict(enumerate(info.names))),
        "args": repr({"batch": batch, "dynamic": info.dynamic_size, "nms": info.layout.suppresses}),
    }


def properties_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def is_ours(model: onnx.ModelProto) -> bool:
    return f"{PREFIX}format_version" in properties_of(model)


def info_of(model: onnx.ModelProto) -> ModelInfo:
    info = read_info(properties_of(model))
    present = {value.name for value in (*model.graph.input, *model.graph.output)}
    if missing := {info.plan.input_name, *info.outputs.values()} - present:
        raise ModelError(
            f"this model no longer has {', '.join(sorted(missing))}: another tool changed it after convert"
        )
    _check_against_graph(model, info)
    return info


def read_info(properties: Mapping[str, str]) -> ModelInfo:
    if f"{PREFIX}format_version" not in properties:
        raise ModelError("this model has no dark2onnx metadata. Make it with `dark2onnx convert`")
    try:
        version = msgspec.json.decode(properties[f"{PREFIX}format_version"], type=int)
        if version <= FORMAT_VERSION:
            return _parse(properties, version)
    except KeyError as error:
        raise _damaged(f"{error} is missing or unknown") from error
    except (TypeError, ValueError, AttributeError, RecursionError, msgspec.MsgspecError, Dark2OnnxError) as error:
        raise _damaged(error) from error
    raise ModelError("this model was written by a newer dark2onnx. Upgrade to read it")


def _parse(properties: Mapping[str, str], version: int) -> ModelInfo:
    keys = ("options", "network", *_RECORDS)
    stored: dict[str, Any] = {key: json.loads(properties[PREFIX + key]) for key in keys if PREFIX + key in properties}
    for earlier in range(version, FORMAT_VERSION):
        MIGRATIONS[earlier](stored)
    info = ModelInfo(
        plan=Options(
            **{name: value for name, value in stored["options"].items() if _STORED_OPTIONS.get(name, value) != value}
        ),
        **vars(msgspec.convert(stored["network"], NetworkFacts)),
        **{key: _record(key, stored[key]) for key in _RECORDS if key in stored},
    )
    if (info.nms.soft_sigma or info.resize.views != "whole") and info.output_kind != "detections":
        raise ValueError(f"soft-NMS and further views do not apply to {info.output_kind}")
    if missing := _needed_roles(info) - info.outputs.keys():
        raise ValueError(f"the layout {info.layout.name} needs the output {min(missing)}")
    return info


def _needed_roles(info: ModelInfo) -> set[str]:
    if info.layout.passes_on == "result":
        return {"output0"}
    if info.layout.passes_on == "raw_outputs":
        return set(info.heads_by_role)
    return info.layout.by_role(len(info.heads)).keys() - {TRUNCATED}  # which format 1 lacks


def _record(key: str, value: object) -> Any:
    try:
        return msgspec.convert(value, _RECORDS[key])
    except msgspec.ValidationError as error:
        raise ValueError(f"{key}: {error}") from error


def _check_against_graph(model: onnx.ModelProto, info: ModelInfo) -> None:
    """Other tools copy the metadata unchanged when they edit a graph. A free dimension agrees with any length."""
    options, classes = info.plan, len(info.names)
    if info.task != "features" and not classes:
        raise _damaged("it has no class names")
    declared = {tensor.name: tensor for tensor in (*inputs_of(model), *outputs_of(model))}
    channels, *sides = info.input_shape
    free_sides = [None] * len(sides) if info.dynamic_size or options.input == "picture" else sides
    fed_shape = [channels, *free_sides] if options.input == "float" else [*free_sides, channels]
    fed = declared[options.input_name]
    if (fed.dtype.kind == "f") != (options.input == "float") or not _ends_with(fed, [options.batch, *fed_shape]):
        raise _changed(f"the input {fed}")
    if info.task == "classify":
        scores = declared[info.outputs["output0"]]
        fixed = [length for length in scores.shape[1:] if isinstance(length, int)]
        if fixed and len(fixed) == len(scores.shape[1:]) and prod(fixed) != classes:
            raise _changed(f"the output {scores}, with {classes} class names")
    lengths = {"1": 1, "4": 4, "6": 6, "C": classes, "4+C": 4 + classes, "5+C": 5 + classes}
    for role, output in info.layout.by_role(len(info.heads)).items():
        expected = [lengths.get(dim) for dim in output.shape.strip("[]").split(", ")]
        if role in info.outputs and not _ends_with(declared[info.outputs[role]], expected):
            found = declared[info.outputs[role]]
            raise _changed(f"the output {found}, as the layout {info.layout.name} with {classes} class names")


def _ends_with(tensor: TensorSpec, expected: Sequence[object]) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(expected), strict=False)
    return all(got == want for got, want in pairs if isinstance(got, int) and isinstance(want, int))


def _changed(what: str) -> ModelError:
    return ModelError(
        f"this model's metadata does not describe {what}: its inputs, outputs or metadata were changed after convert "
        "wrote it. Convert it again"
    )


def _damaged(cause: object) -> ModelError:
    return ModelError(
        f"this model's dark2onnx metadata is damaged, or from a newer dark2onnx ({cause}). Convert it again"
    )

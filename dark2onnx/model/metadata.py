"""Storing a ModelInfo in a model's metadata, and reading it back. docs/model.md describes the keys."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import msgspec
import onnx

from dark2onnx.base.errors import Dark2OnnxError, ModelError
from dark2onnx.model.consistency import check_against_graph
from dark2onnx.model.info import ModelInfo, NetworkFacts
from dark2onnx.model.layouts import TRUNCATED
from dark2onnx.model.migration import MIGRATIONS, Format1Info
from dark2onnx.model.plan import BuildPlan, Interface
from dark2onnx.version import __version__

# Readers pass over keys that they do not know. Raise this, and add a migration, where that would give a wrong result.
FORMAT_VERSION = 3
PREFIX = "dark2onnx."

_NETWORK_KEYS = [item.name for item in fields(NetworkFacts)]
_INTERFACE_KEYS = {item.name for item in fields(Interface)}
_REQUESTED_KEYS = ("tune", "cpu_block", "max_candidates", "nms_rounds")
# These have a key each. The rest of ModelInfo lies under `network`, `options` and `plan`.
_RECORDS = {
    item.name: item.type for item in fields(ModelInfo) if item.name not in (*_NETWORK_KEYS, "plan", "requested")
}


def stamp(model: onnx.ModelProto, info: ModelInfo) -> None:
    stored = {
        "options": info.options,
        "plan": {name: value for name, value in vars(info.plan).items() if name not in _INTERFACE_KEYS},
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
    info = _read_info(model)
    check_against_graph(model, info)
    return info


def _read_info(model: onnx.ModelProto) -> ModelInfo:
    properties = properties_of(model)
    if f"{PREFIX}format_version" not in properties:
        raise ModelError("this model has no dark2onnx metadata. Make it with `dark2onnx convert`")
    try:
        version = msgspec.json.decode(properties[f"{PREFIX}format_version"], type=int)
        if version <= FORMAT_VERSION:
            return _parse(properties, version, model.graph)
    except KeyError as error:
        raise _damaged(f"{error} is missing or unknown") from error
    except (
        TypeError,
        ValueError,
        ArithmeticError,
        AttributeError,
        RecursionError,
        msgspec.MsgspecError,
        Dark2OnnxError,
    ) as error:
        raise _damaged(error) from error
    raise ModelError("this model was written by a newer dark2onnx. Upgrade to read it")


def _parse(properties: Mapping[str, str], version: int, graph: onnx.GraphProto) -> ModelInfo:
    keys = ("options", "plan", "network", *_RECORDS)
    stored: dict[str, Any] = {key: json.loads(properties[PREFIX + key]) for key in keys if PREFIX + key in properties}
    for earlier in range(version, FORMAT_VERSION):
        MIGRATIONS[earlier](stored, graph)
    kind = Format1Info if version == 1 else ModelInfo
    info = kind(
        plan=msgspec.convert(stored["options"] | stored["plan"], BuildPlan),
        requested={name: value for name, value in stored["options"].items() if name in _REQUESTED_KEYS},
        **vars(msgspec.convert(stored["network"], NetworkFacts)),
        **{key: _record(key, stored[key]) for key in _RECORDS if key in stored},
    )
    if info.task != "features" and not info.names:
        raise ValueError("it has no class names")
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


def _damaged(cause: object) -> ModelError:
    return ModelError(
        f"this model's dark2onnx metadata is damaged, or from a newer dark2onnx ({cause}). Convert it again"
    )

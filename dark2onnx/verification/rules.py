"""Holds what a model's metadata tells `detect` to do against what its source does."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from dark2onnx.ir.network import Network
from dark2onnx.model.info import ModelInfo


def with_chosen_rules(network: Network, info: ModelInfo) -> Network:
    return info.with_chosen_rules(network)


def rule_differences(network: Network, info: ModelInfo) -> Iterator[str]:
    if network.size:
        yield from _differences("resize rule", info.resize, network.resize)
    if network.task == "detect":
        yield from _differences("NMS rule", info.nms, network.nms)
    # Format 1 recorded no heads.
    for index, (stored, own) in enumerate(zip(info.heads, network.head_decodings(), strict=False)):
        yield from _differences(f"record of head {index}", replace(stored, layer=own.layer), own)
    if len(info.names) != network.classes:
        yield f"the model has {len(info.names)} class names, but the source has {network.classes} classes"


def _differences(what: str, stored: Any, own: Any) -> Iterator[str]:
    for name, value in asdict(own).items():
        if getattr(stored, name) != value:
            yield f"the model's {what} has {name} = {getattr(stored, name)}, but the source's has {value}"

"""Holds what a model's metadata records against its source: the weights, and the rules that `detect` follows."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from dark2onnx.ir.network import Network
from dark2onnx.model.checksum import weights_checksum
from dark2onnx.model.info import ModelInfo


def source_differences(network: Network, info: ModelInfo) -> Iterator[str]:
    if network.size:
        yield from _differences("resize rule", info.resize, network.resize)
    if network.task == "detect":
        yield from _differences("NMS rule", info.nms, network.nms)
    # Format 1 recorded no heads.
    for index, (stored, own) in enumerate(zip(info.heads, network.head_decodings(), strict=False)):
        yield from _differences(f"record of head {index}", replace(stored, layer=own.layer), own)
    if len(info.names) != network.classes:
        yield f"the model has {len(info.names)} class names, but the source has {network.classes} classes"
    # No tolerance could tell neighbouring checkpoints apart. The same values under another header are the same.
    is_same_file = info.source.hashes.get("weights") == network.source.hashes.get("weights")
    if not is_same_file and info.weights_checksum not in (None, weights_checksum(network)):
        yield "the model was converted from other weights than these"


def _differences(what: str, stored: Any, own: Any) -> Iterator[str]:
    for name, value in asdict(own).items():
        if getattr(stored, name) != value:
            yield f"the model's {what} has {name} = {getattr(stored, name)}, but the source's has {value}"

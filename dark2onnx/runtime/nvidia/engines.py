"""Shape profiles and cache folders for TensorRT engines."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dark2onnx.base.errors import FileError
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import Request
from dark2onnx.runtime.nvidia.driver import gpus

LARGEST_BATCH = 32
_LARGEST_PICTURE_SIDE = 4096


def shape_profile(inputs: Sequence[TensorSpec], info: ModelInfo | None) -> dict[str, str]:
    """The smallest, usual and largest input shapes, in TensorRT's notation, so that one engine serves them all."""
    if info is None or all(tensor.is_fixed for tensor in inputs):
        return {}
    ranges = {"batch": (1, 8, LARGEST_BATCH)}
    for name, side in zip(("height", "width"), info.input_shape[1:], strict=False):
        smallest = side % info.stride or info.stride
        ranges[name] = (
            (1, side, _LARGEST_PICTURE_SIDE) if info.options.input == "picture" else (smallest, side, 4 * side)
        )
    return {
        f"profile_{bound}_shapes": ",".join(
            f"{tensor.name}:" + "x".join(str(ranges[d][index] if isinstance(d, str) else d) for d in tensor.shape)
            for tensor in inputs
        )
        for index, bound in enumerate(("min", "opt", "max"))
    }


def engine_folder(request: Request, options: Mapping[str, str], version: object) -> Path:
    """An engine is only valid for one model, set of shapes and build options, so each has its own folder."""
    data = request.source if isinstance(request.source, bytes) else Path(request.source).read_bytes()
    return cache_folder(request, version, hashlib.sha256(data).hexdigest(), request.inputs, options)


def cache_folder(request: Request, *conditions: object) -> Path:
    """A folder for what holds only on this runtime and GPU, and under these conditions."""
    facts = (ort.onnxruntime().__version__, gpus()[request.device], os.environ.get("NVIDIA_TF32_OVERRIDE"), *conditions)
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    folder = Path(os.environ.get("DARK2ONNX_CACHE") or Path.home() / ".cache" / "dark2onnx") / key
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"{folder}: cannot be created: {error.strerror}. Set DARK2ONNX_CACHE to another place"
        ) from error
    return folder

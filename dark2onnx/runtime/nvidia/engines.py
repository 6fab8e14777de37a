"""Where TensorRT's engines are kept between runs."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_cache_path

from dark2onnx.base.errors import FileError
from dark2onnx.model.shape_profile import ShapeProfile
from dark2onnx.runtime.interface import OpenRequest
from dark2onnx.runtime.nvidia import driver


def engine_folder(request: OpenRequest, profile: ShapeProfile, version: object) -> Path:
    """An engine is only valid for one model, with its exposed tensors, and for one range of shapes."""
    return cache_folder(request, version, hashlib.sha256(request.model_bytes()).hexdigest(), profile)


def cache_folder(request: OpenRequest, *conditions: object) -> Path:
    """A folder for what holds only on this GPU and driver, with or without TF32, and under these conditions."""
    facts = (driver.gpus()[request.device], request.exact, os.environ.get("NVIDIA_TF32_OVERRIDE"), *conditions)
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    folder = Path(os.environ.get("DARK2ONNX_CACHE") or user_cache_path("dark2onnx")) / key
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"{folder}: cannot be created: {error.strerror}. Set DARK2ONNX_CACHE to another place"
        ) from error
    return folder

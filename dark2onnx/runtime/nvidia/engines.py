"""Where TensorRT's engines are kept between runs."""

import os
from pathlib import Path

from dark2onnx.model.shape_profile import ShapeProfile
from dark2onnx.runtime.cache import cache_folder
from dark2onnx.runtime.interface import OpenRequest
from dark2onnx.runtime.nvidia import driver


def engine_folder(request: OpenRequest, profile: ShapeProfile, version: object) -> Path:
    """An engine is only valid for one model, with its exposed tensors, and for one range of shapes."""
    return card_folder(request, version, request.fingerprint, request.all_outputs, profile)


def card_folder(request: OpenRequest, *conditions: object) -> Path:
    """A folder for what holds only on this GPU and driver, with or without TF32, and under these conditions."""
    tf32 = (request.allows_tf32, os.environ.get("NVIDIA_TF32_OVERRIDE"))
    return cache_folder(driver.gpus()[request.device], tf32, *conditions)

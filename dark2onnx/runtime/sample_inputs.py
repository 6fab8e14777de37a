"""Made-up inputs for any model, to time it or to compare two providers."""

from collections.abc import Sequence

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.vision.pictures.arrays import synthetic_picture

_MOST_CHANNELS = 4


def sample_input(tensor: TensorSpec, shape: Sequence[int]) -> Array:
    """Pictures where the shape suggests them: on noise, a graph's NMS would do an unusual amount of work."""
    is_float = tensor.dtype.kind == "f"
    if len(shape) != 4 or min(shape[1], shape[3]) > _MOST_CHANNELS:
        return np.asarray(np.random.default_rng(0).random(shape) if is_float else np.ones(shape), tensor.dtype)
    planar = shape[1] <= _MOST_CHANNELS
    height, width, channels = (*shape[2:], shape[1]) if planar else shape[1:]
    pictures = np.stack([synthetic_picture(seed, (width, height), channels) for seed in range(shape[0])])
    pictures = pictures.transpose(0, 3, 1, 2) if planar else pictures
    return np.ascontiguousarray(pictures / 255 if is_float else pictures, tensor.dtype)

"""OpenCV, where it is installed: its kernels are several times as fast as NumPy's, and release Python's global lock.

Its packages overwrite one another's files, so any of them will do, and none is required.
"""

import os
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from dark2onnx.base.guest import environment_variable
from dark2onnx.base.types import Array, Size

CHANNELS = (1, 3, 4)  # for which it has its exact kernels


@cache
def opencv() -> Any:
    """The module, or None."""
    # Its loader adds to the library path, which the host's child processes would inherit. And after each call its
    # idle threads would spin for half a millisecond, just as the model needs their cores.
    spin = "OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER"
    library_path = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    with environment_variable(library_path, None), environment_variable(spin, os.environ.get(spin, "0")):
        try:
            return import_module("cv2")
        except ImportError:
            return None


def warp(pixels: Array, first: tuple[float, float], step: tuple[float, float], out: Array) -> None:
    """Fill `out` with bilinear samples from `first` on, a `step` apart. Pairs are horizontal, then vertical."""
    cv2 = opencv()
    matrix = np.array([[step[0], 0, first[0]], [0, step[1], first[1]]])
    cv2.warpAffine(pixels, matrix, out.shape[1::-1], out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)


def as_fractions(pixels: Array) -> Array:
    """Bytes as floats from 0 to 1, in less time than `astype` takes. Each row's values must lie together."""
    cv2 = opencv()
    rows = pixels.reshape(len(pixels), -1)
    floats = cv2.multiply(rows, 1.0, np.empty(rows.shape, np.float32), scale=1 / 255, dtype=cv2.CV_32F)
    return np.asarray(floats[: len(rows)]).reshape(pixels.shape)  # it takes a lone value for a scalar, and gives four


@cache
def warps_exactly() -> bool:
    """OpenCV 4 rounds a sample's position to 1/32 of a pixel, which is up to three levels off. OpenCV 5 does not."""
    if opencv() is None:
        return False
    ramp = np.tile(np.array([0, 250])[:, None], (2, 1, 3))
    samples = [np.zeros((1, 1, 3), dtype) for dtype in (np.uint8, np.float32)]
    for sample in samples:
        warp(ramp.astype(sample.dtype), (0.108, 0), (1, 1), sample)
    return all(np.allclose(sample, 27) for sample in samples)


def resize(pixels: Array, size: Size) -> Array:
    """`cv2.resize`, for bytes of [H, W, channels]."""
    return np.asarray(opencv().resize(packed(pixels), size)).reshape(size[1], size[0], -1)


def packed(pixels: Array) -> Array:
    """A view that turns, mirrors or reorders [H, W, channels] as an array that OpenCV reads without a slow copy."""
    cv2 = opencv()
    row_stride, column_stride, channel_stride = pixels.strides
    if cv2 is None or pixels.shape[2] not in CHANNELS or pixels.flags.c_contiguous:
        return pixels
    if channel_stride < 0 and pixels.shape[2] == 3:
        copy = cv2.cvtColor(packed(pixels[..., ::-1]), cv2.COLOR_BGR2RGB)
    elif row_stride < 0:
        copy = cv2.flip(packed(pixels[::-1]), 0)
    elif column_stride < 0:
        copy = cv2.flip(packed(pixels[:, ::-1]), 1)
    elif row_stride < column_stride:
        copy = cv2.transpose(packed(pixels.swapaxes(0, 1)))
    else:
        return pixels
    return np.asarray(copy).reshape(pixels.shape)


def without_alpha(pixels: Array) -> Array:
    cv2 = opencv()
    return np.asarray(cv2.cvtColor(packed(pixels), cv2.COLOR_RGBA2RGB)) if cv2 else pixels[..., :3]


def planar(pixels: Array) -> Array:
    """The same [H, W, channels], with each channel's values together in memory."""
    height, width, channels = pixels.shape
    if pixels.strides[2] < 0 and channels > 1:
        return planar(pixels[..., ::-1])[..., ::-1]
    cv2 = opencv()
    if cv2 is None or channels not in (3, 4) or pixels.strides[2] != pixels.itemsize:
        return pixels
    planes = np.empty((channels, height, width), pixels.dtype)
    cv2.split(packed(pixels), list(planes))
    return planes.transpose(1, 2, 0)

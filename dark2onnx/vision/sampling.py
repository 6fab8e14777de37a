"""Bilinear sampling without antialiasing: by OpenCV wherever it gives the exact values, and otherwise by NumPy."""

from typing import NamedTuple

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.vision import opencv

# Pictures become floats a band at a time, so that each step finds the last one's values in the CPU's cache.
_OPENCV_BAND_VALUES = 1 << 20
_NUMPY_BAND_PIXELS = 50_000
_LONGEST_WARP = 32_000  # OpenCV counts a side's pixels in 16 bits


class _Axis(NamedTuple):
    """Where the samples lie among the pixels of one side."""

    first: float
    step: float
    samples: int

    @classmethod
    def of(cls, old: int, new: int, kept: slice, aligned_corners: bool) -> "_Axis":
        step = (old - 1) / max(new - 1, 1) if aligned_corners else old / new
        first = 0 if aligned_corners else (step - 1) / 2
        return cls(first + kept.start * step, step, kept.stop - kept.start)

    def mirrored(self, length: int) -> "_Axis":
        """The same samples, last first, among the mirrored pixels."""
        return _Axis(length - 1 - self.first - (self.samples - 1) * self.step, self.step, self.samples)

    def positions(self, length: int) -> Array:
        return np.asarray((self.first + self.step * np.arange(self.samples)).clip(0, length - 1))


def resample(pixels: Array, size: Size, kept: tuple[slice, slice], aligned_corners: bool, as_bytes: bool) -> Array:
    """The `kept` rows and columns of a picture at another size, as [H, W, channels] in any memory order.

    They are bytes, or floats from 0 to 1. Without aligned corners they are always bytes, because the sources that
    sample so all call `cv2.resize` on bytes.
    """
    height, width, channels = pixels.shape
    if size == (width, height):
        return pixels[kept]
    if channels > 1 and pixels.strides[2] == 0:  # grey, seen as RGB
        grey = resample(pixels[..., :1], size, kept, aligned_corners, as_bytes)
        return np.broadcast_to(grey, (*grey.shape[:2], channels))
    if channels > 1 and pixels.strides[2] < 0:  # BGR, seen as RGB
        return resample(pixels[..., ::-1], size, kept, aligned_corners, as_bytes)[..., ::-1]
    rows = _Axis.of(height, size[1], kept[0], aligned_corners)
    columns = _Axis.of(width, size[0], kept[1], aligned_corners)
    if (
        not aligned_corners
        and (columns.samples, rows.samples) == size
        and opencv.opencv()
        and channels in opencv.CHANNELS
    ):
        return opencv.resize(pixels, size)
    return _sample(pixels, rows, columns, as_bytes or not aligned_corners)


def _sample(pixels: Array, rows: _Axis, columns: _Axis, as_bytes: bool) -> Array:
    """A view that turns or mirrors a picture is read in the order of its memory, and the samples are turned."""
    height, width, channels = pixels.shape
    row_stride, column_stride, channel_stride = pixels.strides
    if abs(row_stride) < abs(column_stride):
        return _sample(pixels.swapaxes(0, 1), columns, rows, as_bytes).swapaxes(0, 1)
    if row_stride < 0:
        return _sample(pixels[::-1], rows.mirrored(height), columns, as_bytes)[::-1]
    if column_stride < 0:
        return _sample(pixels[:, ::-1], rows, columns.mirrored(width), as_bytes)[:, ::-1]
    is_packed = column_stride == channels and (channel_stride == 1 or channels == 1)
    if is_packed and channels in opencv.CHANNELS and max(height, width) < _LONGEST_WARP and opencv.warps_exactly():
        return _with_opencv(pixels, rows, columns, as_bytes)
    samples = _with_numpy(pixels, rows.positions(height), columns.positions(width))
    return np.rint(samples, out=samples).astype(np.uint8) if as_bytes else np.divide(samples, 255, out=samples)


def _with_opencv(pixels: Array, rows: _Axis, columns: _Axis, as_bytes: bool) -> Array:
    samples = np.empty((rows.samples, columns.samples, pixels.shape[2]), np.uint8 if as_bytes else np.float32)
    step = (columns.step, rows.step)
    if as_bytes:
        opencv.warp(pixels, (columns.first, rows.first), step, samples)
        return samples
    values_per_sample_row = pixels[0].size * max(rows.step, 1 / rows.samples)
    band_rows = max(1, int(_OPENCV_BAND_VALUES / values_per_sample_row))
    for start in range(0, rows.samples, band_rows):
        band = samples[start : start + band_rows]
        first = rows.first + start * rows.step
        top = max(0, int(first))
        bottom = int(first + (len(band) - 1) * rows.step) + 2
        opencv.warp(opencv.as_fractions(pixels[top:bottom]), (columns.first, first - top), step, band)
    return samples


def _with_numpy(pixels: Array, rows: Array, columns: Array) -> Array:
    """Floats at the given positions. Only the four pixels around each sample are converted."""
    if pixels.shape[1] == 1:
        pixels = pixels.repeat(2, axis=1)
    above = rows.astype(np.intp)
    below = np.minimum(above + 1, pixels.shape[0] - 1)
    left = np.minimum(columns.astype(np.intp), pixels.shape[1] - 2)
    row_shares = (rows - above).astype(np.float32)[:, None]
    column_shares = (columns - left).astype(np.float32)
    samples = np.empty((pixels.shape[2], len(rows), len(columns)), np.float32)
    step = (_NUMPY_BAND_PIXELS // len(columns)) | 1  # odd, or a band's columns would compete for one place in the cache
    for start in range(0, len(rows), step):
        band = slice(start, start + step)
        upper, lower = _neighbours(pixels, above[band], below[band], left)
        on_left, on_right = _blend(upper, lower, row_shares[band], lower)
        _blend(on_left, on_right, column_shares, samples[:, band])
    return samples.transpose(1, 2, 0)


def _neighbours(pixels: Array, above: Array, below: Array, left: Array) -> Array:
    """The pixels around each sample, as floats of [upper or lower, left or right, channels, rows, columns]."""
    width, channels = pixels.shape[1:]
    # NumPy picks items of eight bytes much faster than single bytes, and one such item holds two RGB pixels side by
    # side. The very last reaches past its row, so a spare row follows.
    lines = np.ascontiguousarray(pixels[np.concatenate([above, below, below[-1:]])])
    item_bytes = 8 if channels == 3 else 2 * channels
    pairs = np.ndarray((width - 1, len(lines) - 1), f"V{item_bytes}", lines, strides=(channels, width * channels))
    picked = np.ascontiguousarray(pairs[left]).view(np.uint8).reshape(len(left), 2, len(above), item_bytes)
    planes = np.ascontiguousarray(picked[..., : 2 * channels].transpose(1, 3, 2, 0))
    return planes.astype(np.float32).reshape(2, 2, channels, len(above), len(left))


def _blend(first: Array, second: Array, share: Array, out: Array) -> Array:
    """first + (second − first) × share. It overwrites `second`."""
    second -= first
    second *= share
    return np.asarray(np.add(first, second, out=out))

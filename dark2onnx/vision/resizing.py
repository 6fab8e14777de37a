"""From a picture to the network's input. The tests hold this to the oracle."""

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.model.plan import BuildPlan
from dark2onnx.vision import opencv
from dark2onnx.vision.placement import Placement, place
from dark2onnx.vision.sampling import resample

_WHITE = np.float32(255)


def prepare(pixels: Array, rule: ResizeRule, canvas: Size) -> tuple[Array, Placement]:
    """The network's input for a picture of [H, W, channels] bytes, as [channels, H, W] from 0 to 1."""
    placement = place(rule, (pixels.shape[1], pixels.shape[0]), canvas)
    image = np.empty((pixels.shape[2], canvas[1], canvas[0]), np.float32)
    render(pixels, placement, rule, image.transpose(1, 2, 0))
    return image, placement


def as_input(images: Array, plan: BuildPlan) -> Array:
    """A batch of float images at the network's size, in the form that the model takes."""
    return images if plan.input == "float" else np.moveaxis(np.rint(images * _WHITE).astype(np.uint8), -3, -1)


def faster_resizing(rule: ResizeRule) -> str | None:
    """Advice, if no OpenCV that can follow this rule is installed."""
    if opencv.opencv() is None:
        return "resizing would take a third of the time with OpenCV. Install the extra dark2onnx[opencv]"
    if rule.aligned_corners and not opencv.warps_exactly():
        return "resizing would take a third of the time with OpenCV 5, as OpenCV 4's is not exact enough to use"
    return None


def render(pixels: Array, placement: Placement, rule: ResizeRule, canvas: Array) -> None:
    """Draw the picture on a canvas of [H, W, channels] in any memory order: of bytes, or of floats from 0 to 1."""
    if placement.region:
        left, top, right, bottom = placement.region
        pixels = pixels[top:bottom, left:right]
    height, width = canvas.shape[:2]
    left, top = placement.corner
    # The part of the resized picture that lies on the canvas.
    rows = slice(max(0, -top), min(placement.resized[1], height - top))
    columns = slice(max(0, -left), min(placement.resized[0], width - left))
    covered = canvas[top + rows.start : top + rows.stop, left + columns.start : left + columns.stop]
    as_bytes = canvas.dtype == np.uint8
    if covered.shape != canvas.shape:
        canvas[...] = round(rule.fill * 255) if as_bytes else rule.fill
    if covered.size:
        _write(resample(pixels, placement.resized, (rows, columns), rule.aligned_corners, as_bytes), covered)


def _write(values: Array, canvas: Array) -> None:
    """NumPy's arithmetic is only fast where both arrays have their channels in the same place in memory."""
    are_interleaved = canvas.strides[2] == canvas.itemsize and abs(values.strides[2]) == values.itemsize
    if are_interleaved:
        values = opencv.packed(values)
    if values.dtype == canvas.dtype:
        canvas[...] = values  # OpenCV's `split` would write past the CPU's cache, and so slow the model's first layer
    else:
        np.divide(values if are_interleaved else opencv.planar(values), _WHITE, out=canvas)

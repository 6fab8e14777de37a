"""Where a picture lies on the network's input, and the way back for its boxes. The tests hold this to the oracle."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import ResizeRule

Region = tuple[int, int, int, int]  # left, top, right and bottom, in whole pixels


@dataclass(frozen=True)
class Placement:
    """Pairs are horizontal, then vertical."""

    canvas: Size
    resized: Size
    corner: tuple[int, int]  # negative where the resized picture is cropped
    # A point of the input is at (point − origin) × scale in the picture.
    origin: tuple[float, float]
    scale: tuple[float, float]
    region: Region | None = None  # the part of the picture that is resized, if not all of it

    def restore(self, corners: Array) -> Array:
        """Rows of x1, y1, x2, y2 in the input's pixels, in those of the picture."""
        origin, scale = self._for_corners
        return np.asarray((corners - origin) * scale, np.float32)

    @cached_property
    def _for_corners(self) -> tuple[Array, Array]:
        return np.array(self.origin * 2), np.array(self.scale * 2)


@lru_cache(maxsize=1024)
def place(rule: ResizeRule, picture: Size, canvas: Size, trim_step: int | None = None) -> Placement:
    """Where the rule puts a picture of this size on an input of that size.

    With `trim_step`, the canvas loses as much of its padding as it can in steps of that many pixels.
    """
    if rule.fit == "crop" and rule.crops_first:
        return _centre_square(picture, canvas)
    width, height = picture
    resized = _resized(rule, picture, canvas)
    factor = max(width / canvas[0], height / canvas[1])
    padding = (canvas[0] - resized[0], canvas[1] - resized[1])
    if trim_step:
        padding = (padding[0] % trim_step, padding[1] % trim_step)
        canvas = (resized[0] + padding[0], resized[1] + padding[1])
    margin = (padding[0] / 2, padding[1] / 2)
    corner = (int(margin[0]), int(margin[1]))
    if rule.fit == "pad":
        corner = (canvas[0] // 2 - resized[0] // 2, canvas[1] // 2 - resized[1] // 2)
    scale = (width / resized[0], height / resized[1])
    if rule.fit != "letterbox":
        return Placement(canvas, resized, corner, corner, scale)
    if rule.single_scale:
        return Placement(canvas, resized, corner, corner, (factor, factor))
    return Placement(canvas, resized, corner, margin, scale)  # Darknet pastes at a whole pixel, but maps from the half


def _centre_square(picture: Size, canvas: Size) -> Placement:
    side = min(picture)
    left, top = ((length - side) // 2 for length in picture)
    scale = (side / canvas[0], side / canvas[1])
    origin = (-left / scale[0], -top / scale[1])
    return Placement(canvas, canvas, (0, 0), origin, scale, (left, top, left + side, top + side))


def _resized(rule: ResizeRule, picture: Size, canvas: Size) -> Size:
    width, height = picture
    canvas_width, canvas_height = canvas
    if rule.fit == "stretch":
        return canvas
    if rule.fit == "pad" and width <= canvas_width and height <= canvas_height:
        return picture
    whole = round if rule.single_scale else int
    is_wider = width * canvas_height > height * canvas_width
    fills_width = not is_wider if rule.fit == "crop" else is_wider
    if fills_width:
        return canvas_width, max(1, whole(height * canvas_width / width))
    return max(1, whole(width * canvas_height / height)), canvas_height

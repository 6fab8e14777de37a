"""From a picture to the network's input, and from its boxes back to the picture."""

from dataclasses import dataclass

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.model.plan import BuildPlan


@dataclass(frozen=True)
class Placement:
    """Where a picture lies on the input. Pairs are horizontal, then vertical."""

    picture: Size
    resized: Size
    corner: tuple[int, int]  # negative where the picture is cropped
    # A point of the input is at (point − origin) × scale in the picture.
    origin: tuple[float, float]
    scale: tuple[float, float]
    clips: bool

    def restore(self, corners: Array) -> Array:
        """Rows x1, y1, x2, y2 in input pixels, to picture pixels."""
        return np.asarray((corners - np.tile(self.origin, 2)) * np.tile(self.scale, 2), np.float32)

    def clip(self, corners: Array) -> Array:
        return corners.clip(0, np.array(self.picture * 2, np.float32)) if self.clips else corners


def place(rule: ResizeRule, picture: Size, canvas: Size) -> Placement:
    w, h = picture
    canvas_w, canvas_h = canvas
    if rule.fit == "crop" and rule.crops_first:
        side = min(w, h)
        shrink = (side / canvas_w, side / canvas_h)
        shift = (-((w - side) // 2) / shrink[0], -((h - side) // 2) / shrink[1])
        return Placement(picture, canvas, (0, 0), shift, shrink, rule.clips_boxes)
    whole = round if rule.single_scale else int
    full_width = (canvas_w, max(1, whole(h * canvas_w / w)))
    full_height = (max(1, whole(w * canvas_h / h)), canvas_h)
    is_wider = canvas_w * h < canvas_h * w
    if rule.fit == "stretch":
        new = canvas
    elif rule.fit == "crop":
        new = full_height if is_wider else full_width
    elif rule.fit == "pad" and w <= canvas_w and h <= canvas_h:
        new = picture
    else:
        new = full_width if is_wider else full_height
    spare = (canvas_w - new[0], canvas_h - new[1])
    corner = (int(spare[0] / 2), int(spare[1] / 2))
    if rule.fit == "pad":
        corner = (canvas_w // 2 - new[0] // 2, canvas_h // 2 - new[1] // 2)
    scale = (w / new[0], h / new[1])
    origin: tuple[float, float] = corner
    if rule.fit == "letterbox" and rule.single_scale:
        scale = (max(w / canvas_w, h / canvas_h),) * 2
    elif rule.fit == "letterbox":
        origin = (spare[0] / 2, spare[1] / 2)  # Darknet pastes at a whole pixel, but maps back from the half
    return Placement(picture, new, corner, origin, scale, rule.clips_boxes)


def resize(pixels: Array, size: Size, aligned_corners: bool) -> Array:
    """Bilinear, without antialiasing, for an array of shape [H, W, channels]."""
    for axis, new in ((0, size[1]), (1, size[0])):
        old = pixels.shape[axis]
        steps = np.arange(new, dtype=np.float32)
        exact = steps * (old - 1) / max(new - 1, 1) if aligned_corners else (steps + 0.5) / np.float32(new / old) - 0.5
        position = exact.clip(0, old - 1)
        before = position.astype(int)
        share = (position - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        pixels = pixels.take(before, axis) * (1 - share) + pixels.take(np.minimum(before + 1, old - 1), axis) * share
    return pixels


def paste(pixels: Array, corner: tuple[int, int], canvas: Size, fill: float) -> Array:
    """[H, W, channels] values from 0 to 255 on a canvas, as the network takes it: [channels, H, W] from 0 to 1."""
    result = np.full((pixels.shape[2], canvas[1], canvas[0]), fill, np.float32)
    left, top = max(corner[0], 0), max(corner[1], 0)
    visible = pixels[top - corner[1] :, left - corner[0] :][: canvas[1] - top, : canvas[0] - left]
    height, width = visible.shape[:2]
    result[:, top : top + height, left : left + width] = visible.transpose(2, 0, 1) / np.float32(255)
    return result


def prepare(pixels: Array, rule: ResizeRule, canvas: Size) -> tuple[Array, Placement]:
    """The network's input for a picture of [H, W, channels] bytes."""
    placement = place(rule, (pixels.shape[1], pixels.shape[0]), canvas)
    if rule.fit == "crop" and rule.crops_first:
        side = min(pixels.shape[:2])
        pixels = pixels[(pixels.shape[0] - side) // 2 :, (pixels.shape[1] - side) // 2 :][:side, :side]
    resized = resize(pixels, placement.resized, aligned_corners=rule.aligned_corners)
    return paste(resized, placement.corner, canvas, rule.fill), placement


def as_input(images: Array, plan: BuildPlan) -> Array:
    """Float images at the network's size, in the form that the model takes."""
    return images if plan.input == "float" else np.rint(images.transpose(0, 2, 3, 1) * 255).astype(np.uint8)

"""From a picture to the network's input, and from its boxes back to the picture. The tests hold this to the oracle."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.model.plan import BuildPlan

_PIXELS_AT_A_TIME = 12_000  # so that each step finds the last one's values in the CPU's cache
_WHITE = np.float32(255)

# glibc hands freed memory back to the system at once, unless it has seen a larger block freed. Faulting the same
# pages in again for each picture would take several times as long as resizing it.
np.empty(30 << 20, np.uint8)


@dataclass(frozen=True)
class Placement:
    """Where a picture lies on the input. Pairs are horizontal, then vertical."""

    canvas: Size
    resized: Size
    corner: tuple[int, int]  # negative where the picture is cropped
    # A point of the input is at (point − origin) × scale in the picture.
    origin: tuple[float, float]
    scale: tuple[float, float]

    def restore(self, corners: Array) -> Array:
        """Rows of x1, y1, x2, y2 in the input's pixels, in those of the picture."""
        return np.asarray((corners - np.array(self.origin * 2)) * np.array(self.scale * 2), np.float32)


@lru_cache(maxsize=64)
def place(rule: ResizeRule, picture: Size, canvas: Size) -> Placement:
    """Where the rule puts a picture of this size on an input of that size."""
    (width, height), (canvas_width, canvas_height) = picture, canvas
    resized = _resized(rule, picture, canvas)
    margin = ((canvas_width - resized[0]) / 2, (canvas_height - resized[1]) / 2)
    corner = (int(margin[0]), int(margin[1]))
    if rule.fit == "pad":
        corner = (canvas_width // 2 - resized[0] // 2, canvas_height // 2 - resized[1] // 2)
    scale = (width / resized[0], height / resized[1])
    if rule.fit != "letterbox":
        return Placement(canvas, resized, corner, corner, scale)
    if rule.single_scale:
        factor = max(width / canvas_width, height / canvas_height)
        return Placement(canvas, resized, corner, corner, (factor, factor))
    return Placement(canvas, resized, corner, margin, scale)  # Darknet pastes at a whole pixel, but maps from the half


def _resized(rule: ResizeRule, picture: Size, canvas: Size) -> Size:
    (width, height), (canvas_width, canvas_height) = picture, canvas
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


def prepare(pixels: Array, rule: ResizeRule, canvas: Size) -> tuple[Array, Placement]:
    """The network's input for a picture of [H, W, channels] bytes, as [channels, H, W] from 0 to 1."""
    placement = place(rule, (pixels.shape[1], pixels.shape[0]), canvas)
    return render(pixels, placement, rule), placement


def empty_batch(count: int, channels: int, size: Size, channels_last: bool = False) -> Array:
    """Floats of [count, channels, H, W]. `channels_last` changes only the order in memory."""
    width, height = size
    strides = (4 * height * width * channels, 4, 4 * width * channels, 4 * channels) if channels_last else None
    return np.ndarray((count, channels, height, width), np.float32, strides=strides)


def render(pixels: Array, placement: Placement, rule: ResizeRule, out: Array | None = None) -> Array:
    """The picture on its canvas, as [channels, H, W] from 0 to 1."""
    (width, height), (left, top) = placement.canvas, placement.corner
    image = np.empty((pixels.shape[2], height, width), np.float32) if out is None else out
    # The part of the resized picture that lies on the canvas.
    rows = slice(max(0, -top), min(placement.resized[1], height - top))
    columns = slice(max(0, -left), min(placement.resized[0], width - left))
    covered = image[:, top + rows.start : top + rows.stop, left + columns.start : left + columns.stop]
    if covered.shape != image.shape:
        image.fill(rule.fill)
    if placement.resized == pixels.shape[1::-1]:
        np.divide(pixels[rows, columns].transpose(2, 0, 1), _WHITE, out=covered)
    elif covered.size:
        row_positions = _positions(pixels.shape[0], placement.resized[1], rule.aligned_corners)[rows]
        column_positions = _positions(pixels.shape[1], placement.resized[0], rule.aligned_corners)[columns]
        _interpolate(pixels, row_positions, column_positions, covered)
    return image


def as_input(images: Array, options: BuildPlan) -> Array:
    """A batch of float images at the network's size, in the form that the model takes."""
    return images if options.input == "float" else to_bytes(images)


def to_bytes(images: Array) -> Array:
    """From [..., channels, H, W] from 0 to 1, to bytes with the channels last."""
    return np.moveaxis(np.rint(images * _WHITE).astype(np.uint8), -3, -1)


@lru_cache(maxsize=64)
def _positions(old: int, new: int, aligned_corners: bool) -> Array:
    """Where each new pixel lies among the old ones. In float32, as Darknet rounds them."""
    steps = np.arange(new, dtype=np.float32)
    exact = steps * (old - 1) / max(new - 1, 1) if aligned_corners else (steps + 0.5) / np.float32(new / old) - 0.5
    return np.asarray(exact.clip(0, old - 1), np.float64)


def _interpolate(pixels: Array, rows: Array, columns: Array, image: Array) -> None:
    """Fill `image` with bilinear samples at the given positions. Only the four pixels around each become floats."""
    if pixels.shape[2] > 1 and pixels.strides[2] == 0:  # grey, seen as RGB
        _interpolate(pixels[..., :1], rows, columns, image[:1])
        image[1:] = image[0]
        return
    # Undo the views that turn, mirror or reorder a picture, so that it is read in the order of its memory.
    if abs(pixels.strides[0]) < abs(pixels.strides[1]):
        pixels, rows, columns, image = pixels.swapaxes(0, 1), columns, rows, image.swapaxes(1, 2)
    if pixels.strides[1] < 0:
        pixels, columns = pixels[:, ::-1], pixels.shape[1] - 1 - columns
    if pixels.strides[2] < 0:
        pixels, image = pixels[..., ::-1], image[::-1]
    if pixels.shape[1] == 1:
        pixels = pixels.repeat(2, axis=1)
    above, left = rows.astype(np.intp), np.minimum(columns.astype(np.intp), pixels.shape[1] - 2)
    below = np.minimum(above + 1, pixels.shape[0] - 1)
    row_shares, column_shares = (rows - above).astype(np.float32)[:, None], (columns - left).astype(np.float32)
    step = (_PIXELS_AT_A_TIME // len(columns)) | 1  # odd, or a band's columns would compete for one place in the cache
    for start in range(0, len(rows), step):
        band = slice(start, start + step)
        upper, lower = _neighbours(pixels, above[band], below[band], left)
        on_left, on_right = _blend(upper, lower, row_shares[band])
        np.divide(_blend(on_left, on_right, column_shares), _WHITE, out=image[:, band])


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


def _blend(first: Array, second: Array, share: Array) -> Array:
    """first + (second − first) × share, written over `second`."""
    second -= first
    second *= share
    second += first
    return second

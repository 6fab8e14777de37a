"""Setting captions beside their boxes, in sizes and places that hide no object."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from dark2onnx.base.types import Array
from dark2onnx.vision.drawing.fonts import FONT_LOCK, load_font

Colour = tuple[int, int, int]
Area = tuple[int, int, int, int]  # left, top, right and bottom, in whole pixels

WHITE = (255, 255, 255)
BLACK = (20, 20, 20)
MOST_CAPTIONS = 300
_FEW_CAPTIONS = 8  # so many are shown whatever they cover
_SMALLEST_TEXT = 10  # pixels
_TEXT_SHARE = 1 / 9  # of an object's side, which makes a usual caption about as wide as its object
_CAPTION_SHARE = 0.08  # of the picture's area, at most
_HIDDEN_SHARE = 0.2  # of an object's area, at most


@dataclass(frozen=True)
class Caption:
    text: str
    font: str
    colour: Colour
    box: Area | None  # what it belongs to, with its outline
    below: bool = False


def side_of(box: Area) -> float:
    """That of a square of the same area."""
    return math.sqrt((box[2] - box[0]) * (box[3] - box[1]))


def add_captions(canvas: Array, captions: Sequence[Caption], objects: Sequence[Area], largest_text: int) -> None:
    """The most important come first. In a crowd, later ones are left out where they would hide anything."""
    room = _CAPTION_SHARE * canvas.shape[0] * canvas.shape[1]
    boxes = np.array(objects, int).reshape(-1, 4)
    may_be_hidden = _HIDDEN_SHARE * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    taken = np.zeros((0, 4), int)
    for caption in captions[:MOST_CAPTIONS]:
        is_optional = len(taken) >= _FEW_CAPTIONS
        if is_optional and room <= 0:
            break
        size = _text_size(caption.box, largest_text)
        tile = _render(caption.text, caption.font, caption.colour, size)[: canvas.shape[0], : canvas.shape[1]]
        places = _places(canvas, caption, tile, len(taken))
        places = places[~_overlaps(places, taken).any(axis=1)]
        clear = places[(_overlaps(places, boxes) <= may_be_hidden).all(axis=1)]
        allowed = clear if len(clear) or is_optional else places
        if len(allowed):
            left, top, right, bottom = allowed[0]
            canvas[top:bottom, left:right] = tile
            taken = np.vstack([taken, allowed[:1]])
            room -= tile.shape[0] * tile.shape[1]


def _text_size(box: Area | None, largest: int) -> int:
    """In steps of a quarter, so that a video's captions seldom change size and need be rendered again."""
    if box is None:
        return largest
    steps = round(math.log(max(1, side_of(box) * _TEXT_SHARE / _SMALLEST_TEXT), 1.25))
    return min(largest, round(_SMALLEST_TEXT * 1.25**steps))


@lru_cache(maxsize=2048)
def _render(text: str, file: str, colour: Colour, size: int) -> Array:
    brightness = 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2]
    ink = BLACK if brightness > 145 else WHITE
    margin = round(0.3 * size)
    with FONT_LOCK:
        font = load_font(file, size)
        image = Image.new("RGB", (math.ceil(font.getlength(text)) + 2 * margin, round(1.4 * size)), colour)
        ImageDraw.Draw(image).text((margin, round(1.05 * size)), text, ink, font, anchor="ls")
    return np.asarray(image)


def _places(canvas: Array, caption: Caption, tile: Array, rank: int) -> Array:
    """Where a caption may stand, best first: outside its box, then inside it."""
    height, width = tile.shape[:2]
    if caption.box is None:
        left = height // 4
        tops = [left + rank * (height + 2)]
    else:
        left, top, _, bottom = caption.box
        from_top = [top - height, top]
        from_bottom = [bottom, bottom - height]
        tops = [*from_bottom, *from_top] if caption.below else [*from_top, top + height, *from_bottom]
    left = min(left, canvas.shape[1] - width)
    fitting = [(left, top, left + width, top + height) for top in tops if 0 <= top <= canvas.shape[0] - height]
    return np.array(fitting, int).reshape(-1, 4)


def _overlaps(first: Array, second: Array) -> Array:
    """The area that each of the first boxes shares with each of the second."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(np.maximum(sides, 0).prod(axis=2))

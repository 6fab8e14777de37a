"""Drawing boxes and captions on pictures."""

import colorsys
import math
import os
import threading
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import ParamSpec

import numpy as np
from PIL import Image, ImageDraw

from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import writing
from dark2onnx.base.types import Array, PathLike
from dark2onnx.vision.drawing.fonts import BUILT_IN, find_font, load_font

Arguments = ParamSpec("Arguments")
Colour = tuple[int, int, int]

RIGHT, WRONG, MISSED = (60, 200, 90), (235, 50, 50), (255, 215, 0)
_WHITE, _BLACK = (255, 255, 255), (20, 20, 20)
_GOLDEN_RATIO = 0.618034
_LONGEST_NAME = 40
_SMALLEST_TEXT = 10  # pixels
_CAPTION_SHARE = 0.08  # of the picture's area, at most
_FEW_CAPTIONS = 8  # so many are shown whatever they cover
_MOST_CAPTIONS = 300
_JPEG_SETTINGS = {"quality": 92, "subsampling": 0}
_FONT_LOCK = threading.Lock()  # a FreeType font cannot be used by two threads at once


@dataclass(frozen=True)
class _Caption:
    text: str
    font: str
    colour: Colour
    box: Array | None  # what it belongs to
    below: bool = False

    def render(self, size: int) -> Array:
        return _render(self.text, self.font, self.colour, size)


def draw(
    pixels: Array,
    boxes: Array | None,
    scores: Array,
    class_ids: Array,
    names: Sequence[str],
    *,
    truths: Array | None = None,
    wrong: Array | None = None,
    missed: Array | None = None,
    font: PathLike | None = None,
) -> Array:
    """An RGB copy of a picture with its detections drawn on it.

    Args:
        pixels: RGB or grey bytes.
        boxes: Rows of x1, y1, x2, y2 in pixels, best first. With None, the classes are listed down the left edge.
        scores: One for each detection.
        class_ids: One for each detection.
        names: The model's class names.
        truths: Rows of x1, y1, x2, y2 and class, drawn as dashed white boxes.
        wrong: For each detection, whether it is wrong. Colours then show the verdict and not the class.
        missed: For each truth, whether it was missed. Only those that were then get a caption.
        font: A font file for the captions. Default: an installed font that has the letters.
    """
    canvas = _rgb_copy(pixels)
    scale = max(1.0, sum(canvas.shape[:2]) / 1100)
    stroke = round(2 * scale)
    mistakes, others = list[_Caption](), list[_Caption]()
    colours = list(map(_colour, map(int, class_ids))) if wrong is None else [WRONG if bad else RIGHT for bad in wrong]
    areas = [None] * len(scores) if boxes is None else [_inside(canvas, box) for box in boxes]
    for box, colour in zip(reversed(areas), reversed(colours), strict=True):  # the best on top
        if box is not None:
            _outline(canvas, box, colour, stroke)
    for index, class_id in enumerate(map(int, class_ids[:_MOST_CAPTIONS])):
        name, file = readable_name(names[class_id], class_id, font)
        text = f"{name}  {scores[index]:.0%}"
        if wrong is not None and wrong[index]:
            mistakes.append(_Caption(f"{text} wrong", file, WRONG, areas[index]))
        else:
            others.append(_Caption(text, file, colours[index], areas[index]))
    for index, row in enumerate(() if truths is None else truths):
        name, file = readable_name(names[int(row[4])], int(row[4]), font)
        box = _inside(canvas, row[:4])
        if missed is not None and missed[index]:
            _outline(canvas, box, MISSED, stroke, dash=3 * stroke)
            mistakes.append(_Caption(f"{name} missed", file, MISSED, box, below=True))
        else:
            _outline(canvas, box, _WHITE, stroke // 2, dash=3 * stroke)
            if missed is None:
                others.append(_Caption(name, file, _WHITE, box, below=True))
    _add_captions(canvas, (mistakes + others)[:_MOST_CAPTIONS], round(13 * scale))
    return canvas


def _giving_image(function: Callable[Arguments, Array]) -> Callable[Arguments, Image.Image]:
    return lambda *arguments, **keywords: Image.fromarray(function(*arguments, **keywords))


annotate = _giving_image(draw)  # as a Pillow image


def readable_name(name: str, class_id: int, font: PathLike | None = None) -> tuple[str, str]:
    """What a caption calls a class, and in which font file. Where no font has the letters, it is the number."""
    words = " ".join(unicodedata.normalize("NFC", name).split())
    shown = words if len(words) <= _LONGEST_NAME else f"{words[: _LONGEST_NAME - 3]}..."
    with _FONT_LOCK:
        file = find_font(f"{shown}0%", None if font is None else os.fspath(font))
    return (shown, file) if shown and file is not None else (f"class {class_id}", BUILT_IN)


def picture_format(path: Path) -> str | None:
    """Pillow's name for the format that a suffix asks for, if it can be written."""
    name = Image.registered_extensions().get(path.suffix.lower())
    return name if name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF") else None


def save_picture(image: Image.Image, path: Path) -> None:
    """Write a picture whole or not at all, in the format that the suffix names."""
    name = picture_format(path)
    if name is None:
        raise OptionError(f"{path}: the name must end in a picture's suffix, such as .jpg or .png")
    with writing(path) as file:
        try:
            image.save(file, name, **(_JPEG_SETTINGS if name == "JPEG" else {}))
        except ValueError as error:  # too large for the format
            raise OSError(str(error)) from error


def _rgb_copy(pixels: Array) -> Array:
    channels = np.atleast_3d(pixels)
    if channels.shape[2] == 3 and channels.strides[1:] == (3, 1):
        return channels.copy()
    # For a turned or mirrored view, a plane at a time is several times faster than a pixel at a time.
    canvas = np.empty((*channels.shape[:2], 3), np.uint8)
    for index in range(3):
        canvas[..., index] = channels[..., index if channels.shape[2] >= 3 else 0]
    return canvas


@lru_cache(maxsize=1024)
def _colour(class_id: int) -> Colour:
    """Neighbouring classes get hues that lie far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.56 + class_id * _GOLDEN_RATIO) % 1, 0.78, 0.96)
    return round(red * 255), round(green * 255), round(blue * 255)


def _inside(canvas: Array, box: Array) -> Array:
    """A box in whole pixels, within the picture and at least one pixel in size."""
    height, width = canvas.shape[:2]
    x1, y1, x2, y2 = box.tolist()
    left, top = round(min(max(0, x1), width - 1)), round(min(max(0, y1), height - 1))
    return np.array([left, top, round(min(max(left + 1, x2), width)), round(min(max(top + 1, y2), height))])


def _outline(canvas: Array, box: Array, colour: Colour, stroke: int, dash: int = 0) -> None:
    left, top, right, bottom = box.tolist()
    area = canvas[top:bottom, left:right]
    stroke = max(1, min(stroke, min(area.shape[:2]) // 12))  # a thick line would hide a small object
    for rows in (area, area.swapaxes(0, 1)):
        for edge in (rows[:stroke], rows[-stroke:]):
            edge[:] = colour
            if dash:
                edge[:, np.arange(edge.shape[1]) // dash % 2 == 1] = _BLACK


@lru_cache(maxsize=512)
def _render(text: str, file: str, colour: Colour, size: int) -> Array:
    brightness = 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2]
    margin, height = round(0.3 * size), round(1.4 * size)
    with _FONT_LOCK:
        font = load_font(file, size)
        image = Image.new("RGB", (math.ceil(font.getlength(text)) + 2 * margin, height), colour)
        ink = _BLACK if brightness > 145 else _WHITE
        ImageDraw.Draw(image).text((margin, round(1.05 * size)), text, ink, font, anchor="ls")
    return np.asarray(image)


def _add_captions(canvas: Array, captions: list[_Caption], full_size: int) -> None:
    """In a crowd, captions shrink. Then the later ones are left out, where they would hide a caption or an object."""
    room = _CAPTION_SHARE * canvas.shape[0] * canvas.shape[1]
    needed = sum(len(caption.text) for caption in captions) * 0.85 * full_size**2
    size = full_size
    if needed > room:
        size = max(_SMALLEST_TEXT, round(full_size * max(0.5, math.sqrt(room / needed))))
    objects = np.array([caption.box for caption in captions if caption.box is not None]).reshape(-1, 4)
    object_areas = (objects[:, 2:] - objects[:, :2]).prod(axis=1)
    taken = np.zeros((0, 4), int)
    for caption in captions:
        is_optional = len(taken) >= _FEW_CAPTIONS
        if is_optional and room <= 0:
            break
        tile = caption.render(size)[: canvas.shape[0], : canvas.shape[1]]
        places = _places(canvas, caption, tile, len(taken))
        places = places[~_overlaps(places, taken).any(axis=1)]
        clear = places[(_overlaps(places, objects) <= 0.3 * object_areas).all(axis=1)]
        allowed = clear if len(clear) or is_optional else places
        if len(allowed):
            left, top, right, bottom = allowed[0]
            canvas[top:bottom, left:right] = tile
            taken = np.vstack([taken, allowed[:1]])
            room -= tile.shape[0] * tile.shape[1]


def _places(canvas: Array, caption: _Caption, tile: Array, rank: int) -> Array:
    """Where a caption may stand, best first: outside its box, then inside it."""
    height, width = tile.shape[:2]
    if caption.box is None:
        left = height // 4
        tops = [left + rank * (height + 2)]
    else:
        left, top, _, bottom = caption.box.tolist()
        from_top, from_bottom = [top - height, top], [bottom, bottom - height]
        tops = [*from_bottom, *from_top] if caption.below else [*from_top, top + height, *from_bottom]
    left = min(left, canvas.shape[1] - width)
    fitting = [(left, top, left + width, top + height) for top in tops if 0 <= top <= canvas.shape[0] - height]
    return np.array(fitting, int).reshape(-1, 4)


def _overlaps(first: Array, second: Array) -> Array:
    """The area that each of the first boxes shares with each of the second."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.asarray(np.maximum(sides, 0).prod(axis=2))

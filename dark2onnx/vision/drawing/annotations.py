"""Drawing boxes and captions on pictures."""

import colorsys
import math
import os
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import ParamSpec

import numpy as np
import simplejpeg
from PIL import Image

from dark2onnx.base.errors import OptionError
from dark2onnx.base.files import writing
from dark2onnx.base.types import Array, PathLike
from dark2onnx.vision.drawing.captions import BLACK, MOST_CAPTIONS, WHITE, Area, Caption, Colour, add_captions, side_of
from dark2onnx.vision.drawing.fonts import BUILT_IN, FONT_LOCK, find_font

Arguments = ParamSpec("Arguments")

RIGHT = (60, 200, 90)
WRONG = (235, 50, 50)
MISSED = (255, 215, 0)
_GOLDEN_RATIO = 0.618034
_LONGEST_NAME = 40
_JPEG_QUALITY = 92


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
    captions: bool = True,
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
        captions: Whether to write any. Lines and captions grow with their objects.
    """
    canvas = _rgb_copy(pixels)
    scale = max(1.0, sum(canvas.shape[:2]) / 1100)
    thickest = round(2 * scale)
    classes = [int(class_id) for class_id in class_ids.tolist()]
    colours = list(map(_colour, classes)) if wrong is None else [WRONG if bad else RIGHT for bad in wrong]
    areas: list[Area | None] = [None] * len(scores)
    for index, box in reversed(list(enumerate([] if boxes is None else boxes.tolist()))):  # the best on top
        areas[index] = _outline(canvas, _inside(canvas, box), colours[index], thickest)
    mistakes: list[Caption] = []
    others: list[Caption] = []
    for index, class_id in enumerate(classes[: MOST_CAPTIONS if captions else 0]):
        name, file = readable_name(names[class_id], class_id, font)
        text = f"{name}  {scores[index]:.0%}"
        if wrong is not None and wrong[index]:
            mistakes.append(Caption(f"{text} wrong", file, WRONG, areas[index]))
        else:
            others.append(Caption(text, file, colours[index], areas[index]))
    for index, row in enumerate([] if truths is None else truths.tolist()):
        name, file = readable_name(names[int(row[4])], int(row[4]), font)
        if missed is not None and missed[index]:
            area = _outline(canvas, _inside(canvas, row), MISSED, thickest, dashed=True)
            mistakes.append(Caption(f"{name} missed", file, MISSED, area, below=True))
        else:
            area = _outline(canvas, _inside(canvas, row), WHITE, thickest // 2, dashed=True)
            if missed is None:
                others.append(Caption(name, file, WHITE, area, below=True))
        areas.append(area)
    if captions:
        add_captions(canvas, mistakes + others, list(filter(None, areas)), round(13 * scale))
    return canvas


def _giving_image(function: Callable[Arguments, Array]) -> Callable[Arguments, Image.Image]:
    return lambda *arguments, **keywords: Image.fromarray(function(*arguments, **keywords))


annotate = _giving_image(draw)  # as a Pillow image


def readable_name(name: str, class_id: int, font: PathLike | None = None) -> tuple[str, str]:
    """What a caption calls a class, and in which font file. Where no font has the letters, it is the number."""
    words = " ".join(unicodedata.normalize("NFC", name).split())
    shown = words if len(words) <= _LONGEST_NAME else f"{words[: _LONGEST_NAME - 3]}..."
    with FONT_LOCK:
        file = find_font(f"{shown}0%", None if font is None else os.fspath(font))
    return (shown, file) if shown and file is not None else (f"class {class_id}", BUILT_IN)


def picture_format(path: Path) -> str | None:
    """Pillow's name for the format that a suffix asks for, if it can be written."""
    name = Image.registered_extensions().get(path.suffix.lower())
    return name if name in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF") else None


def save_picture(picture: Image.Image | Array, path: Path) -> None:
    """Write an RGB picture whole or not at all, in the format that the suffix names."""
    name = picture_format(path)
    if name is None:
        raise OptionError(f"{path}: the name must end in a picture's suffix, such as .jpg or .png")
    with writing(path) as file:
        try:
            if name == "JPEG":  # Pillow would hold Python's global lock all the while
                file.write(simplejpeg.encode_jpeg(np.asarray(picture), _JPEG_QUALITY, colorsubsampling="444"))
            else:
                (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, name)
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


def _inside(canvas: Array, box: Sequence[float]) -> Area:
    """A box in whole pixels, within the picture and at least one pixel in size."""
    height, width = canvas.shape[:2]
    left = round(min(max(0, box[0]), width - 1))
    top = round(min(max(0, box[1]), height - 1))
    return left, top, round(min(max(left + 1, box[2]), width)), round(min(max(top + 1, box[3]), height))


def _outline(canvas: Array, box: Area, colour: Colour, thickest: int, dashed: bool = False) -> Area:
    """Returns the area with its line. That grows with the object, and outwards where it would hide a small one."""
    left, top, right, bottom = box
    stroke = min(thickest, max(2 if thickest > 2 else 1, round(math.sqrt(side_of(box)) / 4)))
    out = stroke - min(stroke, max(1, min(right - left, bottom - top) // 24))
    left, top, right, bottom = outer = _inside(canvas, (left - out, top - out, right + out, bottom + out))
    area = canvas[top:bottom, left:right]
    for rows in (area, area.swapaxes(0, 1)):
        for edge in (rows[:stroke], rows[-stroke:]):
            edge[:] = colour
            if dashed:
                edge[:, np.arange(edge.shape[1]) // (3 * max(2, stroke)) % 2 == 1] = BLACK
    return outer

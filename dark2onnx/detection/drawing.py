"""Annotated pictures."""

import colorsys

from PIL import Image, ImageDraw, ImageFont

from dark2onnx.base.types import Array
from dark2onnx.detection.results import Result

Colour = tuple[int, int, int]
Rectangle = tuple[float, float, float, float]
_GOLDEN_RATIO = 0.618034


def _colour(class_id: int) -> Colour:
    """Neighbouring classes get hues that lie far apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.56 + class_id * _GOLDEN_RATIO) % 1, 0.78, 0.96)
    return round(red * 255), round(green * 255), round(blue * 255)


def _ink_on(colour: Colour) -> Colour:
    return (20, 20, 20) if 0.3 * colour[0] + 0.59 * colour[1] + 0.11 * colour[2] > 145 else (255, 255, 255)


def annotate(pixels: Array, result: Result) -> Image.Image:
    """RGB pixels with boxes and captions. A classifier's classes are listed down the left edge."""
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    scale = max(1.0, (image.width + image.height) / 1100)
    stroke, margin, font_size = round(2 * scale), round(4 * scale), round(13 * scale)
    font, caption_height = ImageFont.load_default(font_size), font_size + 2 * margin - 2
    captions: list[tuple[Rectangle, str, Colour]] = []
    for rank, detection in enumerate(result):
        colour, left, top = _colour(detection.class_id), float(margin), margin + rank * (caption_height + 2.0)
        if detection.box:
            left, top, right, bottom = (
                min(max(value, 0), side - 1) for value, side in zip(detection.box, image.size * 2, strict=True)
            )
            box = (left, top, max(left, right), max(top, bottom))
            draw.rounded_rectangle(box, stroke, outline=colour, width=stroke)
            top = top - caption_height + stroke if top >= caption_height else top
        text = f"{detection.name[:48]} {detection.score:.0%}"
        width = draw.textlength(text, font) + 2 * margin
        left = max(0, min(left, image.width - width))
        # Step down into the box while a better detection's caption is in the way.
        places = [
            (left, top + step * caption_height, left + width, top + (step + 1) * caption_height) for step in range(4)
        ]
        free = (place for place in places if not any(_overlap(place, taken) for taken, _, _ in captions))
        captions.append((next(free, places[0]), text, colour))
    for place, text, colour in reversed(captions):
        draw.rounded_rectangle(place, stroke, fill=colour)
        draw.text((place[0] + margin, place[1] + caption_height / 2), text, _ink_on(colour), font, anchor="lm")
    return image


def _overlap(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

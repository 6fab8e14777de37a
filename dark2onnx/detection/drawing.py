"""Annotated pictures."""

import colorsys

from PIL import Image, ImageDraw, ImageFont

from dark2onnx.detection.results import Result
from dark2onnx.ir.ops import Array

Colour = tuple[int, int, int]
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
    captions = []
    # The best come last, so that they lie on top.
    for rank, detection in reversed(list(enumerate(result))):
        colour, left, top = _colour(detection.class_id), float(margin), margin + rank * (caption_height + 2.0)
        if detection.box:
            left, top, right, bottom = (
                min(max(value, 0), side - 1) for value, side in zip(detection.box, image.size * 2, strict=True)
            )
            draw.rounded_rectangle(
                (left, top, max(left, right), max(top, bottom)), stroke, outline=colour, width=stroke
            )
            top = top - caption_height + stroke if top >= caption_height else top
        captions.append((f"{detection.name[:48]} {detection.score:.0%}", colour, left, top))
    for text, colour, left, top in captions:
        width = draw.textlength(text, font) + 2 * margin
        left = max(0, min(left, image.width - width))
        draw.rounded_rectangle((left, top, left + width, top + caption_height), stroke, fill=colour)
        draw.text((left + margin, top + caption_height / 2), text, _ink_on(colour), font, anchor="lm")
    return image

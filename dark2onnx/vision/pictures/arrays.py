"""What counts as a picture, and turning any of those into an upright array of [H, W, channels] bytes."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, TypeGuard

import numpy as np
from PIL import Image, ImageDraw

from dark2onnx.base.errors import PictureError
from dark2onnx.base.types import Array, PathLike, Size
from dark2onnx.vision import opencv
from dark2onnx.vision.pictures.finding import find_pictures
from dark2onnx.vision.pictures.pages import Pages

Picture = PathLike | Array | Image.Image | bytes | IO[bytes]
Pictures = Picture | Iterable[Picture]

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def check_array(array: Array, channels: int, batch: bool = False) -> Array:
    """A picture or `batch` of them with a last axis of channels, if it is one. `channels` is what the network takes."""
    pixels = np.asarray(array)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    sides = pixels.shape[1:] if batch else pixels.shape
    if pixels.dtype == np.uint8 and len(sides) == 3 and all(sides) and sides[2] in (*_MODES, channels):
        return pixels
    wanted = (
        "a batch array must be uint8 [N, H, W, 3]" if batch else "a picture array must be uint8 [H, W, 3] or [H, W]"
    )
    raise PictureError(f"{wanted}, from 0 to 255 with the channels last, not {pixels.dtype} {list(np.shape(array))}")


def with_channels(pixels: Array, channels: int) -> Array:
    """Grey, RGB or RGBA pixels as another of those. Grey is only viewed as RGB."""
    given = pixels.shape[2]
    if given == channels:
        return pixels
    if channels not in _MODES or given not in _MODES:
        raise PictureError(f"{channels} channels are needed, and this picture has {given}")
    if channels == 3:
        return opencv.without_alpha(pixels) if given == 4 else np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    image = Image.fromarray(pixels[..., 0] if given == 1 else pixels)
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def open_pages(picture: object) -> Pages:
    """From a path, encoded bytes, a binary file object or a Pillow image."""
    if isinstance(picture, str | os.PathLike):
        return Pages(picture if isinstance(picture, Path) else Path(picture), os.fspath(picture))
    if isinstance(picture, Image.Image):
        return Pages(picture, "the Pillow image")
    return Pages(encoded_bytes(picture), "the encoded picture")


def encoded_bytes(picture: object) -> bytes:
    """The bytes themselves, or the rest of a file object."""
    try:
        data = picture.read() if hasattr(picture, "read") else picture
    except (OSError, ValueError) as error:
        raise PictureError(f"the file object cannot be read as bytes: {error}") from error
    if not isinstance(data, bytes | bytearray | memoryview):
        raise PictureError(
            "a picture must be a path, a uint8 NumPy array, a Pillow image, encoded bytes or a binary file object, "
            f"not {type(picture).__name__}"
        )
    return bytes(data)


def read_picture(picture: Picture, channels: int) -> Array:
    """One picture, upright as its EXIF data says. `reading.read_all` also takes files with several pages."""
    if isinstance(picture, np.ndarray):
        return np.ascontiguousarray(with_channels(check_array(picture, channels), channels))
    pages = open_pages(picture)
    return np.ascontiguousarray(with_channels(pages.decode(pages.only_number(), alpha=channels == 4), channels))


def expand(pictures: Pictures) -> Iterator[Picture]:
    """The single pictures in a picture, a folder, a list file, a batch array or any iterable of those."""
    if isinstance(pictures, str | os.PathLike):
        yield from find_pictures([pictures])
    elif is_collection(pictures):
        for item in pictures:
            yield from expand(item)
    else:
        yield pictures  # type: ignore[misc]


def is_collection(item: object) -> TypeGuard[Iterable[Any]]:
    """Whether it is an iterable of pictures, and not a picture or tensor that happens to be iterable."""
    if isinstance(item, np.ndarray):
        return item.ndim == 4
    is_one = isinstance(item, str | bytes | bytearray | memoryview | dict) or hasattr(item, "read")
    return isinstance(item, Iterable) and not is_one and not hasattr(item, "__dlpack__")


def synthetic_picture(seed: int, size: Size, channels: int) -> Array:
    """Soft colours, shapes with sharp edges and some grain: what a network meets in use, which noise is not."""
    rng = np.random.default_rng(seed)
    layers = []
    for _ in range(-(-channels // 3)):
        image = Image.fromarray(rng.integers(30, 226, (3, 3, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        draw = ImageDraw.Draw(image)
        for _ in range(9):
            (x, y), radius = rng.uniform(0.1, 0.9, 2) * size, max(1.0, rng.uniform(0.05, 0.2) * min(size))
            sides, colour = int(rng.choice([3, 4, 32])), tuple(rng.integers(0, 256, 3).tolist())
            draw.regular_polygon((float(x), float(y), radius), sides, rng.uniform(0, 360), fill=colour)
        layers.append(np.asarray(image))
    pixels = np.concatenate(layers, axis=2)[..., :channels]
    return np.asarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255), np.uint8)

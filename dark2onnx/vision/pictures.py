"""Finding and reading pictures, as arrays of [H, W, channels] bytes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TypeGuard

import numpy as np
from PIL import Image, ImageDraw, ImageOps, UnidentifiedImageError

from dark2onnx.base.errors import FileError, PictureError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array, PathLike, Size

Picture = PathLike | Array | Image.Image
Pictures = Picture | Iterable[Picture]

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def find_pictures(paths: Iterable[PathLike]) -> Iterator[Path]:
    """Files as they are, and the pictures in and below folders, by name. Hidden files are left out."""
    for path in map(Path, paths):
        if not path.is_dir():
            yield path
            continue
        found = sorted(_pictures_below(path))
        if not found:
            raise PictureError(f"{path}: there are no pictures in this folder")
        yield from found


def _pictures_below(top: Path) -> Iterator[Path]:
    """Follows links to folders, but enters none twice."""

    def refuse(error: OSError) -> None:
        raise PictureError(f"{error.filename}: cannot be read: {error.strerror}") from error

    entered = set()
    for folder, subfolders, files in os.walk(top, onerror=refuse, followlinks=True):
        is_new = Path(folder).resolve() not in entered
        entered.add(Path(folder).resolve())
        subfolders[:] = sorted(name for name in subfolders if is_new and name[0] != ".")
        yield from (
            Path(folder, name) for name in files if is_new and name[0] != "." and Path(name).suffix.lower() in _SUFFIXES
        )


def is_one_picture(pictures: Pictures) -> bool:
    if isinstance(pictures, str | os.PathLike):
        return not Path(pictures).is_dir()
    return _is_in_memory(pictures)


def _is_in_memory(item: object) -> TypeGuard[Array | Image.Image]:
    """Whether it is one decoded picture. An array of four dimensions is a batch."""
    return isinstance(item, Image.Image) or (isinstance(item, np.ndarray) and item.ndim != 4)


def expand(pictures: Pictures) -> Iterator[Picture]:
    """The single pictures in a picture, a folder, a batch array or any iterable of those."""
    if isinstance(pictures, str | os.PathLike):
        yield from find_pictures([pictures])
    elif _is_in_memory(pictures):
        yield pictures
    elif isinstance(pictures, Iterable):
        for item in pictures:
            yield from expand(item)
    else:
        raise PictureError(f"a picture must be a path, a uint8 array or a Pillow image, not {type(pictures).__name__}")


def read_picture(picture: Picture, channels: int) -> Array:
    """Upright, as its EXIF data says. An array is RGB or grey bytes. Alpha is dropped, as Darknet drops it."""
    if isinstance(picture, np.ndarray):
        return _from_array(picture, channels)
    try:
        with nullcontext(picture) if isinstance(picture, Image.Image) else reading(Path(picture)) as source:
            try:
                image = source if isinstance(source, Image.Image) else Image.open(source, formats=_FORMATS)
                return _from_image(image, channels)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                cause = "not a picture in a known format" if isinstance(error, UnidentifiedImageError) else error
                raise PictureError(f"{picture}: {cause}") from error
    except FileError as error:
        raise PictureError(str(error)) from error


def _from_array(array: Array, channels: int) -> Array:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in (*_MODES, channels):
        raise PictureError(f"a picture array must be uint8 [H, W] or [H, W, 3], not {array.dtype} {list(array.shape)}")
    if pixels.shape[2] == channels:
        return pixels
    return _from_image(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), channels)


def _from_image(image: Image.Image, channels: int) -> Array:
    if channels not in _MODES:
        raise PictureError(f"the network takes {channels} channels, which a picture file cannot give")
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("a picture of floats has no fixed range. Save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P":  # by way of RGBA, as Pillow asks for palettes with transparency
        image = image.convert("RGBA")
    return np.asarray(image.convert(_MODES[channels])).reshape(image.height, image.width, channels)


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

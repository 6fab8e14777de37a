"""Reading pictures, as upright arrays of [H, W, channels] bytes."""

import io
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeGuard

import numpy as np
from PIL import ExifTags, Image, ImageDraw, UnidentifiedImageError

from dark2onnx.base.errors import FileError, PictureError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array, PathLike, Size
from dark2onnx.vision.finding import find_pictures
from dark2onnx.vision.formats import SIGNATURE_BYTES, formats_to_try
from dark2onnx.vision.jpeg import Jpeg, decode_unclosed

Picture = PathLike | Array | Image.Image | bytes | IO[bytes]
Pictures = Picture | Iterable[Picture]

MOST_PIXELS = 1 << 28

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_GREY_MODES = ("1", "L", "LA", "La")
# Their further frames are previews, depth maps or layers of the one picture.
_ONE_PICTURE_FORMATS = ("MPO", "PSD")
_TIFF_PREVIEW_OR_MASK = 0b101  # in the tag NewSubfileType
# For each EXIF orientation: the step along the rows, that along the columns, and whether to swap them afterwards.
_ORIENTATIONS = {
    2: (1, -1, False),
    3: (-1, -1, False),
    4: (-1, 1, False),
    5: (1, 1, True),
    6: (-1, 1, True),
    7: (-1, -1, True),
    8: (1, -1, True),
}
_PILLOW_LOCK = threading.RLock()


class Pages:
    """An encoded picture or a Pillow image, whose header is read. Most have one page; a GIF or TIFF may have more.

    Attributes:
        numbers: Pillow's number for each page.
        pixel_count: That of the first page.
        byte_count: The size of the encoded picture. 0 for a Pillow image.
    """

    def __init__(self, source: Path | bytes | Image.Image, name: str) -> None:
        self._name, self._data = name, b""
        with self._errors():
            if isinstance(source, Image.Image):
                self._image = source
            else:
                self._data = _read_file(source) if isinstance(source, Path) else source
            self._jpeg, self.byte_count = Jpeg.parse(self._data), len(self._data)
            self.numbers = [0] if self._jpeg else _page_numbers(self._image)
            self.pixel_count = _checked_pixel_count((self._jpeg or self._image).size)

    @cached_property
    def _image(self) -> Image.Image:
        return _open(io.BytesIO(self._data))

    def only_number(self) -> int:
        """For where one picture is needed."""
        if len(self.numbers) > 1:
            every = "it in a list" if self._data else "ImageSequence.Iterator(image)"
            raise PictureError(
                f"{self._name}: has {len(self.numbers)} frames, where one picture is needed. "
                f"For all of them, give a Detector {every}"
            )
        return self.numbers[0]

    def decode(self, number: int, alpha: bool = False) -> Array:
        """One page as grey or RGB, or as RGBA if `alpha` is wanted. A turned picture is a view, not a copy."""
        with self._errors():
            # A JPEG with a flaw goes to Pillow, which accepts the harmless ones.
            if self._jpeg is None or (pixels := self._jpeg.decode()) is None:
                return _upright(self._decode_with_pillow(number, alpha), self._image)
            holder = Image.Image()
            holder.info.update(self._jpeg.metadata())
            return _upright(with_channels(pixels, 4) if alpha else pixels, holder)

    def _decode_with_pillow(self, number: int, alpha: bool) -> Array:
        image = self._image
        if number != image.tell():
            with _pillow_settings():
                image.seek(number)
        is_large = _checked_pixel_count(image.size) > (Image.MAX_IMAGE_PIXELS or MOST_PIXELS)
        with _pillow_settings() if is_large else nullcontext():
            try:
                return _to_array(image, alpha)
            except OSError:
                if image.format != "JPEG" or not self._data:
                    raise
                pixels = decode_unclosed(self._data, lambda data: _to_array(_open(io.BytesIO(data)), alpha))
                if pixels is None:
                    raise
                return pixels

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except FileError as error:
            raise PictureError(str(error)) from error
        except UnidentifiedImageError as error:
            raise PictureError(f"{self._name}: not a picture in a format that Pillow reads") from error
        except Image.DecompressionBombError as error:
            limit = f"{MOST_PIXELS / 1e6:.0f} megapixels"
            raise PictureError(f"{self._name}: larger than the limit of {limit}. Cut it into tiles") from error
        except Exception as error:  # on a damaged file, Pillow's readers raise all kinds
            raise PictureError(f"{self._name}: {str(error) or type(error).__name__}") from error


@contextmanager
def _pillow_settings() -> Iterator[None]:
    """Our size limit in place of Pillow's, and no warnings. Both are global, so they are changed only briefly."""
    with _PILLOW_LOCK, warnings.catch_warnings(action="ignore"):
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MOST_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


def _read_file(path: Path) -> bytes:
    with reading(path) as file:
        if os.fstat(file.fileno()).st_size > 64 << 20:  # refuse it by its header, if at all
            try:
                _checked_pixel_count(_open(file).size)
            except UnidentifiedImageError:
                return b""
            file.seek(0)
        return file.read()


def _open(file: IO[bytes]) -> Image.Image:
    formats = formats_to_try(file.read(SIGNATURE_BYTES))
    with _pillow_settings():
        return Image.open(file, formats=formats)


def _checked_pixel_count(size: Size) -> int:
    count = size[0] * size[1]
    if count > MOST_PIXELS:
        raise Image.DecompressionBombError
    if not count:
        raise ValueError("it has no pixels")
    return count


def _page_numbers(image: Any) -> list[int]:
    """An image that its owner has moved to a later page stands for that page."""
    if image.tell() or image.format in _ONE_PICTURE_FORMATS or not hasattr(image, "n_frames"):
        return [image.tell()]
    with _pillow_settings():
        numbers = list(range(image.n_frames))
        if image.format == "TIFF" and len(numbers) > 1:
            numbers = [number for number in numbers if not _is_preview(image, number)] or [0]
            image.seek(0)
    return numbers


def _is_preview(tiff: Any, number: int) -> bool:
    tiff.seek(number)
    return bool(tiff.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _TIFF_PREVIEW_OR_MASK)


def _to_array(image: Image.Image, alpha: bool) -> Array:
    """Alpha is dropped, as Darknet drops it."""
    is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if is_16_bit:  # Pillow would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("F", "I"):
        kind = "floats" if image.mode == "F" else "signed or 32-bit integers"
        raise ValueError(f"a picture of {kind} has no fixed range. Save it with 8 or 16 bits, unsigned")
    elif image.mode == "P":  # by way of RGBA, as Pillow asks for palettes with transparency
        image = image.convert("RGBA")
    mode = "RGBA" if alpha else "L" if image.mode in _GREY_MODES else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _upright(pixels: Array, image: Image.Image) -> Array:
    """As the image's EXIF data says. Data that cannot be read means upright, as it does to a picture viewer."""
    orientation = None
    with _pillow_settings(), suppress(Exception):
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation not in _ORIENTATIONS:
        return pixels
    row_step, column_step, swaps = _ORIENTATIONS[orientation]
    flipped = pixels[::row_step, ::column_step]
    return flipped.swapaxes(0, 1) if swaps else flipped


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
    """Grey, RGB or RGBA pixels as another of those. RGB is a view, since resizing will use few of its pixels."""
    given = pixels.shape[2]
    if given == channels:
        return pixels
    if channels not in _MODES or given not in _MODES:
        raise PictureError(f"{channels} channels are needed, and this picture has {given}")
    if channels == 3:
        return np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
    image = Image.fromarray(pixels[..., 0] if given == 1 else pixels)
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))


def open_pages(picture: object) -> Pages:
    """From a path, encoded bytes, a binary file object or a Pillow image."""
    if isinstance(picture, str | os.PathLike):
        return Pages(Path(picture), os.fspath(picture))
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

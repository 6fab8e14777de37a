"""Decoding a picture file: its pages, its EXIF rotation and the limit on its size."""

import io
import os
import stat
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dark2onnx.base.errors import FileError, PictureError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array, Size
from dark2onnx.vision.pictures.formats import SIGNATURE_BYTES, formats_to_try
from dark2onnx.vision.pictures.jpeg import Jpeg, decode_unclosed, orientation_in

MOST_PIXELS = 1 << 28

_LARGE_FILE_BYTES = 64 << 20
_GREY_MODES = ("1", "L", "LA", "La")
# Their further frames are previews, depth maps or layers of the one picture.
_ONE_PICTURE_FORMATS = ("MPO", "PSD")
_TIFF_PREVIEW_OR_MASK = 0b101  # in the tag NewSubfileType
# For each EXIF orientation: the step along the rows, that along the columns, and whether to swap them afterwards.
_ORIENTATIONS: dict[object, tuple[int, int, bool]] = {
    2: (1, -1, False),
    3: (-1, -1, False),
    4: (-1, 1, False),
    5: (1, 1, True),
    6: (-1, 1, True),
    7: (-1, -1, True),
    8: (1, -1, True),
}
_PILLOW_LIMIT_LOCK = threading.Lock()


class Pages:
    """An encoded picture or a Pillow image, whose header is read. Most have one page; a GIF or TIFF may have more.

    Attributes:
        numbers: Pillow's number for each page.
        pixel_count: That of the first page.
        byte_count: The size of the encoded picture. 0 for a Pillow image.
    """

    def __init__(self, source: Path | bytes | Image.Image, name: str) -> None:
        self._name = name
        self._data = b""
        try:
            if isinstance(source, Image.Image):
                self._image = source
            else:
                self._data = _read_file(source) if isinstance(source, Path) else source
            self.byte_count = len(self._data)
            self._jpeg = Jpeg.parse(self._data)
            self.pixel_count = _checked_pixel_count((self._jpeg or self._image).size)
            self.numbers = [0] if self._jpeg else _page_numbers(self._image)
        except Exception as error:
            raise self._explained(error) from error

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
        try:
            # A JPEG with a flaw goes to Pillow, which accepts the harmless ones.
            if self._jpeg is None or (pixels := self._jpeg.decode()) is None:
                pixels = self._decode_with_pillow(number, alpha)
            elif alpha:
                pixels = _with_alpha(pixels)
        except Exception as error:  # on a damaged file, Pillow's readers raise all kinds
            raise self._explained(error) from error
        return _upright(pixels, self._jpeg.orientation() if self._jpeg else _orientation_of(self._image))

    def _decode_with_pillow(self, number: int, alpha: bool) -> Array:
        image = self._image
        with _allowed_by_pillow(image):
            if number != image.tell():
                image.seek(number)
            _checked_pixel_count(image.size)
            try:
                return _to_array(image, alpha)
            except OSError:
                if image.format != "JPEG" or not self._data:
                    raise
                pixels = decode_unclosed(self._data, lambda data: _to_array(_open(io.BytesIO(data)), alpha))
                if pixels is None:
                    raise
                return pixels

    def _explained(self, error: Exception) -> PictureError:
        if isinstance(error, FileError):
            return PictureError(str(error))
        if isinstance(error, UnidentifiedImageError):
            return PictureError(f"{self._name}: not a picture in a format that Pillow reads")
        if isinstance(error, Image.DecompressionBombError):
            return PictureError(f"{self._name}: larger than the limit of {MOST_PIXELS / 1e6:.0f} megapixels")
        return PictureError(f"{self._name}: {str(error) or type(error).__name__}")


@contextmanager
def _allowed_by_pillow(image: Image.Image) -> Iterator[None]:
    """Pillow's size limit is global, so it is raised only while a picture between that limit and ours is decoded."""
    limit = Image.MAX_IMAGE_PIXELS
    # Our own limit is not relied on, since the thread that has set it is about to take it back.
    if limit is None or (image.width * image.height <= limit and limit != MOST_PIXELS):
        yield
        return
    with _PILLOW_LIMIT_LOCK:
        before = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MOST_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


def _read_file(path: Path) -> bytes:
    """One thread reads all files, and after each system call it must wait for Python's lock. So it makes few."""
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGE_FILE_BYTES:
            with io.FileIO(path) as raw:
                if len(data := raw.read(status.st_size + 1)) == status.st_size:
                    return data
    except OSError:
        pass  # which `reading` explains
    with reading(path) as file:
        if os.fstat(file.fileno()).st_size > _LARGE_FILE_BYTES:  # refuse it by its header, if at all
            try:
                _checked_pixel_count(_open(file).size)
            except UnidentifiedImageError:
                return b""
            file.seek(0)
        return file.read()


def _open(file: IO[bytes]) -> Image.Image:
    """As `Image.open`, without its size limit and its warnings, which only global settings could turn off."""
    start = file.read(SIGNATURE_BYTES)
    for name in formats_to_try(start):
        open_as, accepts = Image.OPEN[name]
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how a reader says that a file is not its own
            verdict = accepts(start) if accepts else True  # text says why this build cannot read it
            if verdict and not isinstance(verdict, str):
                file.seek(0)
                return open_as(file, "")
    raise UnidentifiedImageError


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
    with _allowed_by_pillow(image):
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


def _with_alpha(pixels: Array) -> Array:
    return np.asarray(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGBA"))


def _orientation_of(image: Image.Image) -> object:
    """Data that cannot be read means upright, as it does to a picture viewer."""
    with suppress(Exception):
        if "exif" in image.info:
            return orientation_in(image.info["exif"], image.info.get("xmp", b""))
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _upright(pixels: Array, orientation: object) -> Array:
    if orientation not in _ORIENTATIONS:
        return pixels
    row_step, column_step, swaps = _ORIENTATIONS[orientation]
    flipped = pixels[::row_step, ::column_step]
    return flipped.swapaxes(0, 1) if swaps else flipped

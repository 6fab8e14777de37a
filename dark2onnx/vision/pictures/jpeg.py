"""JPEGs through simplejpeg, which gives Pillow's pixels without its copies."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import simplejpeg

from dark2onnx.base.types import Array, Size

_START = b"\xff\xd8"
_END = b"\xff\xd9"
_APP1 = b"\xff\xe1"
_HUFFMAN_TABLE = b"\xff\xc4"
_START_OF_SCAN = b"\xff\xda"
_PADDING = b"\xff\xff"
_EXIF = b"Exif\0\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_ORIENTATION_TAG = 0x0112
_WHOLE_NUMBER_FORMATS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}  # by the type of a TIFF tag
_DECODED_AS = {"Gray": "GRAY", "YCbCr": "RGB", "RGB": "RGB"}


@dataclass(frozen=True)
class Jpeg:
    data: bytes
    size: Size
    colours: str  # GRAY or RGB

    @classmethod
    def parse(cls, data: bytes) -> "Jpeg | None":
        """None unless it is a grey or RGB JPEG with a flawless header."""
        if not data.startswith(_START):
            return None
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            return cls(data, (width, height), _DECODED_AS[colours])
        except (ValueError, KeyError):
            return None

    def decode(self) -> Array | None:
        """None at any flaw."""
        try:
            pixels: Array = simplejpeg.decode_jpeg(self.data, self.colours)
        except ValueError:
            return None
        return pixels

    def orientation(self) -> int | None:
        """As its EXIF or XMP data says. Pillow's own search takes a sixth of the decoding."""
        data = self.data
        position = len(_START)
        found: dict[bytes, bytes] = {}
        while (marker := data[position : position + 2]).startswith(b"\xff") and marker != _START_OF_SCAN:
            if marker == _PADDING:
                position += 1
                continue
            start = position + 4
            position += 2 + int.from_bytes(data[position + 2 : start])
            for signature in (_EXIF, _XMP) if marker == _APP1 else ():
                if data.startswith(signature, start):
                    found.setdefault(signature, data[start:position])
        return orientation_in(found.get(_EXIF, b""), found.get(_XMP, b"")) if found else None


def orientation_in(exif: bytes, xmp: bytes) -> int | None:
    """It reads this one tag, where Pillow would read them all, and warn the host program of each damaged one."""
    tiff = exif.removeprefix(_EXIF).removeprefix(_EXIF)
    order = {b"II": "<", b"MM": ">"}.get(tiff[:2])
    with suppress(struct.error):
        if order:
            (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
            (count,) = struct.unpack_from(f"{order}H", tiff, directory)
            for entry in range(directory + 2, directory + 2 + 12 * count, 12):
                tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
                if tag == _ORIENTATION_TAG and kind in _WHOLE_NUMBER_FORMATS:
                    return int(struct.unpack_from(order + _WHOLE_NUMBER_FORMATS[kind], tiff, entry + 8)[0])
    written = re.search(rb'tiff:Orientation(?:="|>)([0-9])', xmp)
    return int(written[1]) if written else None


def decode_unclosed(data: bytes, decode: Callable[[bytes], Array]) -> Array | None:
    """The pixels of a JPEG that lacks only its end marker, as some cameras write it. None if it lacks more."""
    if data.rfind(_HUFFMAN_TABLE) > data.rfind(_START_OF_SCAN):  # it is cut between two scans
        return None
    # If no data is missing, nothing that follows it can change a pixel.
    first, second = (decode(data + filler * 64 + _END) for filler in (b"\x00", b"\x5a"))
    return first if np.array_equal(first, second) else None

"""JPEGs through simplejpeg, which gives Pillow's pixels without its copies."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import simplejpeg

from dark2onnx.base.types import Array, Size

_START, _END = b"\xff\xd8", b"\xff\xd9"
_APP1, _HUFFMAN_TABLE, _START_OF_SCAN, _PADDING = b"\xff\xe1", b"\xff\xc4", b"\xff\xda", b"\xff\xff"
_METADATA = {"exif": b"Exif\0\0", "xmp": b"http://ns.adobe.com/xap/1.0/\0"}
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

    def metadata(self) -> dict[str, bytes]:
        """Its EXIF and XMP data, as in a Pillow image's `info`. Pillow's own search takes a sixth of the decoding."""
        data, position, found = self.data, len(_START), dict[str, bytes]()
        while (marker := data[position : position + 2]).startswith(b"\xff") and marker != _START_OF_SCAN:
            if marker == _PADDING:
                position += 1
                continue
            start, position = position + 4, position + 2 + int.from_bytes(data[position + 2 : position + 4])
            for key, signature in _METADATA.items():
                if marker == _APP1 and data.startswith(signature, start):
                    found.setdefault(key, data[start:position])
        return found


def decode_unclosed(data: bytes, decode: Callable[[bytes], Array]) -> Array | None:
    """The pixels of a JPEG that lacks only its end marker, as some cameras write it. None if it lacks more."""
    if data.rfind(_HUFFMAN_TABLE) > data.rfind(_START_OF_SCAN):  # it is cut between two scans
        return None
    # If no data is missing, nothing that follows it can change a pixel.
    first, second = (decode(data + filler * 64 + _END) for filler in (b"\x00", b"\x5a"))
    return first if np.array_equal(first, second) else None

"""JPEGs through simplejpeg, which gives Pillow's pixels without its copies."""

from dataclasses import dataclass

import simplejpeg

from dark2onnx.base.types import Array, Size

_START, _END = b"\xff\xd8", b"\xff\xd9"
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_METADATA = {"exif": b"Exif\0\0", "xmp": b"http://ns.adobe.com/xap/1.0/\0"}
_DECODED_AS = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}


@dataclass(frozen=True)
class Jpeg:
    data: bytes
    size: Size
    colours: str  # GRAY, RGB or CMYK

    @classmethod
    def parse(cls, data: bytes) -> "Jpeg | None":
        """None unless it is a JPEG with a flawless header."""
        if not data.startswith(_START):
            return None
        try:
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        except (ValueError, KeyError):
            return None
        # Some cameras leave the end marker out. A file that lacks more than that still fails.
        return cls(data if data.endswith(_END) else data + _END, (width, height), _DECODED_AS.get(colours, "RGB"))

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
        while data[position : position + 1] == b"\xff" and (marker := data[position + 1]) != _START_OF_SCAN:
            if marker == 0xFF:  # padding
                position += 1
                continue
            start, position = position + 4, position + 2 + int.from_bytes(data[position + 2 : position + 4])
            for key, signature in _METADATA.items():
                if marker == _APP1 and data.startswith(signature, start):
                    found.setdefault(key, data[start:position])
        return found

"""Which files are pictures. Pillow says what it can read, with any plug-ins that the program has registered."""

from pathlib import Path

from PIL import Image

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import reading

# Pillow only recognises these, or hands them to another program.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# Pictures that need a plug-in. A search finds them, so that they are reported and not passed over.
_OTHER_SUFFIXES = {".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".hdr", ".pam", ".dcm", ".svg"}
_CAMERA_RAW_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
# These start with a signature that no other kind of file has by chance.
_KNOWN_BY_CONTENT = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF")
# Pillow takes a while to load all its formats, and most folders hold only these.
_USUAL_SUFFIXES = {".jpg": True, ".jpeg": True, ".png": True, ".txt": False, ".xml": False, ".json": False}
_USUAL_FORMATS = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG"}
SIGNATURE_BYTES = 16


def formats_to_try(start: bytes) -> list[str]:
    """For `Image.open`, given the first bytes of a file."""
    usual = [name for signature, name in _USUAL_FORMATS.items() if start.startswith(signature)]
    return usual or _readable_formats()


def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


def is_picture(path: Path) -> bool:
    """Whether the file has a picture's suffix, or else starts as a picture does."""
    suffix = path.suffix.lower()
    if suffix in _USUAL_SUFFIXES:
        return _USUAL_SUFFIXES[suffix]
    if suffix in _OTHER_SUFFIXES or suffix in _CAMERA_RAW_SUFFIXES:
        return True
    if Image.registered_extensions().get(suffix) in _readable_formats():
        return True
    start = first_bytes(path, SIGNATURE_BYTES)
    checks = [Image.OPEN[name][1] for name in _KNOWN_BY_CONTENT if name in Image.OPEN]
    return any(accepts and accepts(start) for accepts in checks)


def first_bytes(path: Path, count: int) -> bytes:
    """Empty for anything but a regular file that can be read."""
    try:
        with reading(path) as file:
            return file.read(count)
    except FileError:
        return b""

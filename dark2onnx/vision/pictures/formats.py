"""Which files are pictures or videos. Pillow says which pictures it can read, with any plug-ins that are registered."""

from pathlib import Path, PurePath

from PIL import Image

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import reading

# Pillow only recognises these, or hands them to another program.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
# Pictures that need a plug-in. A search finds them, so that they are reported and not passed over.
_OTHER_SUFFIXES = {".heic", ".heif", ".hif", ".jxl", ".jxr", ".exr", ".pam", ".dcm"}
_CAMERA_RAW_SUFFIXES = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
# These start with a signature that no other kind of file has by chance.
_KNOWN_BY_CONTENT = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "AVIF")
# Pillow takes a while to load all its formats, and most folders hold only these.
_USUAL_SUFFIXES = {".jpg": True, ".jpeg": True, ".png": True, ".txt": False, ".xml": False, ".json": False}
_USUAL_FORMATS = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG"}
SIGNATURE_BYTES = 16
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"}
    | {".3gp", ".ogv", ".mxf", ".vob", ".nut", ".y4m", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
    | {".dav", ".divx", ".f4v", ".ivf", ".m2v"}
)


def formats_to_try(start: bytes) -> list[str]:
    """Pillow's names for the formats that a file with these first bytes may have."""
    Image.preinit()
    usual = [name for signature, name in _USUAL_FORMATS.items() if start.startswith(signature)]
    return usual or _readable_formats()


def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


def usual_verdict(name: str) -> bool | None:
    """Whether a file is a picture, if it has one of the suffixes that most files in a dataset have."""
    return _USUAL_SUFFIXES.get(name[name.rfind(".") :].lower())


def is_picture(path: Path) -> bool:
    """Whether the file has a picture's suffix, or else starts as a picture does."""
    if (verdict := usual_verdict(path.name)) is not None:
        return verdict
    if has_picture_suffix(path):
        return True
    start = first_bytes(path, SIGNATURE_BYTES)
    checks = [Image.OPEN[name][1] for name in _KNOWN_BY_CONTENT if name in Image.OPEN]
    return any(accepts and accepts(start) for accepts in checks)


def has_picture_suffix(path: PurePath) -> bool:
    return needs_plug_in(path) or Image.registered_extensions().get(path.suffix.lower()) in _readable_formats()


def needs_plug_in(path: PurePath) -> bool:
    """Whether its suffix is that of a picture format which Pillow alone cannot decode."""
    suffix = path.suffix.lower()
    return suffix in _OTHER_SUFFIXES or suffix in _CAMERA_RAW_SUFFIXES


def first_bytes(path: Path, count: int) -> bytes:
    """Empty for anything but a regular file that can be read."""
    try:
        with reading(path) as file:
            return file.read(count)
    except FileError:
        return b""

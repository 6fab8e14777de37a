"""The weights file: a header, then bare float32 arrays in layer order."""

import hashlib
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, SourceError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Array
from dark2onnx.frontends.darknet.forks import Fork

# What an array is to its layer. The offset is a batch norm's bias, and its statistics are scale, mean and variance.
Role = Literal["weights", "bias", "offset", "statistics", "shortcut", "implicit"]

USUAL_HEADER_BYTES = 20
_IMPOSTORS = {
    b"<!doctype": "an HTML page, as a failed download leaves. Download it again",
    b"<html": "an HTML page, as a failed download leaves. Download it again",
    b"<?xml": "an XML page, as a failed download leaves. Download it again",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
    b"\x1f\x8b\x08": "a gzip archive. Unpack it first",
    b"\x89hdf": "an HDF5 (Keras) file",
    b"\x89png": "a picture",
    b"\xff\xd8\xff": "a picture",
}


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    size: int
    version: tuple[int, int, int]
    seen: int  # the eight bytes after the version, which in today's header count the training pictures
    impostor: str | None  # what the file is instead, where its first bytes show that

    @classmethod
    def open(cls, path: Path) -> "WeightsFile":
        with reading(path) as file:
            start = file.read(256)
            size = path.stat().st_size
        major, minor, revision, seen = struct.unpack_from("<3iQ", start.ljust(USUAL_HEADER_BYTES, b"\0"))
        return cls(path, size, (major, minor, revision), seen, identify_impostor(start))

    @property
    def transposed(self) -> bool:
        """Whether connected layers are stored as [inputs, outputs]."""
        return max(self.version[:2]) > 1000

    def header_bytes(self, fork: Fork, count: int) -> int:
        """For a file that should hold `count` values."""
        major, minor, _ = self.version
        # eriklindernoren/PyTorch-YOLOv3 writes five words under a version that means four. The fifth is zero.
        surplus = self.size - USUAL_HEADER_BYTES - 4 * count
        if self.version == (0, 0, 0) and (surplus == 0 or (surplus > 0 and self.seen < 1 << 32)):
            return USUAL_HEADER_BYTES
        if fork.transposed_files_have_short_header and max(major, minor) >= 1000:
            return 16
        # The oldest files hold floats here, on which Darknet's 32-bit sum wraps around.
        return 20 if 2 <= (major * 10 + minor) % 2**32 < 2**31 else 16

    def read(self, fork: Fork, count: int) -> tuple[Array, str]:
        """The first `count` values, read-only, and the SHA-256 of the file up to their end."""
        start = self.header_bytes(fork, count)
        data = np.empty(start + 4 * count, np.uint8)
        digest = hashlib.sha256()
        with reading(self.path) as file, ThreadPoolExecutor(1) as hasher:  # hashing takes longer than reading
            for offset in range(0, len(data), 1 << 23):
                piece = data[offset : offset + (1 << 23)].data
                if file.readinto(piece) != len(piece):  # type: ignore[attr-defined]
                    raise SourceError(f"{self.path}: the file changed while it was read")
                hasher.submit(digest.update, piece)
        data.flags.writeable = False
        return data[start:].view("<f4"), digest.hexdigest()


def identify_impostor(start: bytes) -> str | None:
    """The file's type by its first bytes, if it is one that holds no weights."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return "empty"
    for signature, meaning in _IMPOSTORS.items():
        if text.startswith(signature):
            return meaning
    if b"[net" in text or (len(start) > 20 and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start)):
        return "text" + (", probably a cfg. The cfg comes first, then the weights" if b"=" in text else "")
    return None


class WeightStream:
    """Hands out consecutive arrays. Without values it only counts, and hands out placeholders that take no memory."""

    def __init__(self, values: Array | None = None, transposed: bool = False) -> None:
        self._values = values
        self.transposed = transposed
        self.position = 0

    @property
    def is_real(self) -> bool:
        return self._values is not None

    def take(self, *shape: int) -> Array:
        start = self.position
        self.position = self.position + prod(shape)
        if 4 * self.position > limits.MODEL_BYTES:
            raise LimitError("the weights are past the 2 GB that an ONNX file can hold")
        if self._values is None:
            return filled(1.0, *shape)
        return self._values[start : self.position].reshape(shape)

    def take_as(self, layer: int, role: Role, *shape: int) -> Array:
        """For the arrays that a state dict can also give."""
        return self.take(*shape)


def filled(value: float, *shape: int) -> Array:
    return np.broadcast_to(np.float32(value), shape)

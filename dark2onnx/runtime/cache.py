"""What is kept between runs: TensorRT's engines, and small records of what was found out about a model on a device."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from platformdirs import user_cache_path

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import writing
from dark2onnx.version import __version__

Kept = TypeVar("Kept")

_unsaved: dict[Path, bytes] = {}  # records that could not be written, as in a read-only container


def cache_folder(*conditions: object) -> Path:
    """A folder for what holds only under these conditions."""
    folder = _path_for(conditions)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"{folder}: cannot be created: {error.strerror}. Set DARK2ONNX_CACHE to another place"
        ) from error
    return folder


class Remembered(Generic[Kept]):
    """A value that holds under these conditions, in this version. Losing one only costs the time to find it again."""

    def __init__(self, kind: type[Kept], *conditions: object) -> None:
        self._kind = kind
        self._path = _path_for((kind.__name__, __version__, *conditions)).with_suffix(".json")

    def read(self) -> Kept | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(_unsaved.get(self._path) or self._path.read_bytes(), type=self._kind)
        return None

    def write(self, value: Kept) -> None:
        try:
            with writing(self._path) as file:
                file.write(msgspec.json.encode(value))
        except FileError:
            _unsaved[self._path] = msgspec.json.encode(value)


def _path_for(conditions: object) -> Path:
    key = hashlib.sha256(repr(conditions).encode()).hexdigest()[:24]
    return Path(os.environ.get("DARK2ONNX_CACHE") or user_cache_path("dark2onnx")) / key

"""Reading and writing files, with errors that name the file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dark2onnx.base import limits
from dark2onnx.base.errors import FileError, LimitError


def is_file(path: Path) -> bool:
    """For looking around: unlike `Path.is_file`, a forbidden folder or an impossible name only means no."""
    return os.path.isfile(path)  # noqa: PTH113


def find_written_path(written: str, holder: Path) -> Path | None:
    """The file that a path in `holder` (a cfg, .data or list file) means, if it is there.

    Such a path is relative to where Darknet ran, which is often the folder above, or it is from another machine.
    """
    path = Path(written.replace("\\", "/"))
    places = [holder.parent / path, holder.resolve().parent.parent / path, path, holder.parent / path.name]
    return next((place for place in places if is_file(place)), None)


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a regular file. Pipes and devices are refused, because reading one may never end."""
    try:
        if not path.is_file():
            raise FileError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}") from error


def read_lines(path: Path, errors: str = "strict") -> list[str]:
    """The lines of a UTF-8 text file, without their ends."""
    with reading(path) as file:
        data = file.read(limits.TEXT_FILE_BYTES + 1)
    if b"\0" in data:
        raise FileError(f"{path}: not UTF-8 text. If it is the right file, save it as UTF-8")
    if len(data) > limits.TEXT_FILE_BYTES:
        raise LimitError(f"{path}: larger than the limit of {limits.TEXT_FILE_BYTES >> 20} MiB for a text file")
    try:
        return [line.decode("utf-8-sig", errors) for line in data.splitlines()]
    except UnicodeDecodeError as error:
        raise FileError(f"{path}: not UTF-8 text. Save it as UTF-8") from error


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end, so that a failure leaves an earlier file whole."""
    target = path.resolve()
    partial = target.parent / f".{secrets.token_hex(6)}.partial"
    try:
        if target.exists() and not target.is_file():
            raise FileError(f"{path}: exists and is not a regular file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror or error}") from error

"""Reading and writing files, with errors that name the file."""

import errno
import io
import itertools
import os
import secrets
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dark2onnx.base import limits
from dark2onnx.base.errors import FileError, LimitError
from dark2onnx.base.types import PathLike


def is_file(path: Path) -> bool:
    """For looking around: unlike `Path.is_file`, a forbidden folder or an impossible name only means no."""
    return os.path.isfile(path)  # noqa: PTH113


def is_folder(path: PathLike) -> bool:
    """Unlike `Path.is_dir`, an impossible name only means no."""
    return os.path.isdir(path)  # noqa: PTH112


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


def read_lines(path: Path, errors: str = "strict", limit: int = limits.TEXT_FILE_BYTES) -> list[str]:
    """The lines of a UTF-8 text file, without their ends."""
    with reading(path) as file:
        data = file.read(limit + 1)
    if b"\0" in data:
        raise FileError(f"{path}: not UTF-8 text. If it is the right file, save it as UTF-8")
    if len(data) > limit:
        raise LimitError(f"{path}: larger than the limit of {limit >> 20} MiB for a text file")
    try:
        return [line.decode("utf-8-sig", errors) for line in data.splitlines()]
    except UnicodeDecodeError as error:
        raise FileError(f"{path}: not UTF-8 text. Save it as UTF-8") from error


def real_path(path: Path) -> Path:
    """With links followed. Unlike `Path.resolve`, it leaves a loop of links for the next use of the file to report."""
    return Path(os.path.realpath(path))


def check_writable(path: Path) -> None:
    """Refuse what `writing` would refuse, so that a command can do so before its work."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise write_error(path, error) from error
    if not stat.S_ISREG(mode):
        raise FileError(f"{path}: exists and is not a regular file")
    # A rename would replace a read-only file, and `os.access` alone allows root everything.
    if not mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) or not os.access(path, os.W_OK):
        raise FileError(f"{path}: is read-only, so it is left alone")
    target = real_path(path)
    if target.suffix.lower() != path.suffix.lower():
        raise FileError(f"{path}: is a link to another kind of file, {target}, so it is left alone")


def write_error(path: Path, error: OSError) -> FileError:
    cause = "its links form a loop" if error.errno == errno.ELOOP else error.strerror or error
    return FileError(f"{path}: cannot be written: {cause}")


class _CheckedFile(io.BufferedWriter):
    """Hides its descriptor. Given one, Pillow writes to it directly, and takes a short write for a whole one."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


def partial_prefix(name: str) -> str:
    """How the hidden file begins that `writing` fills for this name. The name itself could make it too long."""
    return f".{zlib.crc32(os.fsencode(name.casefold())):08x}"


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end, so that a failure leaves an earlier file whole."""
    check_writable(path)
    is_there = os.path.lexists(path)
    target = real_path(path) if is_there else path  # which takes longer than writing a label file does
    partial = target.with_name(f"{partial_prefix(target.name)}{secrets.token_hex(4)}.partial")
    try:
        if not is_folder(folder := target.parent):
            real_path(folder).mkdir(parents=True, exist_ok=True)
        try:
            with _CheckedFile(io.FileIO(partial, "x")) as file:
                yield file
            if is_there and target.exists():
                partial.chmod(target.stat().st_mode)
            _put_in_place(partial, target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise write_error(path, error) from error


def _put_in_place(finished: Path, target: Path) -> None:
    """Windows cannot replace a file that a player or a viewer has open. The work is then kept under a free name."""
    try:
        finished.replace(target)
    except OSError as error:
        if not target.exists():
            raise
        names = (target.with_stem(f"{target.stem}-new{number or ''}") for number in itertools.count())
        kept = finished.rename(next(name for name in names if not os.path.lexists(name)))
        raise FileError(
            f"{target}: cannot be replaced ({error.strerror}). Another program may have it open. "
            f"The new file is saved as {kept}"
        ) from error

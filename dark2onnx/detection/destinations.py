"""Which file each result goes to. None is an input, none is shared, and none is replaced unasked."""

import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import check_writable, is_folder, real_path
from dark2onnx.vision.pictures.finding import PictureFile, find_files, is_list_file, search_folder

_FRAME_NUMBER = re.compile(r"-[0-9]{6,}(?=\.[^.]*$)")


class SharedOutputError(FileError):
    """Two sources would be written to one file. The rest of the run is not affected."""


def numbered(path: Path, number: int | None) -> Path:
    """The file of one page or frame."""
    return path if number is None else path.with_stem(f"{path.stem}-{number:06}")


class Destinations:
    """Decides file by file, so that the pictures need not be listed first.

    Args:
        inputs: The files, folders and list files that the run reads.
        overwrite: Whether a file that was there before the run may be replaced.
    """

    def __init__(self, inputs: Sequence[Path], overwrite: bool) -> None:
        self._inputs, self._overwrite = inputs, overwrite
        self._given = set(map(_identity, inputs))
        self._owners: dict[str, str] = {}  # the source of each file of this run
        folders = [_folder_of(path).parts for path in inputs]
        shared = os.path.commonprefix(folders)  # noqa: RUF071, as these are whole parts
        self._shared_parts = max(1, len(shared))  # on Windows, even the drives may differ

    def relative(self, file: PictureFile) -> Path:
        """A file's place below the folder that holds all the inputs. Among several, a list file counts as a folder."""
        if len(self._inputs) == 1:
            return file.relative
        folder = Path(*_folder_of(file.origin).parts[self._shared_parts :])
        return folder / (file.origin.stem if is_list_file(file.origin) else "") / file.relative

    def is_output(self, path: Path) -> bool:
        """Whether this run writes it. A search of the folder above the output would otherwise come upon it."""
        return bool(self._owners) and _identity(path) in self._owners

    def check_not_searched(self, folder: Path) -> None:
        """Refuse a folder for annotated pictures if the run would read an earlier run's from it."""
        for searched in filter(is_folder, self._inputs):
            if real_path(searched) in real_path(folder).parents and is_folder(folder):
                is_hidden = any(name[0] == "." for name in real_path(folder).relative_to(real_path(searched)).parts)
                if not is_hidden and next(search_folder(folder), None):
                    raise FileError(
                        f"{folder} is inside {searched}, so the pictures in it would be read too. "
                        f"Write to another folder, outside {searched}"
                    )

    def claim(self, target: Path, source: str, *, series: bool = False) -> bool:
        """Reserve a file for a source. False if it has it already, because it was given twice.

        A `series` is a video's numbered files, which are remembered as one so that memory stays flat.
        """
        key = _identity(target)
        series_key = _FRAME_NUMBER.sub("-*", key)
        if owner := self._owners.get(key) or self._owners.get(series_key):
            if owner != source and _identity(Path(owner)) != _identity(Path(source)):
                raise SharedOutputError(f"{owner} and {source} would share {target}. Rename one of them")
            if not series:
                return False
        if target.exists():
            if key in self._given or (target.suffix.lower() != ".txt" and key in self._pictures):
                raise FileError(f"{target} is one of the files to read. Write to another folder")
            if not self._overwrite:
                raise FileError(f"{target} exists. Write to another folder, or pass --overwrite")
        check_writable(target)
        self._owners[series_key if series else key] = source
        return True

    @cached_property
    def _pictures(self) -> set[str]:
        """Listed only once a picture is in the way: it may be one that is still to be read, even through a link."""
        return {_identity(file.path) for file in find_files(self._inputs)}


def _folder_of(path: Path) -> Path:
    absolute = Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would lose the names of links
    return absolute if is_folder(path) else absolute.parent


def _identity(path: Path) -> str:
    name = str(real_path(path))
    return name.casefold() if sys.platform in ("darwin", "win32") else name

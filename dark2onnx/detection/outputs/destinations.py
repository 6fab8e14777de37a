"""Which file each result goes to. None is an input, none is shared, and none is replaced unasked."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import check_writable, is_folder, partial_prefix, real_path
from dark2onnx.vision.pictures.finding import PictureFile, find_files, is_list_file, search_folder

_FRAME_NUMBER = re.compile(r"-[0-9]{6,}(?=\.[^.]*$)")
_IGNORES_CASE = sys.platform in ("darwin", "win32")


class SharedOutputError(FileError):
    """Two sources would be written to one file. The rest of the run is not affected."""


def numbered(name: str, number: int | None, suffix: str) -> str:
    """The name of a picture's output, or of one page's or frame's."""
    stem = os.path.splitext(name)[0]  # noqa: PTH122, as a Path for each picture is many times slower
    return f"{stem}{suffix}" if number is None else f"{stem}-{number:06}{suffix}"


class Destinations:
    """Decides file by file, so that the pictures need not be listed first.

    Args:
        inputs: The files, folders and list files that the run reads.
        overwrite: Whether a file that was there before the run may be replaced.
        resume: Whether the run takes up an earlier one.

    Attributes:
        done_since: In a resumed run, files from this time on are done. In nanoseconds.
    """

    def __init__(self, inputs: Sequence[Path], overwrite: bool, resume: bool) -> None:
        self._inputs = inputs
        self.overwrite = overwrite
        self.done_since: int | None = None
        self._resume = resume
        self._partial_files_in = cache(lambda folder: list(Path(folder).glob(".*.partial")))
        self._real_folder = cache(os.path.realpath)
        self._given = set(map(self._identity, inputs))
        self._owners: dict[str, str] = {}  # the source of each file of this run
        self._left_out: tuple[str, ...] = ()
        folders = [_folder_of(path).parts for path in inputs]
        shared = os.path.commonprefix(folders)  # noqa: RUF071, as these are whole parts
        self._shared_parts = max(1, len(shared))  # on Windows, even the drives may differ
        self._place_of = cache(self._place)

    def relative(self, file: PictureFile) -> str:
        """A file's place below the folder that holds all the inputs. Among several, a list file counts as a folder."""
        name = file.relative.as_posix()
        return name if len(self._inputs) == 1 else self._place_of(file.origin) + name

    def _place(self, origin: Path) -> str:
        parts = [*_folder_of(origin).parts[self._shared_parts :], *([origin.stem] if is_list_file(origin) else [])]
        return "".join(f"{part}/" for part in parts)

    def is_output(self, path: Path) -> bool:
        """Whether this run writes it. A search of the folder above the output would otherwise come upon it."""
        if not self._owners and not self._left_out:
            return False
        key = self._identity(path)
        return key in self._owners or key.startswith(self._left_out)

    def keep_out_of_search(self, folder: Path) -> None:
        """An input folder may hold the one for annotated pictures, which must then hold none but this run's."""
        for searched in filter(is_folder, self._inputs):
            if real_path(searched) not in real_path(folder).parents or not is_folder(folder):
                continue
            is_hidden = any(name[0] == "." for name in real_path(folder).relative_to(real_path(searched)).parts)
            videos: list[Path] = []
            if self._resume:
                self._left_out = (self._identity(folder) + os.sep,)
            elif not is_hidden and (next(search_folder(folder, videos.append), None) or videos):
                raise FileError(
                    f"{folder} is inside {searched}, so the pictures in it would be read too. "
                    f"Write to another folder, outside {searched}"
                )

    def reserve(self, target: Path | str, source: str, *, series: bool = False) -> bool:
        """Give a name to a source. False if it has it already, because it was given twice.

        A `series` is a video's numbered files, which are remembered as one so that memory stays flat.
        """
        key = self._identity(target)
        series_key = _FRAME_NUMBER.sub("-*", key)
        if owner := self._owners.get(key) or self._owners.get(series_key):
            if owner != source and self._identity(owner) != self._identity(source):
                raise SharedOutputError(f"{owner} and {source} would share {target}. Rename one of them")
            if not series:
                return False
        self._owners[series_key if series else key] = source
        if self._resume:
            self._remove_partial_files(key)
        return True

    def claim(self, target: Path, source: str, *, series: bool = False) -> bool:
        """Reserve a file. True if it is to be written, and False if that is done already."""
        if not self.reserve(target, source, series=series):
            return False
        if os.path.exists(target):  # noqa: PTH110
            self.check_not_read(target)
            if self.is_done(target):
                return False
            if not self.overwrite:
                raise FileError(f"{target} exists. Write to another folder, or pass --overwrite or --resume")
            check_writable(target)
        return True

    def check_not_read(self, target: Path) -> None:
        key = self._identity(target)
        if key in self._given or (target.suffix.lower() not in (".txt", ".json") and key in self._found):
            raise FileError(f"{target} is one of the files to read. Write to another folder")

    def is_done(self, target: Path) -> bool:
        """Whether the run that is resumed wrote it. A file has its name only once it is whole."""
        with suppress(OSError):
            return self.done_since is not None and target.is_file() and target.stat().st_mtime_ns >= self.done_since
        return False

    def _remove_partial_files(self, key: str) -> None:
        """Those that a killed run left of this file."""
        folder, name = os.path.split(key)
        for path in self._partial_files_in(folder):
            if path.name.startswith(partial_prefix(name)):
                with suppress(OSError):
                    path.unlink()

    @cached_property
    def _found(self) -> set[str]:
        """Listed only once a file is in the way: it may be one that is still to be read, even through a link."""
        keys = map(self._identity, self._input_files())
        return {key for key in keys if not key.startswith(self._left_out)}

    def _input_files(self) -> Iterator[Path]:
        videos: list[Path] = []
        for path in self._inputs:
            files = search_folder(path, videos.append) if is_folder(path) else find_files([path])
            yield from (file.path for file in files)
        yield from videos

    def _identity(self, path: Path | str) -> str:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):  # noqa: PTH114
            real = os.path.realpath(path)
        else:
            real = os.path.join(self._real_folder(folder), name)  # noqa: PTH118
        return real.casefold() if _IGNORES_CASE else real


def _folder_of(path: Path) -> Path:
    absolute = Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would lose the names of links
    return absolute if is_folder(path) else absolute.parent

"""Finding the pictures that a path names: a file, a folder or a list file."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

from dark2onnx.base.addresses import hide_secrets
from dark2onnx.base.errors import Dark2OnnxError, PictureError
from dark2onnx.base.files import is_file, is_folder, read_lines, real_path
from dark2onnx.base.types import PathLike
from dark2onnx.base.values import as_path
from dark2onnx.base.written_paths import folder_and_name, local_folders
from dark2onnx.vision.pictures.formats import (
    VIDEO_SUFFIXES,
    first_bytes,
    has_picture_suffix,
    is_picture,
    needs_plug_in,
    usual_verdict,
)

LIST_FILE_BYTES = 512 << 20
_LIST_SUFFIXES = (".txt", ".list", ".lst", ".part")
_LONGEST_PATH = 4096
_NUMBERS = re.compile("([0-9]+)")


@dataclass(frozen=True)
class PictureFile:
    """A picture's path, and how it was found."""

    path: Path
    origin: Path  # the file, folder or list file that was asked for
    relative: Path  # below that folder, or below the folder that holds all of a list's pictures
    error: str | None = None  # for a list file, or a line of one, that names no picture
    # The same for the files of one folder, each time that it is searched. None for files that were named or listed.
    search: object = field(default=None, compare=False, repr=False)

    @classmethod
    def named(cls, path: Path) -> "PictureFile":
        """A file that was asked for by itself."""
        return cls(path, path, Path(path.name))

    def __fspath__(self) -> str:
        return str(self.path)


def find_files(paths: Iterable[PathLike], on_video: Callable[[Path], None] | None = None) -> Iterator[PictureFile]:
    """Files as they are, the lines of list files, and the pictures in and below folders, which are searched lazily.

    `on_video` is told of each video that such a search leaves out.
    """
    for given in paths:
        if isinstance(given, PictureFile):
            yield given
            continue
        path = picture_path(given)
        if is_folder(path):
            yield from _all_in_folder(path, on_video)
        elif path.suffix.lower() == ".data" and is_file(path):
            error = f"{path} lists no pictures itself. Give the list file that its valid= or train= line names"
            yield replace(PictureFile.named(path), error=error)
        elif is_list_file(path):
            try:
                files = read_list(path)
            except Dark2OnnxError as error:  # such as a label file that a shell's * took in
                files = [replace(PictureFile.named(path), error=str(error))]
            yield from files
        else:
            yield PictureFile.named(path)


def find_pictures(paths: Iterable[PathLike]) -> Iterator[Path]:
    """As `find_files`, but a file with an error raises it."""
    for file in find_files(paths):
        if file.error:
            raise PictureError(file.error)
        yield file.path


def picture_path(given: object) -> Path:
    if given == "":  # which a Path would take for this whole folder
        raise PictureError("a picture's path is empty")
    return as_path("a picture", given)


def is_list_file(path: Path) -> bool:
    """Whether the file has a list's suffix, or else starts with the path of a picture."""
    if is_picture(path) or not is_file(path):
        return False
    if path.suffix.lower() in _LIST_SUFFIXES:
        return True
    first_line = first_bytes(path, _LONGEST_PATH).decode(errors="replace").strip().partition("\n")[0]
    return has_picture_suffix(PurePosixPath(folder_and_name(first_line)[1]))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sorting key under which frame-9 comes before frame-10."""
    pieces: list[str | int] = list(_NUMBERS.split(name.casefold()))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def _all_in_folder(top: Path, on_video: Callable[[Path], None] | None) -> Iterator[PictureFile]:
    files = search_folder(top, on_video)
    if not (first := next(files, None)):
        raise PictureError(f"{top}: there are no pictures in this folder")
    yield first
    yield from files


def walk_folders(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """`top` and the folders below it, each with the names of its files, in natural order.

    Hidden files and folders are left out. Links are followed, but no folder is entered twice.
    """

    def refuse(error: OSError) -> None:
        raise PictureError(f"{error.filename}: cannot be read: {error.strerror}") from error

    def visible(names: list[str]) -> list[str]:
        return sorted((name for name in names if not name.startswith(".")), key=natural_order)

    entered = set[Path]()
    for name, subfolders, files in os.walk(top, onerror=refuse, followlinks=True):
        folder = Path(name)
        if real_path(folder) in entered:
            subfolders.clear()
            continue
        entered.add(real_path(folder))
        subfolders[:] = visible(subfolders)
        yield folder, visible(files)


def search_folder(top: Path, on_video: Callable[[Path], None] | None = None) -> Iterator[PictureFile]:
    """The pictures of a folder, and then those of its subfolders."""
    for folder, names in walk_folders(top):
        below = folder.relative_to(top)
        search = object()
        for name in _pictures_among(folder, names, on_video):
            yield PictureFile(folder / name, top, below / name, search=search)


def _pictures_among(folder: Path, names: Sequence[str], on_video: Callable[[Path], None] | None) -> list[str]:
    """A camera's raw or HEIC file is left out where a copy such as a JPEG has the same name."""
    pictures = []
    unreadable = []
    for name in names:
        verdict = usual_verdict(name)
        if verdict is None:
            path = folder / name
            verdict = is_picture(path)
            if needs_plug_in(path):
                unreadable.append(path)
            elif on_video and not verdict and path.suffix.lower() in VIDEO_SUFFIXES:
                on_video(path)
        if verdict:
            pictures.append(name)
    if not unreadable:
        return pictures
    copies = {Path(name).stem for name in set(pictures) - {path.name for path in unreadable}}
    left_out = {path.name for path in unreadable if path.stem in copies}
    return [name for name in pictures if name not in left_out]


def read_list(path: Path) -> list[PictureFile]:
    """The pictures of a list file such as Darknet's valid.txt, one a line, in its order."""
    lines = enumerate(read_lines(path, limit=LIST_FILE_BYTES), 1)
    entries = [(number, *folder_and_name(line)) for number, line in lines if line.strip()]
    if not entries:
        raise PictureError(f"{path} lists no pictures")
    names = defaultdict(list)
    for _, written, name in entries:
        names[written].append(name)
    folders = local_folders(names, path)
    below = _below_common_folder(list(folders.values()))
    files = []
    for number, written, name in entries:
        folder = folders.get(written)
        if folder and is_file(picture := folder / name):
            files.append(PictureFile(picture, path, below[folder] / name))
        else:
            shown = hide_secrets(written + name)
            error = f"{path}, line {number}: no such picture: {shown[:200]}"
            if not folders:  # so it is no list of pictures, or they are all elsewhere
                raise PictureError(error)
            files.append(PictureFile(Path(shown), path, Path(Path(shown).name), error))
    return files


def _below_common_folder(folders: Sequence[Path]) -> dict[Path, Path]:
    parts = {folder: Path(os.path.normpath(folder.absolute())).parts for folder in folders}
    levels = zip(*parts.values(), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {folder: Path(*own[max(1, shared) :]) for folder, own in parts.items()}  # never with a drive's letter

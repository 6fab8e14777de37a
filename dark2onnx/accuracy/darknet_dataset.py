"""Pictures with Darknet label files: a folder, a list file, or the `valid` list of a .data file.

Each picture gets one truth, and no label file is passed over.
"""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from dark2onnx.accuracy.class_names import check_same_order
from dark2onnx.accuracy.dataset import NO_BOXES, Dataset, Sample
from dark2onnx.base.errors import PictureError
from dark2onnx.base.files import read_lines, real_path
from dark2onnx.base.types import Array
from dark2onnx.base.written_paths import find_written_path
from dark2onnx.detection.labels import LABEL_SUFFIX, LabelFinder, holds_labels, read_labels
from dark2onnx.frontends.data_file import DataFile
from dark2onnx.vision.boxes import to_corners
from dark2onnx.vision.pictures.finding import find_pictures, read_list
from dark2onnx.vision.pictures.formats import is_picture

_TOOL_NAMES = "classes.txt"  # labelImg and others write it among the labels
_LISTS_AND_NOTES = ("train", "val", "valid", "test", "trainval", "readme", "notes")
_ANNOTATION_SUFFIXES = (LABEL_SUFFIX, ".xml", ".json")
_SAME_BOX = 1e-5  # tools write five or six decimals


def read_folder(folder: Path, names: tuple[str, ...]) -> Dataset:
    """The pictures in and below a folder."""
    finder = LabelFinder()
    pictures = list(find_pictures([folder]))
    files = _label_files(pictures, finder)
    _check_all_labels_used(folder, files, finder)
    _check_tool_names(files, names)
    return _dataset(folder, files, names, {}, [])


def read_listed(path: Path, names: tuple[str, ...], data: DataFile | None = None) -> Dataset:
    """The pictures of a list file. `data` is the .data file that named it."""
    if is_picture(path):
        raise PictureError(f"{path} is one picture. Give a folder of labelled pictures, or a file that lists them")
    pictures = []
    for listed in read_list(path):
        if listed.error:
            raise PictureError(listed.error)
        pictures.append(listed.path)
    files = _label_files(pictures, LabelFinder())
    repeats = len(pictures) - len(files)
    notes = [f"{path} repeats a picture on {repeats:,} of its lines. Each picture counts once"] if repeats else []
    if not (data and data.names):
        _check_tool_names(files, names)
    difficult = _read_difficult(data.difficult, pictures, len(names)) if data and data.difficult else {}
    return _dataset(path, files, names, difficult, notes)


def _label_files(pictures: Sequence[Path], finder: LabelFinder) -> dict[Path, list[Path]]:
    """The label files of each picture. A picture that comes twice, by whatever path, is kept once."""
    real_folder = cache(real_path)
    distinct: dict[tuple[Path, str], Path] = {}
    for picture in pictures:
        distinct.setdefault((real_folder(picture.parent), picture.name), picture)
    files = {picture: finder.files_of(picture) for picture in distinct.values()}
    owners: dict[tuple[Path, str], Path] = {}
    for picture, found in files.items():
        for file in found:
            owner = owners.setdefault((real_folder(file.parent), file.name), picture)
            if owner is not picture:
                raise PictureError(
                    f"{owner} and {picture} would share the label file {_from_here(file)}. Rename or remove one of them"
                )
    return files


def _check_all_labels_used(folder: Path, files: dict[Path, list[Path]], finder: LabelFinder) -> None:
    real_folder = cache(real_path)
    used = {(real_folder(file.parent), file.name) for found in files.values() for file in found}
    label_folders = {place for place, _ in used}
    unused = [
        place / name
        for place, name in _text_files(finder.folders_of(folder))
        if (real_folder(place), name) not in used and name.lower() != _TOOL_NAMES
    ]
    unused = [file for file in unused if _is_label_file(file, real_folder(file.parent) in label_folders)]
    if not unused:
        return
    others = f" {len(unused) - 1:,} more label files would go unused." if unused[1:] else ""
    raise PictureError(f"{_from_here(unused[0])} is a label file, but {_why_unused(unused[0], folder)}.{others}")


def _is_label_file(path: Path, is_among_labels: bool) -> bool:
    """An empty file among labels is that of a picture with no objects, unless it has the name of a list or a note."""
    holds = holds_labels(path)
    if holds is None:
        return is_among_labels and path.stem.lower() not in _LISTS_AND_NOTES
    return holds


def _why_unused(label_file: Path, folder: Path) -> str:
    namesakes = (file for file in folder.rglob("*") if file.stem == label_file.stem and file.is_file())
    namesake = next((file for file in namesakes if file.suffix.lower() not in _ANNOTATION_SUFFIXES), None)
    if namesake is None:
        return "there is no such picture. Add it or remove the labels; or give a file that lists the pictures to score"
    if not is_picture(namesake):
        return f"{namesake} is not in a picture format that can be read. Save it as JPEG or PNG"
    return (
        f"it is neither beside {namesake} nor in a labels folder that mirrors an images folder. "
        "Move it, or give only the folder or a list of the pictures to score"
    )


def _text_files(tops: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Folder and name of the text files in and below some folders. Like pictures, hidden ones are left out."""
    entered = set()
    for top in tops:
        for folder, subfolders, names in os.walk(top, followlinks=True):
            place = Path(folder)
            if real_path(place) in entered:
                subfolders.clear()
                continue
            entered.add(real_path(place))
            subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
            yield from (
                (place, name) for name in sorted(names) if name[0] != "." and name.lower().endswith(LABEL_SUFFIX)
            )


def _check_tool_names(files: dict[Path, list[Path]], names: tuple[str, ...]) -> None:
    for folder in dict.fromkeys(file.parent for found in files.values() for file in found):
        path = folder / _TOOL_NAMES
        if path.is_file():
            check_same_order(names, "the model", read_lines(path, errors="replace"), _from_here(path))


def _read_difficult(path: Path, pictures: Sequence[Path], classes: int) -> dict[Path, Array]:
    """Line by line beside `valid`, this list names pictures that need not exist, for the sake of their label files."""
    lines = [line.strip().replace("\\", "/") for line in read_lines(path) if line.strip()]
    if len(lines) != len(pictures):
        raise PictureError(
            f"{path} has {len(lines):,} lines, but must have one for each of the {len(pictures):,} pictures"
        )
    finder, boxes = LabelFinder(), {}
    for picture, line in zip(pictures, lines, strict=True):
        name = PurePosixPath(line).name
        beside = find_written_path(line.removesuffix(PurePosixPath(line).suffix) + LABEL_SUFFIX, path)
        files = [beside] if beside else finder.files_of(picture.parent / name)
        if not files or files == finder.files_of(picture):
            raise PictureError(f"{path}: {line[:200]} has no label file of its own")
        boxes[picture] = _true_boxes(Path(line), files, classes)
    return boxes


def _dataset(
    path: Path, files: dict[Path, list[Path]], names: tuple[str, ...], difficult: dict[Path, Array], notes: list[str]
) -> Dataset:
    unlabelled = [picture for picture, found in files.items() if not found]
    if len(unlabelled) == len(files):
        raise PictureError(f"{path}: no picture has a Darknet label file beside it, or in a labels folder")
    if unlabelled:
        notes = [*notes, _unlabelled_note(unlabelled, files)]
    samples = [
        Sample(picture, image_id, _true_boxes(picture, found, len(names)), difficult.get(picture, NO_BOXES), NO_BOXES)
        for (picture, found), image_id in zip(files.items(), _image_ids(list(files)), strict=True)
    ]
    return Dataset(samples, names, range(len(names)), unlabelled=len(unlabelled), notes=notes)


def _unlabelled_note(unlabelled: Sequence[Path], files: dict[Path, list[Path]]) -> str:
    """Darknet takes these for backgrounds. A whole folder of them may be a test set instead, so it is named."""
    labelled_folders = {picture.parent for picture, found in files.items() if found}
    note = f"pictures with no label file count as empty: {len(unlabelled):,}"
    if folder := next((picture.parent for picture in unlabelled if picture.parent not in labelled_folders), None):
        return f"{note}, such as all in {folder}. If those show objects, give only the labelled folder or a list file"
    return f"{note}, such as {unlabelled[0]}"


def _true_boxes(picture: Path, files: Sequence[Path], classes: int) -> Array:
    if not files:
        return NO_BOXES
    rows = read_labels(files[0], classes)
    for other in files[1:]:
        if not _agree(rows, read_labels(other, classes)):
            raise PictureError(
                f"{picture} has two label files that disagree: {_from_here(files[0])} and {_from_here(other)}. "
                "Remove the one that is not the truth"
            )
    return np.concatenate([to_corners(rows[:, 1:]), rows[:, :1]], axis=1)


def _agree(first: Array, second: Array) -> bool:
    """Whether two files hold the same boxes, in any order."""
    if len(first) != len(second):
        return False
    same = (np.abs(first[:, None] - second) <= _SAME_BOX).all(axis=2)
    return bool(same.any(axis=0).all() and same.any(axis=1).all())


def _image_ids(pictures: Sequence[Path]) -> Sequence[int]:
    """As in COCO, the numbers that the pictures are named by, where they are. Otherwise their places from 1."""
    numbers = [int(picture.stem) for picture in pictures if picture.stem.isdecimal() and len(picture.stem) < 16]
    return numbers if len(set(numbers)) == len(pictures) else range(1, len(pictures) + 1)


def _from_here(path: Path) -> Path:
    """For showing a path that was found by searching: relative to the current folder, if it lies below that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

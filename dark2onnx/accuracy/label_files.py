"""Pairing pictures with Darknet label files, so that each picture has one truth and no label file is passed over."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from dark2onnx.accuracy.dataset import NO_BOXES, from_here
from dark2onnx.base.errors import PictureError
from dark2onnx.base.files import real_path
from dark2onnx.base.types import Array
from dark2onnx.detection.labels import LABEL_SUFFIX, LabelFinder, holds_labels, read_labels
from dark2onnx.vision.boxes import to_corners
from dark2onnx.vision.pictures.finding import walk_folders
from dark2onnx.vision.pictures.formats import is_picture

DARKMARK_COPIES = "darkmark_image_cache"
_LISTS_AND_NOTES = ("train", "val", "valid", "test", "trainval", "readme", "notes", "classes")
_ANNOTATION_SUFFIXES = (LABEL_SUFFIX, ".xml", ".json")
_SAME_BOX = 1e-5  # tools write five or six decimals

LabelsByPicture = dict[Path, list[Path]]  # by picture


def label_files(pictures: Sequence[Path], finder: LabelFinder) -> LabelsByPicture:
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
                    f"{owner} and {picture} would share the label file {from_here(file)}. Rename or remove one of them"
                )
    return files


def check_all_labels_used(folder: Path, files: LabelsByPicture, finder: LabelFinder) -> None:
    real_folder = cache(real_path)
    used = {(real_folder(file.parent), file.name) for found in files.values() for file in found}
    label_folders = {place for place, _ in used}
    unused = [
        place / name
        for top in finder.folders_of(folder)
        for place, names in walk_folders(top)
        if DARKMARK_COPIES not in place.relative_to(top).parts
        for name in names
        if name.lower().endswith(LABEL_SUFFIX) and (real_folder(place), name) not in used
    ]
    unused = [file for file in dict.fromkeys(unused) if _is_label_file(file, real_folder(file.parent) in label_folders)]
    if not unused:
        return
    others = f" {len(unused) - 1:,} more label files would go unused." if unused[1:] else ""
    raise PictureError(f"{from_here(unused[0])} is a label file, but {_why_unused(unused[0], folder)}.{others}")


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


def true_boxes(picture: Path, files: Sequence[Path], classes: int) -> Array:
    if not files:
        return NO_BOXES
    rows = read_labels(files[0], classes)
    for other in files[1:]:
        if not _agree(rows, read_labels(other, classes)):
            raise PictureError(
                f"{picture} has two label files that disagree: {from_here(files[0])} and {from_here(other)}. "
                "Remove the one that is not the truth"
            )
    return np.concatenate([to_corners(rows[:, 1:]), rows[:, :1]], axis=1)


def _agree(first: Array, second: Array) -> bool:
    """Whether two files hold the same boxes, in any order."""
    if len(first) != len(second):
        return False
    same = (np.abs(first[:, None] - second) <= _SAME_BOX).all(axis=2)
    return bool(same.any(axis=0).all() and same.any(axis=1).all())

"""Pictures with Darknet label files, from folders and list files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from dark2onnx.accuracy.class_lists import ClassListFinder
from dark2onnx.accuracy.class_names import ClassList, comparable, has_names, model_classes
from dark2onnx.accuracy.dataset import NO_BOXES, Dataset, Sample
from dark2onnx.accuracy.label_files import (
    DARKMARK_COPIES,
    LabelsByPicture,
    check_all_labels_used,
    label_files,
    true_boxes,
)
from dark2onnx.base.errors import PictureError
from dark2onnx.base.files import is_folder, read_lines
from dark2onnx.base.types import Array
from dark2onnx.base.written_paths import find_written_path
from dark2onnx.detection.labels import LABEL_SUFFIX, LabelFinder
from dark2onnx.vision.pictures.finding import find_pictures, read_list
from dark2onnx.vision.pictures.formats import is_picture

_CHART = re.compile(r"chart(_.*)?\.png")

_Lists = tuple[ClassList, ...]


def read_darknet(
    sources: Sequence[Path], names: tuple[str, ...], stated: ClassList | None = None, difficult: Path | None = None
) -> Dataset:
    """`names` are the model's. Unless the user has `stated` the labels' classes, lists of them are looked for."""
    finder = LabelFinder()
    listed = [(picture, source) for source in sources for picture in _pictures_of(source)]
    pictures = [picture for picture, _ in listed]
    files = label_files(pictures, finder)
    for folder in filter(is_folder, sources):
        check_all_labels_used(folder, files, finder)
    shown = [str(source) for source in sources]
    notes = _notes(" and ".join(shown), len(pictures), files)
    hard = _difficult_files(difficult, pictures, finder) if difficult else {}
    lists = dict.fromkeys(files, (stated,)) if stated else _class_lists(files, dict(listed), names)
    samples = []
    by_lists: dict[_Lists, list[Array]] = defaultdict(list)
    for (picture, found), image_id in zip(files.items(), _image_ids(list(files)), strict=True):
        classes = max([len(names), *(len(item.names) for item in lists[picture])])
        boxes = [true_boxes(picture, item, classes) for item in (found, hard.get(picture, []))]
        samples.append(Sample(picture, image_id, boxes[0], boxes[1], NO_BOXES, label_file=next(iter(found), None)))
        by_lists[lists[picture]] += boxes
    is_by_number = not any(by_lists) or not has_names(names)
    for class_lists, boxes in by_lists.items():
        used = np.unique(np.concatenate(boxes)[:, 4]).astype(int).tolist()
        numbers = model_classes(class_lists, used, names)
        if any(numbers[number] != number for number in used):
            notes.append(f"{class_lists[0].path} orders the classes otherwise than the model, so they go by name")
            for rows in filter(len, boxes):
                rows[:, 4] = [numbers[number] for number in rows[:, 4].astype(int)]
        elif class_lists and has_names(names) and (renaming := _renaming_note(class_lists[0], used, names)):
            notes += renaming
            is_by_number = True
    used_lists = list(dict.fromkeys(item for class_lists in by_lists for item in class_lists))
    if len(used_lists) == 1 and (stated or not has_names(names)) and used_lists[0].renames(names):
        names = tuple(new or old for new, old in zip(used_lists[0].names, names, strict=True))
    return Dataset(
        samples=samples,
        names=names,
        category_ids=range(len(names)),
        sources=shown,
        class_lists=[str(item.path) for item in used_lists],
        is_by_number=is_by_number,
        unlabelled=sum(not found for found in files.values()),
        notes=notes,
    )


def _pictures_of(source: Path) -> list[Path]:
    if is_folder(source):
        pictures = list(find_pictures([source]))
        return [picture for picture in pictures if not _is_from_training(picture, source)] or pictures
    if is_picture(source):
        raise PictureError(f"{source} is one picture. Give a folder of labelled pictures, or a file that lists them")
    return list(find_pictures(read_list(source)))


def _is_from_training(picture: Path, top: Path) -> bool:
    """A project's folder also holds DarkMark's resized and cropped copies, and Darknet's charts of the loss."""
    below = picture.parts[len(top.parts) :]
    is_chart = len(below) == 1 and _CHART.fullmatch(picture.name) and not picture.with_suffix(LABEL_SUFFIX).exists()
    return bool(is_chart) or DARKMARK_COPIES in below


def _class_lists(files: LabelsByPicture, sources: dict[Path, Path], names: Sequence[str]) -> dict[Path, _Lists]:
    """By picture, since folders that were labelled apart may number the classes differently."""
    finder = ClassListFinder(names)

    @cache
    def lists_for(source: Path, *folders: Path) -> _Lists:
        return tuple(finder.lists_for(source if is_folder(source) else source.parent, folders))

    return {
        picture: lists_for(sources[picture], picture.parent, *(file.parent for file in found)) if found else ()
        for picture, found in files.items()
    }


def _difficult_files(path: Path, pictures: Sequence[Path], finder: LabelFinder) -> LabelsByPicture:
    """Line by line beside `valid`, this list names pictures that need not exist, for the sake of their label files."""
    lines = [line.strip().replace("\\", "/") for line in read_lines(path) if line.strip()]
    if len(lines) != len(pictures):
        raise PictureError(
            f"{path} has {len(lines):,} lines, but must have one for each of the {len(pictures):,} pictures"
        )
    files = {}
    for picture, line in zip(pictures, lines, strict=True):
        written = PurePosixPath(line)
        beside = find_written_path(line.removesuffix(written.suffix) + LABEL_SUFFIX, path)
        files[picture] = [beside] if beside else finder.files_of(picture.parent / written.name)
        if not files[picture] or files[picture] == finder.files_of(picture):
            raise PictureError(f"{path}: {line[:200]} has no label file of its own")
    return files


def _notes(dataset: str, listed: int, files: LabelsByPicture) -> list[str]:
    unlabelled = [picture for picture, found in files.items() if not found]
    if len(unlabelled) == len(files):
        raise PictureError(f"{dataset}: no picture has a Darknet label file beside it, or in a labels folder")
    notes = [_unlabelled_note(unlabelled, files)] if unlabelled else []
    if repeats := listed - len(files):
        notes.append(f"{dataset} repeats a picture on {repeats:,} of its lines. Each picture counts once")
    return notes


def _renaming_note(class_list: ClassList, used: Sequence[int], names: Sequence[str]) -> list[str]:
    for number, (listed, own) in enumerate(zip(class_list.names, names, strict=False)):
        if number in used and listed and comparable(listed) != comparable(own):
            return [f"{class_list.path} has other names than the model, so classes go by number: {listed} is {own}"]
    return []


def _unlabelled_note(unlabelled: Sequence[Path], files: LabelsByPicture) -> str:
    """Darknet takes these for backgrounds. A whole folder of them may be a test set instead, so it is named."""
    labelled_folders = {picture.parent for picture, found in files.items() if found}
    note = f"pictures with no label file count as empty: {len(unlabelled):,}"
    if folder := next((picture.parent for picture in unlabelled if picture.parent not in labelled_folders), None):
        return f"{note}, such as all in {folder}. If those show objects, give only the labelled folder or a list file"
    return f"{note}, such as {unlabelled[0]}"


def _image_ids(pictures: Sequence[Path]) -> Sequence[int]:
    """As in COCO, the numbers that the pictures are named by, where they are. Otherwise their places from 1."""
    numbers = [int(picture.stem) for picture in pictures if picture.stem.isdecimal() and len(picture.stem) < 16]
    return numbers if len(set(numbers)) == len(pictures) else range(1, len(pictures) + 1)

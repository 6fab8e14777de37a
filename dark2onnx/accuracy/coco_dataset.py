"""A COCO annotations file as a dataset: where its pictures are, and which category is which of the model's classes."""

import codecs
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np

from dark2onnx.accuracy.class_names import check_same_order, comparable
from dark2onnx.accuracy.dataset import NO_BOXES, Dataset, Sample
from dark2onnx.base.errors import LimitError, PictureError
from dark2onnx.base.files import is_file, reading
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array

_MOST_BYTES = 2 << 30  # COCO's own largest file has 450 MiB
_LARGEST_FRACTION = 1.5


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Label(msgspec.Struct):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: int | bool | None = None


class Category(msgspec.Struct):
    id: int
    name: str


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Label]
    categories: list[Category]


def read_coco(path: Path, names: tuple[str, ...], pictures: Path | None) -> Dataset:
    """`names` are the model's. `pictures` is the folder that file names start from, if the user gave it."""
    file = _decode(path)
    annotations = _annotations_by_image(path, file)
    categories, notes = _categories_of_classes(path, file, names)
    class_ids = {category.id: number for number, category in enumerate(categories) if category}
    samples = [
        _sample(image, picture, annotations[str(image.id)], class_ids)
        for image, picture in zip(file.images, _find_pictures(path, file.images, pictures), strict=True)
    ]
    shown = tuple(category.name if category else name for category, name in zip(categories, names, strict=True))
    category_ids = [category.id if category else None for category in categories]
    return Dataset(
        samples=samples,
        names=shown,
        category_ids=category_ids,
        sources=[str(path)],
        class_lists=[str(path)],
        is_by_number=bool(notes),
        is_coco=True,
        notes=notes,
    )


def _decode(path: Path) -> _File:
    with reading(path) as file:
        if path.stat().st_size > _MOST_BYTES:
            raise LimitError(f"{path}: larger than the limit of {_MOST_BYTES >> 30} GiB for annotations")
        data = file.read().removeprefix(codecs.BOM_UTF8)
    try:
        # Not strict, since some tools write numbers as text.
        decoded = msgspec.json.decode(data, type=_File, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PictureError(f"{path}: not COCO annotations of boxes, in UTF-8: {error}") from error
    if not decoded.images:
        raise PictureError(f"{path} lists no pictures")
    for kind, values in (
        ("image id", [str(image.id) for image in decoded.images]),
        ("file_name", [image.file_name for image in decoded.images]),
        ("category id", [str(category.id) for category in decoded.categories]),
    ):
        for value, count in Counter(values).most_common(1):
            if count > 1:
                raise PictureError(f"{path}: the {kind} {value[:200]} stands {count} times")
    return decoded


def _annotations_by_image(path: Path, file: _File) -> dict[str, list[_Label]]:
    images = {str(image.id) for image in file.images}
    categories = {category.id for category in file.categories}
    by_image = defaultdict(list)
    for index, item in enumerate(file.annotations):
        if str(item.image_id) not in images:
            raise PictureError(f"{path}: annotations[{index}] is for image {item.image_id}, which is not among images")
        if item.category_id not in categories:
            raise PictureError(f"{path}: annotations[{index}] has category {item.category_id}, which is not defined")
        if not math.isfinite(sum(item.bbox)) or min(item.bbox[2:]) < 0:
            raise PictureError(f"{path}: annotations[{index}]: bbox must be x, y, width and height, in pixels")
        by_image[str(item.image_id)].append(item)
    in_fractions = sum(0 < max(item.bbox) <= _LARGEST_FRACTION for item in file.annotations)
    if in_fractions > len(file.annotations) / 10:
        raise PictureError(
            f"{path}: bbox must be x, y, width and height in pixels, but {in_fractions:,} of "
            f"{len(file.annotations):,} are in fractions of the picture"
        )
    return by_image


def _categories_of_classes(path: Path, file: _File, names: Sequence[str]) -> tuple[list[Category | None], list[str]]:
    """For each class its category: by name, or else in the order of their ids. Also a note, if it went by order."""
    used_ids = {item.category_id for item in file.annotations}
    ordered = sorted(file.categories, key=lambda category: category.id)
    used = [category for category in ordered if category.id in used_ids]
    wanted = [comparable(name) for name in names]
    # Roboflow puts a parent category first, which has no annotations and may have the name of a real one.
    by_name = {comparable(category.name): category for category in (*ordered, *used)}
    matched = [by_name.get(name) if wanted.count(name) == 1 else None for name in wanted]
    unmatched = [category for category in used if category not in matched]
    if not unmatched:
        return matched, []
    if len(ordered) == len(names) + 1 and ordered[0].id == 0 and 0 not in used_ids:
        ordered = ordered[1:]
    if len(ordered) != len(names):
        raise PictureError(
            f"{path}: the category {unmatched[0].name} is none of the model's {len(names)} classes, and there are "
            f"{len(ordered)} categories, so they cannot be taken in order. Name the classes alike with {named('names')}"
        )
    check_same_order(names, "the model", [category.name for category in ordered], path)
    name = names[ordered.index(unmatched[0])]
    return list(ordered), [f"the categories are taken in the order of their ids, so {unmatched[0].name} is {name}"]


def _find_pictures(path: Path, images: Sequence[_Image], given: Path | None) -> list[Path]:
    """The pictures, from the one folder that has them all."""
    written = [image.file_name.replace("\\", "/") for image in images]
    bare = [PureWindowsPath(name).name for name in written]
    # Some tools write the paths of their own machine.
    spellings = [written, bare] if len(set(bare)) == len(bare) else [written]
    folders = [given] if given else _usual_folders(path)
    missing = None
    for names in spellings:
        found: dict[Path, list[Path]] = {}
        for folder in folders:
            if is_file(folder / names[0]):
                pictures = [folder / name for name in names]
                if absent := next((picture for picture in pictures if not is_file(picture)), None):
                    missing = missing or absent
                else:
                    found.setdefault(pictures[0].resolve(), pictures)
        if len(found) > 1:
            first, second, *_ = found
            raise PictureError(
                f"{path}: {names[0]} may be {first} or {second}. Name the folder with {named('pictures')}"
            )
        if found:
            return next(iter(found.values()))
    if missing or given:
        raise PictureError(f"{path}: no such picture: {missing or Path(given or '', written[0])}")
    raise PictureError(f"{path}: cannot find the picture {written[0][:200]}. Name its folder with {named('pictures')}")


def _usual_folders(path: Path) -> list[Path]:
    """Where COCO itself, Roboflow, CVAT, Label Studio and FiftyOne keep the pictures."""
    splits = dict.fromkeys((path.stem.rpartition("_")[2], path.stem, ""))  # instances_val2017.json is for val2017
    tops = (path.parent, path.parent.parent if path.parent.name not in ("", "..") else path.parent / "..")
    return [top / middle / split for top in tops for middle in ("", "images", "data") for split in splits]


def _sample(image: _Image, picture: Path, annotations: list[_Label], class_ids: dict[int, int]) -> Sample:
    def boxes(items: list[_Label]) -> Array:
        rows = np.array([(*item.bbox, class_ids[item.category_id]) for item in items]).reshape(-1, 5)
        rows[:, 2:4] += rows[:, :2]
        return rows

    labels = [item for item in annotations if not item.iscrowd]
    crowds = [item for item in annotations if item.iscrowd]
    areas = np.array([item.area or item.bbox[2] * item.bbox[3] for item in labels])
    size = (round(image.width), round(image.height)) if image.width and image.height else None
    return Sample(picture, image.id, boxes(labels), NO_BOXES, boxes(crowds), in_fractions=False, size=size, areas=areas)

"""Detections as COCO annotations, for labelling tools. They wait in the journal, so that memory stays flat."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import reading, writing
from dark2onnx.detection.outputs.journal import Journal, JournalHeader
from dark2onnx.detection.results import Result
from dark2onnx.vision.pictures.finding import natural_order

Box = tuple[int, float, list[float]]  # the class, the score, and x, y, width and height
PictureRecord = tuple[int, int, list[Box]]  # a picture's width and height, and its boxes


class _Annotation(msgspec.Struct, forbid_unknown_fields=True):
    """Only as it was written, since a resumed run would drop whatever else has been added."""

    id: int
    image_id: int
    category_id: int
    score: float
    bbox: list[float]
    area: float
    iscrowd: Literal[0]
    segmentation: tuple[()]


def record_of(result: Result) -> PictureRecord:
    """With boxes clipped to the picture, and without any that lie outside it."""
    corners = result.boxes.astype(float).clip(0, (result.width, result.height) * 2).round(2)
    corners[:, 2:] -= corners[:, :2]
    scores = result.scores.astype(float).round(5)
    boxes = zip(result.class_ids.tolist(), scores.tolist(), corners.round(2).tolist(), strict=True)
    return result.width, result.height, [box for box in boxes if min(box[2][2:]) > 0]


def write_annotations(path: Path, journal: Journal) -> None:
    """In the order of the pictures' names, so that it makes no difference in how many runs they were done."""
    assert journal.header
    names = sorted(journal.offsets, key=natural_order)

    def images() -> Iterator[dict[str, Any]]:
        for image_id, name in enumerate(names, 1):
            width, height, _ = journal.record(name)
            yield {"id": image_id, "file_name": name, "width": width, "height": height}

    def annotations() -> Iterator[dict[str, Any]]:
        found = ((image_id, box) for image_id, name in enumerate(names, 1) for box in journal.record(name)[2])
        for number, (image_id, (class_id, score, box)) in enumerate(found, 1):
            ids = {"id": number, "image_id": image_id, "category_id": class_id + 1}
            area = round(box[2] * box[3], 2)
            yield ids | {"bbox": box, "area": area, "score": score, "iscrowd": 0, "segmentation": []}

    info = {"description": "Detections by dark2onnx", "settings": journal.header.settings}
    with writing(path) as file:
        file.write(f'{{"info": {json.dumps(info)}, "licenses": []'.encode())
        _write_list(file, "categories", _categories(journal.header.names))
        _write_list(file, "images", images())
        _write_list(file, "annotations", annotations())
        file.write(b"}\n")


def read_annotations(path: Path) -> tuple[JournalHeader, dict[str, PictureRecord]]:
    """The journal from which `write_annotations` wrote a file."""
    with reading(path) as file:
        try:
            document = json.load(file)
            by_id = {image["id"]: (image["width"], image["height"], list[Box]()) for image in document["images"]}
            for item in msgspec.convert(document["annotations"], list[_Annotation]):
                by_id[item.image_id][2].append((item.category_id - 1, item.score, item.bbox))
            records = {image["file_name"]: by_id[image["id"]] for image in document["images"]}
            names = [category["name"] for category in document["categories"]]
            return JournalHeader(dict(document["info"]["settings"]), names, overwrite=False), records
        except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
            raise FileError(f"{path} is not as detect wrote it, so it cannot be resumed. Write another file") from error


def _categories(names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Numbered from 1, as CVAT takes 0 for no class. It also refuses two of one name."""
    seen = set[str]()
    for number, name in enumerate(names, 1):
        yield {"id": number, "name": f"{name} {number}" if name in seen else name, "supercategory": ""}
        seen.add(name)


def _write_list(file: BinaryIO, key: str, items: Iterable[object]) -> None:
    file.write(f',\n"{key}": ['.encode())
    for index, item in enumerate(items):
        file.write(f"{',' if index else ''}\n{json.dumps(item)}".encode())
    file.write(b"\n]")

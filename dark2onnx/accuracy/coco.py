"""COCO's figures, from faster-coco-eval, and the files that COCO's own tools read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from dark2onnx.accuracy.dataset import Dataset
from dark2onnx.accuracy.figures import CocoScores
from dark2onnx.base.files import writing
from dark2onnx.base.types import Array, Size

_JsonObject = dict[str, Any]

_MOST_PER_CLASS = 100  # in a picture. COCO's tools look at no more


class CocoRun:
    """One model's detections on a dataset, for COCO's tools. It keeps 24 bytes for each."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._sizes: list[Size] = []
        self._detections: list[Array] = []

    def add(self, detections: Array, size: Size) -> None:
        """The next picture's rows of box, score and class, best first."""
        by_class = detections[np.argsort(detections[:, 5], kind="stable")]
        ranks = np.arange(len(by_class)) - np.searchsorted(by_class[:, 5], by_class[:, 5])
        self._detections.append(by_class[ranks < _MOST_PER_CLASS])
        self._sizes.append(size)

    def scores(self) -> CocoScores:
        """Each figure is a mean over classes, so the evaluator gets one class at a time, which bounds its memory."""
        rows = np.concatenate(self._detections)
        pictures = np.repeat(np.arange(len(self._sizes)), [len(found) for found in self._detections])
        truths = defaultdict(list)
        for index, class_id, entry in self._annotations():
            truths[class_id].append(entry | {"image_id": index})
        by_class = []
        for class_id, annotations in truths.items():
            own = rows[:, 5] == class_id
            found = [
                {"image_id": index, "bbox": box, "area": box[2] * box[3], "score": score}
                for index, box, score in zip(pictures[own].tolist(), _xywh(rows[own]), _scores(rows[own]), strict=True)
            ]
            by_class.append(_evaluate_class(annotations, found))
        # The evaluator gives -1 where there are no labels.
        means = np.ma.masked_less(np.array(by_class), 0).mean(axis=0)
        return CocoScores(**{item.name: mean for item, mean in zip(fields(CocoScores), means.tolist(), strict=True)})

    def write_results(self, path: Path) -> None:
        """A results file, under the dataset's own image and category ids."""
        with writing(path) as file:
            file.write(b"[")
            separator = b""
            for sample, rows in zip(self._dataset.samples, self._detections, strict=True):
                categories = [self._dataset.category_ids[class_id] for class_id in rows[:, 5].astype(int).tolist()]
                entries = [
                    {"image_id": sample.image_id, "category_id": category, "bbox": box, "score": score}
                    for category, box, score in zip(categories, _xywh(rows), _scores(rows), strict=True)
                    if category is not None
                ]
                if entries:
                    file.write(separator + msgspec.json.encode(entries)[1:-1])
                    separator = b",\n"
            file.write(b"]\n")

    def write_annotations(self, path: Path) -> None:
        """The labels as COCO annotations that go with the results file."""
        samples = self._dataset.samples
        names = self._dataset.names
        images = [
            {"id": sample.image_id, "file_name": _as_text(sample.picture), "width": width, "height": height}
            for sample, (width, height) in zip(samples, self._sizes, strict=True)
        ]
        annotations = [
            {"id": number, "image_id": samples[index].image_id, "category_id": class_id, **entry}
            for number, (index, class_id, entry) in enumerate(self._annotations(), 1)
        ]
        categories = [{"id": class_id, "name": name} for class_id, name in enumerate(names)]
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        with writing(path) as file:
            file.write(msgspec.json.encode(document))

    def _annotations(self) -> Iterator[tuple[int, int, _JsonObject]]:
        """The picture's index, the class and the rest of each annotation. A difficult object counts as a crowd."""
        for index, (sample, size) in enumerate(zip(self._dataset.samples, self._sizes, strict=True)):
            rows = sample.in_pixels(np.concatenate([sample.labels, sample.difficult, sample.crowds]), size)
            areas = (rows[:, 2:4] - rows[:, :2]).prod(axis=1)
            if sample.areas is not None:
                areas[: len(sample.areas)] = sample.areas
            for row, (box, area) in enumerate(zip(_xywh(rows), areas.tolist(), strict=True)):
                yield index, int(rows[row, 4]), {"bbox": box, "area": area, "iscrowd": int(row >= len(sample.labels))}


def _xywh(rows: Array) -> list[list[float]]:
    corners = rows[:, :4].astype(float)
    boxes: list[list[float]] = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).round(3).tolist()
    return boxes


def _scores(rows: Array) -> list[float]:
    scores: list[float] = rows[:, 4].astype(float).round(10).tolist()
    return scores


def _as_text(picture: Path) -> str:
    """JSON is UTF-8, and a file name need not be."""
    return picture.absolute().as_posix().encode(errors="replace").decode()


def _evaluate_class(annotations: Sequence[_JsonObject], detections: Sequence[_JsonObject]) -> list[float]:
    images = [{"id": index} for index in {entry["image_id"] for entry in (*annotations, *detections)}]

    def as_coco(entries: Sequence[_JsonObject]) -> COCO:
        for number, entry in enumerate(entries, 1):
            entry.update(id=number, category_id=1)
        return COCO({"images": images, "annotations": entries, "categories": [{"id": 1}]})

    evaluator = COCOeval_faster(as_coco(annotations), as_coco(detections), "bbox", print_function=lambda _: None)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return list(evaluator.stats[: len(fields(CocoScores))])

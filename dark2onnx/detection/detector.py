"""Runs a converted model on pictures. How to resize them and suppress boxes comes from the model's metadata."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import ModelError, PictureError
from dark2onnx.base.types import Array
from dark2onnx.base.values import fraction, parse_size, whole_number
from dark2onnx.detection.corners import find_boxes
from dark2onnx.detection.results import Detection, Result
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.layouts import TRUNCATION_CAUSES, Boxes
from dark2onnx.model.metadata import info_of
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.readable import readable
from dark2onnx.oracle import boxes
from dark2onnx.oracle.resizing import Placement, as_input, place, prepare
from dark2onnx.runtime.session import Session
from dark2onnx.vision.pictures import Picture, Pictures, expand, is_one_picture, read_picture

_TOP_CLASSES = 5
_BATCH_ON_GPU = 8


class Detector:
    """Thresholds default to those given to `convert`, or else to 0.25 and 0.45.

    `batch` and `size` choose among what a model with a dynamic batch or size allows. A recurrent model sees its
    pictures as consecutive frames; `reset` starts a new sequence.
    """

    def __init__(
        self,
        model: Model,
        *,
        provider: ProviderName | None = None,
        threads: int | None = None,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        max_detections: int | None = None,
        batch: int | None = None,
        size: str | Sequence[int] | None = None,
    ) -> None:
        proto = readable(read_model(model))
        self.info = info = info_of(proto)
        if info.task == "features":
            raise ModelError("this model gives neither boxes nor classes: it has no head")
        self.names = info.names
        score = None if score_threshold is None else fraction("score-threshold", score_threshold)
        iou = None if iou_threshold is None else fraction("iou-threshold", iou_threshold)
        self.score_threshold, self.iou_threshold = info.checked_thresholds(score, iou)
        usual_limit = info.detection_limit or (_TOP_CLASSES if info.task == "classify" else None)
        self._limit = (
            usual_limit if max_detections is None else whole_number("max-detections", max_detections, 1, 10**9)
        )
        chosen = parse_size(size)
        self._size = info.checked_size(None if chosen == "dynamic" else chosen)
        self._given_size = None if info.dynamic_size and size is None else self._size
        self._session = Session(proto, provider, threads=threads)
        self.provider = self._session.provider
        self._batch = self._batch_size(batch)
        self._state: dict[str, Array] = {}

    def detect(self, pictures: Pictures) -> Result | list[Result]:
        """A Result for one path, array or Pillow image; a list of them for a folder, a list or a batch array.

        One unreadable picture raises PictureError. Among several, it gets a Result with `error` set.
        """
        results = list(self.stream(pictures))
        if not is_one_picture(pictures):
            return results
        if results[0].error:
            raise PictureError(results[0].error)
        return results[0]

    def stream(self, pictures: Pictures) -> Iterator[Result]:
        """One Result after another, in order, holding no more than a batch of pictures in memory."""
        waiting = expand(pictures)
        while group := list(islice(waiting, 1 if len(self._session.inputs) > 1 else self._batch)):
            loaded = [self._read(picture) for picture in group]
            found = iter(self._find([pixels for pixels in loaded if not isinstance(pixels, str)]))
            for picture, pixels in zip(group, loaded, strict=True):
                path = os.fspath(picture) if isinstance(picture, str | os.PathLike) else None
                if isinstance(pixels, str):
                    yield Result(path, error=pixels)
                else:
                    yield Result(path, pixels.shape[1], pixels.shape[0], next(found))

    def reset(self) -> None:
        self._state = {}

    def _batch_size(self, batch: int | None) -> int:
        asked = None if batch is None else whole_number("batch", batch, 1, limits.BATCH)
        return self.info.options.checked_batch(asked, 1 if self.provider == "cpu" else _BATCH_ON_GPU)

    def _read(self, picture: Picture) -> Array | str:
        try:
            return read_picture(picture, self.info.input_shape[0])
        except PictureError as error:
            return str(error)

    def _find(self, pictures: list[Array]) -> list[tuple[Detection, ...]]:
        info = self.info
        if not pictures:
            return []
        if info.nms.soft_sigma is not None:
            found = (find_boxes(item, info, self._given_size, self._run_views) for item in pictures)
            return [self._named(rows[rows[:, 4] > self.score_threshold]) for rows in found]
        if info.options.input == "picture":
            placements = [place(info.resize, (item.shape[1], item.shape[0]), self._size) for item in pictures]
            together = len({item.shape for item in pictures}) == 1
            batches = [np.stack(pictures)] if together else [item[None] for item in pictures]
        else:
            prepared = [prepare(item, info.resize, self._size) for item in pictures]
            placements = [placement for _, placement in prepared]
            batches = [as_input(np.stack([image for image, _ in prepared]), info.options)]
        outputs = [item for batch in batches for item in self._run(batch)]
        if info.task == "classify":
            return [self._top_classes(item["output0"].ravel()) for item in outputs]
        return [self._named(self._rows(*pair)) for pair in zip(outputs, placements, strict=True)]

    def _run_views(self, images: Sequence[Array]) -> list[dict[str, Array]]:
        groups = (np.stack(images[start : start + self._batch]) for start in range(0, len(images), self._batch))
        outputs = [item for group in groups for item in self._run(as_input(group, self.info.options))]
        return [{"output0": item["output"]} if "output" in item else item for item in outputs]

    def _run(self, fed: Array) -> list[dict[str, Array]]:
        """Each item's outputs by role. A fixed batch is filled up with copies."""
        count, fixed = len(fed), self.info.options.batch
        if isinstance(fixed, int) and count < fixed:
            fed = fed[np.arange(fixed) % count]
        states = self._session.inputs[1:]
        state = self._state or {
            item.name: np.zeros((len(fed), *map(int, item.shape[1:])), np.float32) for item in states
        }
        outputs = self._session.run({self.info.options.input_name: fed, **state})
        self._state = {name: outputs[f"{name}_out"] for name in state}
        if any(np.isnan(array).any() for array in outputs.values()):
            raise ModelError("the model gave NaN. Run `dark2onnx verify` on it with this picture")
        by_role = {role: outputs[name] for role, name in self.info.outputs.items()}
        if self.info.layout.drops_batch_of_one and fixed == 1:
            return [by_role]
        return [{role: array[index] for role, array in by_role.items()} for index in range(count)]

    def _top_classes(self, scores: Array) -> tuple[Detection, ...]:
        best = np.argsort(-scores, kind="stable")[: self._limit].tolist()
        return tuple(Detection(label, self.names[label], float(scores[label]), None) for label in best)

    def _named(self, rows: Array) -> tuple[Detection, ...]:
        return tuple(
            Detection(int(label), self.names[int(label)], score, (x1, y1, x2, y2))
            for x1, y1, x2, y2, score, label in rows[: self._limit].tolist()
        )

    def _rows(self, outputs: Mapping[str, Array], placement: Placement) -> Array:
        """Rows of box, score and class, in the picture's pixels."""
        info = self.info
        assert info.layout.read
        found: Boxes = info.layout.read({role: array[None] for role, array in outputs.items()}, 0)
        corners = boxes.to_corners(found.boxes) if found.centred else found.boxes
        if found.relative:
            corners = corners * np.tile(placement.picture if info.boxes_in_picture else self._size, 2)
        corners = corners if info.boxes_in_picture else placement.restore(corners)
        if found.labels is not None:
            rows = np.column_stack([corners, found.scores, found.labels])
            given = np.count_nonzero(rows[:, 4])
            rows = rows[rows[:, 4] > np.float32(self.score_threshold)]
            if found.truncated and len(rows) == given and len(rows) < (self._limit or np.inf):
                flag = TRUNCATION_CAUSES[found.truncated]
                raise ModelError(f"this model's NMS ran out of room. Convert it again with a larger {flag}")
        else:
            gate = 1 if found.objectness is None else found.objectness[:, None] > self.score_threshold
            thresholds = (self.score_threshold, self.iou_threshold)
            rows = boxes.suppress(corners, found.scores * gate, placement.picture, info.nms, *thresholds)
        rows[:, :4] = placement.clip(rows[:, :4])
        return rows

"""What is found in a picture."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, overload
from weakref import ref

import numpy as np
from PIL import Image

from dark2onnx.base.errors import FileError, OptionError, PictureError
from dark2onnx.base.files import real_path
from dark2onnx.base.types import Array, PathLike
from dark2onnx.base.values import as_path, fraction, switch
from dark2onnx.detection.options import Classes, class_numbers
from dark2onnx.vision.drawing.annotations import annotate, save_picture
from dark2onnx.vision.frames import Frame
from dark2onnx.vision.pictures.arrays import Picture, read_picture, with_channels
from dark2onnx.vision.pictures.finding import PictureFile


@dataclass(frozen=True)
class Detection:
    """One object, or one of a classifier's best classes.

    Attributes:
        class_id: The class's number, from 0.
        name: Its name.
        score: From 0 to 1.
        box: x1, y1, x2, y2 in the picture's pixels. None from a classifier.
    """

    class_id: int
    name: str
    score: float
    box: tuple[float, float, float, float] | None


@dataclass(frozen=True, eq=False)
class Result:
    """One picture's detections, best first, as arrays. It can also be indexed and iterated like a list of them.

    A number as index gives a `Detection`. A slice, a list of numbers or a mask gives another Result.

    Attributes:
        path: The picture's file, video or stream. None for a picture in memory.
        width: The upright picture's width in pixels.
        height: Its height.
        boxes: float32 [N, 4]: x1, y1, x2, y2 in the picture's pixels. A classifier's has no rows.
        scores: float32 [N].
        class_ids: Integers [N].
        names: All the model's class names, by number.
        has_boxes: False for a classifier.
        error: Why the picture could not be read, or None.
        frame: Its number, from 0, in a video or a file with several pages. Otherwise None.
        time: A video frame's time in seconds.
        dropped: How many frames of a live source were skipped just before this one.
        file: How the picture's file was found.
    """

    path: str | None
    width: int = 0
    height: int = 0
    boxes: Array = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    scores: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    class_ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    names: Sequence[str] = ()
    has_boxes: bool = True
    error: str | None = None
    frame: int | None = None
    time: float | None = None
    dropped: int = 0
    file: PictureFile | None = None
    # Weak, so that a list of results does not hold all their pictures. The Detector holds the latest.
    _decoded: "ref[Frame] | None" = None
    _read_again: Callable[[], Array] | None = None

    @cached_property
    def detections(self) -> tuple[Detection, ...]:
        """The same detections as objects."""
        return tuple(Detection(**fields) for fields in self._as_dicts())

    def _as_dicts(self) -> list[dict[str, Any]]:
        boxes = list(map(tuple, self.boxes.tolist())) if self.has_boxes else [None] * len(self)
        rows = zip(self.class_ids.tolist(), self.scores.tolist(), boxes, strict=True)
        return [
            {"class_id": number, "name": self.names[number], "score": score, "box": box} for number, score, box in rows
        ]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[Detection]:
        return iter(self.detections)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Detection: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> "Result": ...

    def __getitem__(self, index: Any) -> "Detection | Result":
        if isinstance(index, int | np.integer):
            return self.detections[index]
        try:
            chosen = np.arange(len(self))[index].reshape(-1)
        except (IndexError, TypeError, ValueError) as error:
            raise OptionError(f"index a Result with a number, a slice, numbers or a mask of {len(self)}") from error
        boxes = self.boxes[chosen] if self.has_boxes else self.boxes
        return replace(self, boxes=boxes, scores=self.scores[chosen], class_ids=self.class_ids[chosen])

    def __eq__(self, other: object) -> bool:
        return self.as_dict() == other.as_dict() if isinstance(other, Result) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.path, self.frame, self.detections))

    def __repr__(self) -> str:
        if self.error:
            return f"<Result: unreadable: {self.error}>"
        if self.has_boxes:
            class_ids, counts = np.unique(self.class_ids, return_counts=True)
            found = [f"{count} {self.names[class_id]}" for class_id, count in zip(class_ids, counts, strict=True)]
        else:
            found = [f"{item.name} {item.score:.2f}" for item in self]
        frame = None if self.frame is None else f"frame {self.frame}"
        picture = " ".join(filter(None, [self.path, frame, f"{self.width}×{self.height}"]))
        return f"<Result {picture}: {', '.join(found) or 'nothing found'}>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the pixels. A file can be read again."""
        return vars(self) | {"_decoded": None, "_read_again": self._read_again if self.file else None}

    def filter(self, *, score_threshold: float | None = None, classes: Classes | None = None) -> "Result":
        """A Result with only some of the detections.

        Args:
            score_threshold: Keep scores above this.
            classes: Keep these classes, by name or number. An empty list keeps all, as it does for a Detector.
        """
        kept = np.ones(len(self), bool)
        if score_threshold is not None:
            kept &= self.scores > np.float32(fraction("score_threshold", score_threshold))
        if classes is not None and (numbers := class_numbers(classes, self.names)):
            kept &= np.isin(self.class_ids, numbers)
        return self[kept]

    def pixels(self) -> Array:
        """The picture as upright RGB bytes, [H, W, 3].

        The Detector keeps its latest picture. An earlier one is read again from the file or data that was given,
        which is not possible for the frames of a video or generator.
        """
        if self.error:
            raise PictureError(self.error)
        if self._decoded and (frame := self._decoded()):
            pixels = frame.pixels
        elif self._read_again:
            pixels = self._read_again()
        else:
            raise PictureError(
                "this result no longer has its picture. Draw it before asking for the next result, or pass the picture"
            )
        if pixels.shape[:2] != (self.height, self.width):
            raise PictureError(f"{self.path}: has changed since it was read")
        return np.ascontiguousarray(with_channels(pixels, 3))

    def draw(
        self, picture: Picture | None = None, *, font: PathLike | None = None, captions: bool = True
    ) -> Image.Image:
        """A copy of the picture with boxes and captions, as a Pillow image.

        Args:
            picture: What to draw on, with arrays in RGB. Default: the picture that this result is from.
            font: A font file for the captions. Default: one that has the names' letters.
            captions: Whether to write each box's name and score.
        """
        pixels = self.pixels() if picture is None else read_picture(picture, 3)
        if pixels.shape[:2] != (self.height, self.width):
            raise PictureError(f"this result is for a picture of {self.width}×{self.height}, and not of this size")
        boxes = self.boxes if self.has_boxes else None
        captions = switch("captions", captions)
        return annotate(pixels, boxes, self.scores, self.class_ids, self.names, font=font, captions=captions)

    def save(
        self, path: PathLike, picture: Picture | None = None, *, font: PathLike | None = None, captions: bool = True
    ) -> None:
        """Write what `draw` gives.

        Args:
            path: The file to write, in the format of its suffix. It cannot be the picture's own file.
            picture: As for `draw`.
            font: As for `draw`.
            captions: As for `draw`.
        """
        target = as_path("path", path)
        if self.file and real_path(target) == real_path(self.file.path):
            raise FileError(f"{target} is the picture itself. Save to another file")
        save_picture(self.draw(picture, font=font, captions=captions), target)

    def as_dict(self) -> dict[str, Any]:
        """Plain values, as `detect --json` prints them."""
        place = {"frame": self.frame, "time": self.time}
        where = {"path": self.path} | {key: value for key, value in place.items() if value is not None}
        if self.error:
            return where | {"error": self.error}
        detections = tuple(self._as_dicts())
        return where | {"width": self.width, "height": self.height, "detections": detections, "error": None}

    def as_array(self) -> Array:
        """float32 rows of x1, y1, x2, y2, score, class. A classifier's has none."""
        if not self.has_boxes:
            return np.zeros((0, 6), np.float32)
        return np.column_stack([self.boxes, self.scores, self.class_ids]).astype(np.float32)

    def as_darknet_labels(self) -> str:
        """Lines of class, centre x, centre y, width and height as fractions, clipped to the picture."""
        if not self.has_boxes:
            return ""
        corners = (self.boxes / [self.width, self.height, self.width, self.height]).clip(0, 1)
        return "".join(
            f"{label} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
            for (x1, y1, x2, y2), label in zip(corners.tolist(), self.class_ids.tolist(), strict=True)
            if x2 > x1 and y2 > y1
        )

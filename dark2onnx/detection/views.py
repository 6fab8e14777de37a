"""Which views the network takes of a picture, and how their boxes merge. `saccade` and `tiles` are further kinds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from time import perf_counter
from typing import Protocol

from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array, Size
from dark2onnx.detection.decoding import Decoder, Found
from dark2onnx.detection.running import Outputs, Runner, View
from dark2onnx.ir.ops import check_elements, show
from dark2onnx.model.info import ModelInfo
from dark2onnx.vision.placement import Placement, place

_MOST_SHRINKING = 3.4  # beyond which small objects are lost


class Views(Protocol):
    """A way of looking at pictures."""

    @property
    def notes(self) -> dict[str, str]:
        """What the user should know about the pictures so far, once for each topic."""

    def pictures_per_batch(self, batch: int) -> int:
        """How many pictures to give `find` at once, to fill a batch of this many views."""

    def find(self, pictures: Sequence[Array], runner: Runner, decoder: Decoder) -> Iterator[Found]:
        """What is in each picture. All of them share the runner's batches."""


def size_of(pixels: Array) -> Size:
    return pixels.shape[1], pixels.shape[0]


@dataclass(frozen=True)
class Whole:
    """One view of the whole picture.

    Args:
        info: The model's metadata.
        size: The input's size.
        grows: Whether the input follows the picture's size instead.
        feeds_pictures: Whether resizing is left to the model.
        is_tiled: Whether tiles are looked at too.
    """

    info: ModelInfo
    size: Size
    grows: bool = False
    feeds_pictures: bool = False
    is_tiled: bool = False
    notes: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return "at the picture's size" if self.grows else f"at {show(self.size)}"

    @property
    def usual_dims(self) -> dict[str, int]:
        """The input's sides, or the most that they can be, where that is known."""
        varies = self.grows or self.feeds_pictures
        return {} if varies else {"width": self.size[0], "height": self.size[1]}

    def pictures_per_batch(self, batch: int) -> int:
        return batch

    def find(self, pictures: Sequence[Array], runner: Runner, decoder: Decoder) -> Iterator[Found]:
        views = [self.views_of(pixels) for pixels in pictures]
        results = runner.run(chain.from_iterable(views))
        for pixels, own in zip(pictures, views, strict=True):
            outputs = list(islice(results, len(own)))
            closer = self.closer_views(pixels, own, outputs, decoder)
            if closer:
                outputs += runner.run(closer)
            start = perf_counter()
            found = self.merge(own + closer, outputs, size_of(pixels), decoder)
            if length := decoder.full_list(outputs):
                self._note("full", f"this network keeps only its best {length} corners or boxes, which loses objects")
            runner.timings.add(decode=perf_counter() - start)
            yield found

    def views_of(self, pixels: Array) -> list[View]:
        """What the network looks at first."""
        return [View(pixels, self._placement(size_of(pixels)), is_picture=self.feeds_pictures)]

    def closer_views(self, pixels: Array, views: list[View], outputs: list[Outputs], decoder: Decoder) -> list[View]:
        """What it looks at next, given what it gave for the first views."""
        return []

    def merge(self, views: list[View], outputs: list[Outputs], picture: Size, decoder: Decoder) -> Found:
        if self.info.task == "classify":
            return decoder.top_classes(outputs[0])
        candidates = decoder.candidates(views, outputs, picture)
        return decoder.detections(candidates, picture, clips=self.info.resize.clips_boxes)

    @cached_property
    def _trim_step(self) -> int | None:
        """Where the size is dynamic, YOLOv5's detect.py pads a picture only to a multiple of the stride."""
        rule = self.info.resize
        trims = self.info.dynamic_size and rule.fit == "letterbox" and rule.single_scale
        return (rule.pad_multiple or self.info.stride) if trims else None

    def _placement(self, picture: Size) -> Placement:
        if self.grows:
            return place(self.info.resize, picture, self._grown(picture))
        placement = place(self.info.resize, picture, self.size, self._trim_step)
        shrinking = max(placement.scale)
        if shrinking > _MOST_SHRINKING and "shrunk" not in self.notes and not self.is_tiled and can_tile(self.info):
            self._note(
                "shrunk", f"a picture of {show(picture)} is shrunk {shrinking:.1f} times, which loses small objects"
            )
        return placement

    def _note(self, topic: str, cause: str) -> None:
        remedy = f"give a smaller {named('tile_size')}" if self.is_tiled else f"add {named('tiles', True)}"
        self.notes.setdefault(topic, f"{cause}. To find them, {remedy}")

    def _grown(self, picture: Size) -> Size:
        pairs = zip(picture, self.size, strict=True)
        width, height = (side + (usual - side) % self.info.stride for side, usual in pairs)
        check_elements((self.info.input_shape[0], height, width))
        return width, height


class Mirrored(Whole):
    """The whole picture, and its mirror image."""

    def views_of(self, pixels: Array) -> list[View]:
        placement = self._placement(size_of(pixels))
        return [View(pixels, placement), View(pixels, placement, mirrored=True)]


def is_recurrent(info: ModelInfo) -> bool:
    return any(role.startswith("state_") for role in info.outputs)


def can_tile(info: ModelInfo) -> bool:
    return info.task == "detect" and not is_recurrent(info)

"""For `views="saccade"`: two overviews of a picture, then crops where their boxes and attention maps point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dark2onnx.base.types import Array, Size
from dark2onnx.detection.decoding import Decoder, Found
from dark2onnx.detection.running import Outputs, View
from dark2onnx.detection.views import Whole, size_of
from dark2onnx.vision.placement import Placement

_SIDE = 255
CROP_SIZE = (_SIDE, _SIDE)

_OVERVIEW_SCORE = 0.3  # an overview's boxes count above this
_MOST_CROPS = 30
_LOOK_CLOSER_SCORE = 0.5
_LOWEST_ATTENTION = 0.3
_ATTENTION_MAPS = (("att0", 16, 1), ("att1", 8, 2), ("att2", 4, 4))  # output, stride, zoom gain


class Saccade(Whole):
    def views_of(self, pixels: Array) -> list[View]:
        return [View(*crop.cut(pixels), lowest_score=_OVERVIEW_SCORE) for crop in _overviews(size_of(pixels))]

    def closer_views(self, pixels: Array, views: list[View], outputs: list[Outputs], decoder: Decoder) -> list[View]:
        picture = size_of(pixels)
        found = decoder.candidates(views, outputs, picture, above=_LOOK_CLOSER_SCORE)
        return [View(*crop.cut(pixels)) for crop in _closer_crops(picture, found.boxes, outputs)]

    def merge(self, views: list[View], outputs: list[Outputs], picture: Size, decoder: Decoder) -> Found:
        candidates = decoder.candidates(views, outputs, picture)
        return decoder.detections(candidates, picture, clips=False)  # its authors clip nothing


@dataclass(frozen=True)
class Crop:
    """A square around a point of the picture, magnified by `zoom`."""

    x: float
    y: float
    zoom: float
    score: float = 1.0

    @property
    def side(self) -> int:
        return max(2, int(_SIDE / self.zoom))

    @property
    def origin(self) -> Array:
        return np.array([int(self.x) - self.side // 2, int(self.y) - self.side // 2])

    def cut(self, pixels: Array) -> tuple[Array, Placement]:
        """The part that lies inside the picture, and its place on the input."""
        centre = np.array([int(self.x), int(self.y)])
        scale = _SIDE / self.side
        start = self.origin.clip(0)
        stop = np.minimum(centre + self.side // 2, pixels.shape[1::-1]).clip(start)
        width, height = ((stop - start) * scale).astype(int).clip(1).tolist() if (stop > start).all() else (0, 0)
        left, top = (_SIDE // 2 - ((centre - start) * scale).astype(int)).tolist()
        origin_x, origin_y = (-self.origin * self.zoom).tolist()
        placement = Placement(CROP_SIZE, (width, height), (left, top), (origin_x, origin_y), (1 / self.zoom,) * 2)
        return pixels[start[1] : stop[1], start[0] : stop[0]], placement

    def covers(self, other: "Crop") -> bool:
        distance = min(abs(self.x - other.x), abs(self.y - other.y))  # its authors take the smaller of the two
        return distance <= 16 / self.zoom and 0.8 <= self.zoom / other.zoom <= 1.2


def _overviews(picture: Size) -> list[Crop]:
    return [Crop(picture[0] // 2, picture[1] // 2, side / max(picture)) for side in (192, _SIDE)]


def _closer_crops(picture: Size, boxes: Array, outputs: Sequence[Outputs]) -> list[Crop]:
    """Where to look next, given the overviews' best boxes in the picture's pixels and each overview's outputs."""
    proposals = list(_at_boxes(boxes))
    for overview, maps in zip(_overviews(picture), outputs, strict=True):
        proposals += _at_attention(overview, maps, picture)
    chosen: list[Crop] = []
    for proposal in sorted(proposals, key=lambda crop: -crop.score):
        if len(chosen) < _MOST_CROPS and not any(kept.covers(proposal) for kept in chosen):
            chosen.append(proposal)
    return chosen


def _at_boxes(boxes: Array) -> Iterator[Crop]:
    for left, top, right, bottom in boxes.tolist():
        longer = max(right - left, bottom - top, 1e-3)
        magnified = 192 if longer > 96 else 64 if longer > 32 else 24
        yield Crop((left + right) / 2, (top + bottom) / 2, magnified / longer)


def _at_attention(overview: Crop, outputs: Outputs, picture: Size) -> Iterator[Crop]:
    for name, stride, gain in _ATTENTION_MAPS:
        if overview.zoom > 2 or gain * overview.zoom > 4:
            continue
        attention = outputs.own(name)[0, 0]
        neighbourhood = sliding_window_view(np.pad(attention, 1), (3, 3)).max(axis=(2, 3))
        for row, column in np.argwhere((attention == neighbourhood) & (attention > _LOWEST_ATTENTION)):
            x, y = np.array([column, row]) * stride / overview.zoom + overview.origin
            if 0 <= x < picture[0] and 0 <= y < picture[1]:
                yield Crop(float(x), float(y), gain * overview.zoom, float(attention[row, column]))

"""What CornerNet does around its network: padding, mirroring, Saccade's crops and soft-NMS."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dark2onnx.base.errors import ModelError
from dark2onnx.base.types import Array, Size
from dark2onnx.model.info import ModelInfo
from dark2onnx.oracle.resizing import paste, prepare, resize

# From float images of one size to each one's outputs.
Run = Callable[[Sequence[Array]], list[dict[str, Array]]]

_CROP = 255
_MOST_CROPS = 30
_LOWEST_SOFT_SCORE = 0.001
_ATTENTION = (("att0", 16, 1), ("att1", 8, 2), ("att2", 4, 4))  # output, stride, zoom gain


def find_boxes(pixels: Array, info: ModelInfo, size: Size | None, run: Run) -> Array:
    """Rows of box, score and class, best first. Without `size`, the input grows to hold the picture."""
    if info.resize.views == "saccade":
        if size not in (None, (_CROP, _CROP)):
            raise ModelError(f"CornerNet-Saccade looks at crops of {_CROP}×{_CROP}. Convert it at that size to detect")
        rows = _saccade(pixels, run)
    else:
        image, placement = prepare(pixels, info.resize, size or (pixels.shape[1] | 127, pixels.shape[0] | 127))
        views = [image, image[:, :, ::-1]] if info.resize.views == "mirrored" else [image]
        found = [_valid(outputs) for outputs in run(views)]
        for mirrored in found[1:]:
            mirrored[:, [0, 2]] = image.shape[2] - mirrored[:, [2, 0]]
        rows = np.concatenate(found)
        rows[:, :4] = placement.clip(placement.restore(rows[:, :4]))
    kept = [soft_nms(rows[rows[:, 5] == label], info.nms.soft_sigma or 0.5) for label in np.unique(rows[:, 5])]
    rows = np.concatenate([rows[:0], *kept])
    return rows[np.argsort(-rows[:, 4], kind="stable")]


def _valid(outputs: Mapping[str, Array], lowest: float = 0) -> Array:
    return outputs["output0"][outputs["output0"][:, 4] > lowest]


def soft_nms(rows: Array, sigma: float) -> Array:
    """Gaussian soft-NMS on rows of one class that start with box and score. Sides count both end pixels."""
    waiting, kept = rows.copy(), [rows[:0]]
    while len(waiting):
        index = waiting[:, 4].argmax()
        best, waiting = waiting[index], np.delete(waiting, index, axis=0)
        kept.append(best[None])
        shared = (
            (np.minimum(best[2:4], waiting[:, 2:4]) - np.maximum(best[:2], waiting[:, :2]) + 1).clip(0).prod(axis=1)
        )
        union = (best[2:4] - best[:2] + 1).prod() + (waiting[:, 2:4] - waiting[:, :2] + 1).prod(axis=1) - shared
        waiting[:, 4] *= np.exp(-np.square(shared / union) / sigma)
        waiting = waiting[(shared == 0) | (waiting[:, 4] >= _LOWEST_SOFT_SCORE)]
    return np.concatenate(kept)


@dataclass(frozen=True)
class Glimpse:
    """A place worth a closer look."""

    x: float
    y: float
    zoom: float
    score: float = 1.0

    @property
    def side(self) -> int:
        return max(2, int(_CROP / self.zoom))

    @property
    def origin(self) -> Array:
        return np.array([int(self.x) - self.side // 2, int(self.y) - self.side // 2])

    def crop(self, pixels: Array) -> Array:
        centre, scale = np.array([int(self.x), int(self.y)]), _CROP / self.side
        start, stop = self.origin.clip(0), np.minimum(centre + self.side // 2, pixels.shape[1::-1])
        if (stop <= start).any():
            return np.zeros((3, _CROP, _CROP), np.float32)
        width, height = ((stop - start) * scale).astype(int).clip(1)
        left, top = _CROP // 2 - ((centre - start) * scale).astype(int)
        inside = resize(pixels[start[1] : stop[1], start[0] : stop[0]], (width, height), aligned_corners=False)
        return paste(inside, (left, top), (_CROP, _CROP), 0)

    def to_picture(self, rows: Array) -> Array:
        return np.column_stack([rows[:, :4] / self.zoom + np.tile(self.origin, 2), rows[:, 4:]]).astype(np.float32)

    def covers(self, other: "Glimpse") -> bool:
        # Upstream takes the smaller of the two distances.
        return (
            min(abs(self.x - other.x), abs(self.y - other.y)) <= 16 / self.zoom and 0.8 <= self.zoom / other.zoom <= 1.2
        )


def _saccade(pixels: Array, run: Run) -> Array:
    height, width = pixels.shape[:2]
    overviews = [Glimpse(width // 2, height // 2, side / max(height, width)) for side in (192, _CROP)]
    seen = list(zip(overviews, run([view.crop(pixels) for view in overviews]), strict=True))
    first = np.concatenate([view.to_picture(_valid(outputs, 0.3)) for view, outputs in seen])
    proposals = [
        *_at_boxes(first),
        *(item for view, outputs in seen for item in _attended(view, outputs, width, height)),
    ]
    chosen: list[Glimpse] = []
    for proposal in sorted(proposals, key=lambda glimpse: -glimpse.score):
        if len(chosen) < _MOST_CROPS and not any(kept.covers(proposal) for kept in chosen):
            chosen.append(proposal)
    closer = zip(chosen, run([view.crop(pixels) for view in chosen]), strict=True)
    return np.concatenate([first, *(view.to_picture(_valid(outputs)) for view, outputs in closer)])


def _at_boxes(rows: Array) -> Iterator[Glimpse]:
    for left, top, right, bottom in rows[rows[:, 4] > 0.5, :4].tolist():
        longer = max(right - left, bottom - top, 1e-3)
        yield Glimpse(
            (left + right) / 2, (top + bottom) / 2, (192 if longer > 96 else 64 if longer > 32 else 24) / longer
        )


def _attended(view: Glimpse, outputs: Mapping[str, Array], width: int, height: int) -> Iterator[Glimpse]:
    for name, stride, gain in _ATTENTION:
        if view.zoom > 2 or gain * view.zoom > 4:
            continue
        attention = outputs[name][0]
        neighbourhood = sliding_window_view(np.pad(attention, 1), (3, 3)).max(axis=(2, 3))
        for row, column in np.argwhere((attention == neighbourhood) & (attention > 0.3)):
            x, y = np.array([column, row]) * stride / view.zoom + view.origin
            if 0 <= x < width and 0 <= y < height:
                yield Glimpse(float(x), float(y), gain * view.zoom, float(attention[row, column]))

"""Small objects in large pictures: the whole picture and overlapping tiles of it, each looked at as a picture."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.detection.decoding import Decoder, Found
from dark2onnx.detection.running import Runner
from dark2onnx.detection.stitching import stitch
from dark2onnx.detection.views import Whole, size_of
from dark2onnx.ir.ops import show
from dark2onnx.vision.parallel import in_order
from dark2onnx.vision.placement import Region

_LEAST_OVERLAP = 0.2  # of a tile's side


@dataclass(frozen=True)
class Tiles:
    """Tiles of `size`, in the picture's pixels. `whole` says how the network sees each."""

    whole: Whole
    size: Size
    _in_progress: set[object] = field(default_factory=set)  # a token for each picture

    def __str__(self) -> str:
        return f"{self.whole} in tiles of {show(self.size)}"

    @property
    def notes(self) -> dict[str, str]:
        return self.whole.notes

    def pictures_per_batch(self, batch: int) -> int:
        return 1

    def find(self, pictures: Sequence[Array], runner: Runner, decoder: Decoder) -> Iterator[Found]:
        for pixels in pictures:
            regions = tile_regions(size_of(pixels), self.size)
            if len(regions) == 1:
                yield from self.whole.find([pixels], runner, decoder)
                continue
            regions.insert(0, (0, 0, *size_of(pixels)))
            self._in_progress.add(token := object())
            try:
                parts = self._find_in(pixels, regions, runner, decoder)
            finally:
                self._in_progress.remove(token)
            start = perf_counter()
            found = stitch(parts, np.array(regions), decoder)
            runner.timings.add(decode=perf_counter() - start)
            yield found

    def _find_in(self, pixels: Array, regions: list[Region], runner: Runner, decoder: Decoder) -> list[Found]:
        """A batch of regions at a time, on this picture's share of the workers."""
        # Every view has the input's size, or else the memory of a run would follow the picture's.
        views = replace(self.whole, grows=False, feeds_pictures=False)
        unlimited = copy.copy(decoder)
        if not views.info.layout.suppresses:  # a graph's own NMS may have no room beyond the limit
            unlimited.limit = None

        def find_batch(start: int) -> list[Found]:
            batch = regions[start : start + runner.batch]
            parts = [pixels[top:bottom, left:right] for left, top, right, bottom in batch]
            return list(views.find(parts, runner, unlimited))

        threads = math.ceil(runner.workers / len(self._in_progress))
        batches = in_order(find_batch, range(0, len(regions), runner.batch), threads)
        return [found for batch in batches for found in batch]


def tile_regions(picture: Size, tile: Size) -> list[Region]:
    """As few tiles as cover the picture with enough overlap, evenly spaced, row by row."""
    columns, rows = map(_spans, picture, tile)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    if length <= side:
        return [(0, length)]
    steps = math.ceil((length - side) / (side * (1 - _LEAST_OVERLAP)))
    starts = (round(step * (length - side) / steps) for step in range(steps + 1))
    return [(start, start + side) for start in starts]

"""The inputs on which precisions are calibrated and checked."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Array, PathLike, Size
from dark2onnx.conversion.feeds import typical_feed
from dark2onnx.inspection import summarise
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan
from dark2onnx.vision.pictures.arrays import synthetic_picture
from dark2onnx.vision.pictures.finding import find_pictures
from dark2onnx.vision.reading import read_all
from dark2onnx.vision.resizing import as_input, prepare

Feed = Mapping[str, Array]
Item = TypeVar("Item")

# Large networks get fewer pictures, so that one pass over them stays near this much arithmetic.
_BFLOPS_A_PASS = 4000
_FEWEST_PICTURES, _MOST_PICTURES = 32, 128
_SYNTHETIC_PICTURES = 2  # the first of those that `verify` uses


class Inputs:
    """The calibration pictures, or synthetic ones where there are none. They are held at the network's size."""

    def __init__(self, network: Network, plan: BuildPlan, calibration: PathLike | None, threads: int | None) -> None:
        self._network, self._plan, self._batch = network, plan, plan.checked_batch(None)
        self._threads = threads
        self.bflops = max(summarise(network).bflops, 1e-3)  # of one picture
        # Gives the states of a recurrent network, and all of a flat input.
        self._template = typical_feed(network, plan)
        self._synthetic: list[Array] = []
        self._given: list[Array] = []
        if size := network.size:
            channels = network.input_shape[0]
            drawn = (synthetic_picture(seed, size, channels) for seed in range(_SYNTHETIC_PICTURES))
            self._synthetic = [self._fitted(pixels, size) for pixels in drawn]
            self._given = [] if calibration is None else self._read(calibration, size)
        elif calibration is not None:
            raise OptionError("--calibration takes pictures, and this network has a flat input")

    def describe(self) -> str:
        if self._given:
            return f"{len(self._given)} pictures" if self._given[1:] else "1 picture"
        return f"{len(self._synthetic)} synthetic pictures" if self._synthetic else "a random input"

    def feeds(self, most: int | None = None) -> Iterator[Feed]:
        """For all pictures, or for at most this many of them, evenly spread."""
        pictures = self._given or self._synthetic
        return self._batches(_spread(pictures, most or len(pictures)))

    def synthetic_feeds(self) -> Iterator[Feed]:
        return self._batches(self._synthetic)

    def _batches(self, pictures: Sequence[Array]) -> Iterator[Feed]:
        if not pictures:
            yield self._template
        for start in range(0, len(pictures), self._batch):
            # The last batch is filled up from the first pictures.
            batch = [pictures[index % len(pictures)] for index in range(start, start + self._batch)]
            fed = as_input(np.stack(batch, dtype=np.float32), self._plan)
            yield {**self._template, self._plan.input_name: fed}

    def _read(self, source: PathLike, size: Size) -> list[Array]:
        most = int(np.clip(_BFLOPS_A_PASS / self.bflops, _FEWEST_PICTURES, _MOST_PICTURES))
        files, channels = _spread(list(find_pictures([source])), most), self._network.input_shape[0]
        frames = read_all(files, channels, lambda pixels: self._fitted(pixels, size), self._threads)
        return list(islice(frames, most))  # one file may hold many

    def _fitted(self, pixels: Array, size: Size) -> Array:
        return prepare(pixels, self._network.resize, size)[0].astype(np.float16)


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]

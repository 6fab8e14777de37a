"""The inputs on which precisions are calibrated and checked."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Array, Size
from dark2onnx.inspection import summarise
from dark2onnx.ir.network import Network
from dark2onnx.model.options import Options
from dark2onnx.verification.feeds import make_feeds
from dark2onnx.vision.finding import find_pictures
from dark2onnx.vision.pictures import synthetic_picture
from dark2onnx.vision.reading import read_all
from dark2onnx.vision.resizing import as_input, prepare

Feed = Mapping[str, Array]

# Large networks get fewer pictures, so that one pass over them stays near this much arithmetic.
_BFLOPS_A_PASS = 4000
_FEWEST_PICTURES, _MOST_PICTURES = 32, 128
_SYNTHETIC_PICTURES = 4


class Inputs:
    """The calibration pictures, or synthetic ones where there are none. They are held at the network's size."""

    def __init__(self, network: Network, options: Options) -> None:
        if options.calibration is not None and network.size is None:
            raise OptionError("--calibration takes pictures, and this network has a flat input")
        self._options, self._batch = options, options.checked_batch(None)
        self.bflops = max(summarise(network).bflops, 1e-3) * self._batch  # of one feed
        # Gives the states of a recurrent network, and all of a flat input.
        self._template = next(make_feeds(replace(network, dynamic_size=False), replace(options, batch=self._batch)))
        self._pictures = [] if network.size is None else _pictures(network, network.size, options)

    def describe(self) -> str:
        if not self._pictures:
            return "a random input"
        kind = "synthetic picture" if self._options.calibration is None else "picture"
        return f"{len(self._pictures)} {kind}{'s' if self._pictures[1:] else ''}"

    def feeds(self, pictures: int | None = None) -> Iterator[Feed]:
        """For all pictures, or for this many of them, evenly spread. The last batch is filled up from the start."""
        if not self._pictures:
            yield self._template
            return
        chosen = _spread(len(self._pictures), pictures or len(self._pictures))
        for batch in np.resize(chosen, (-(-len(chosen) // self._batch), self._batch)):
            images = np.stack([self._pictures[index] for index in batch], dtype=np.float32)
            yield {**self._template, self._options.input_name: as_input(images, self._options)}


def _pictures(network: Network, size: Size, options: Options) -> list[Array]:
    channels = network.input_shape[0]

    def fitted(pixels: Array) -> Array:
        return prepare(pixels, network.resize, size)[0].astype(np.float16)

    if options.calibration is None:
        return [fitted(synthetic_picture(seed, size, channels)) for seed in range(_SYNTHETIC_PICTURES)]
    found = list(find_pictures([options.calibration]))
    most = int(np.clip(_BFLOPS_A_PASS / max(summarise(network).bflops, 1), _FEWEST_PICTURES, _MOST_PICTURES))
    frames = read_all([found[index] for index in _spread(len(found), most)], channels, fitted, options.threads)
    return list(islice(frames, most))  # one file may hold many


def _spread(count: int, most: int) -> list[int]:
    """At most this many indices below `count`, at even distances."""
    most = min(most, count)
    return [number * count // most for number in range(most)]

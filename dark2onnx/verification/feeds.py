"""Inputs on which to compare: the user's pictures, or seeded picture-like ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.inspection import summarise
from dark2onnx.ir.network import Network
from dark2onnx.model.options import Options
from dark2onnx.oracle.resizing import as_input, prepare
from dark2onnx.vision.pictures import Picture, read_picture, synthetic_picture

_LIGHT_BFLOPS = 30  # below this, a second picture costs next to nothing


def make_feeds(network: Network, options: Options, pictures: Sequence[Picture] = ()) -> Iterator[dict[str, Array]]:
    """Whatever is dynamic varies from one feed to the next, and no two items of a batch are alike."""
    rng = np.random.default_rng(0)
    varies = options.batch == "dynamic" or options.input == "picture" or network.dynamic_size
    is_light = options.batch == 1 and summarise(network).bflops < _LIGHT_BFLOPS
    for number in range(max(len(pictures), 2 if varies or (is_light and not pictures) else 1)):
        batch = options.batch if isinstance(options.batch, int) else 2 - number % 2
        if network.size is None:
            fed = rng.random((batch, *network.input_shape), np.float32)
        else:
            fed = _pictures(network, options, _size(network, network.size, number), batch, number, pictures)
        states = {name: rng.uniform(-0.5, 0.5, (batch, *network.shapes[name])) for name in network.states}
        yield {options.input_name: fed} | {name: state.astype(np.float32) for name, state in states.items()}


def _size(network: Network, nominal: Size, number: int) -> Size:
    grow = network.stride * (number % 2) if network.dynamic_size else 0
    return nominal[0] + 2 * grow, nominal[1] + grow


def _pictures(
    network: Network, options: Options, size: Size, batch: int, number: int, given: Sequence[Picture]
) -> Array:
    channels = network.input_shape[0]
    if given:
        first = read_picture(given[number % len(given)], channels)
        if number >= len(given) and options.input == "picture":
            first = first.transpose(1, 0, 2)  # a second size
        items = [np.roll(first, item * first.shape[1] // batch, axis=1) for item in range(batch)]
    else:
        wide, tall = (size[0] * 3 // 2 + 1, size[1] + 2), (size[0] * 2 // 3 + 1, size[1] * 5 // 4 + 1)
        own_size = (wide, tall)[number] if options.input == "picture" else size
        items = [synthetic_picture(number * batch + item, own_size, channels) for item in range(batch)]
    if options.input == "picture":
        return np.stack(items)
    return as_input(np.stack([prepare(item, network.resize, size)[0] for item in items]), options)


def crowded_candidates(shape: tuple[int, ...], size: Size) -> Array:
    """A detector's [B, 4 + classes, N] result with many rival boxes, to give an NMS tail real work."""
    rng = np.random.default_rng(0)
    batch, rows, count = shape
    objects = rng.uniform([0.1, 0.1, 0.1, 0.1], [0.9, 0.9, 0.4, 0.4], (12, 4))
    boxes = objects[rng.integers(12, size=(batch, count))] * rng.uniform(0.8, 1.2, (batch, count, 4)) * np.tile(size, 2)
    scores = np.zeros((batch, count, rows - 4))
    for item in scores:
        chosen = rng.choice(count, min(count, 80), replace=False).repeat(2)
        item[chosen, rng.integers(min(rows - 4, 3), size=len(chosen))] = rng.random(len(chosen))
    return np.concatenate([boxes, scores], axis=2).transpose(0, 2, 1).astype(np.float32)

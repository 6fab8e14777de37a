"""Inputs on which to compare: the user's pictures, or seeded picture-like ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from dark2onnx.base.types import Array, Size
from dark2onnx.inspection import summarise
from dark2onnx.ir.network import Network
from dark2onnx.model.plan import BuildPlan
from dark2onnx.oracle.resizing import as_input, prepare
from dark2onnx.verification.memory import check_memory
from dark2onnx.vision.pictures.arrays import Picture, read_picture, synthetic_picture

_LIGHT_BFLOPS = 30  # below this, a second picture costs next to nothing
_DYNAMIC_BATCHES = (2, 1)


def make_feeds(network: Network, plan: BuildPlan, pictures: Sequence[Picture] = ()) -> Iterator[dict[str, Array]]:
    """Whatever is dynamic varies from one feed to the next, and no two items of a batch are alike."""
    rng = np.random.default_rng(0)
    varies = plan.batch == "dynamic" or plan.input == "picture" or network.dynamic_size
    is_light = plan.batch == 1 and summarise(network).bflops < _LIGHT_BFLOPS
    fewest = 2 if varies or (is_light and not pictures) else 1
    for number in range(max(len(pictures), fewest)):
        batch = plan.batch if isinstance(plan.batch, int) else _DYNAMIC_BATCHES[number % 2]
        check_memory(network, batch)
        if network.size is None:
            fed = rng.random((batch, *network.input_shape), np.float32)
        else:
            fed = _pictures(network, plan, _size(network, network.size, number), batch, number, pictures)
        states = {name: rng.uniform(-0.5, 0.5, (batch, *network.shapes[name])) for name in network.states}
        yield {plan.input_name: fed} | {name: state.astype(np.float32) for name, state in states.items()}


def _size(network: Network, nominal: Size, number: int) -> Size:
    if network.dynamic_size and number % 2:
        return nominal[0] + 2 * network.stride, nominal[1] + network.stride
    return nominal


def _pictures(
    network: Network, plan: BuildPlan, size: Size, batch: int, number: int, given: Sequence[Picture]
) -> Array:
    channels = network.input_shape[0]
    if given:
        first = read_picture(given[number % len(given)], channels)
        if plan.input == "picture":
            check_memory(network, batch, first.nbytes)
        if number >= len(given) and plan.input == "picture":
            first = first.transpose(1, 0, 2)  # a second size
        items = [np.roll(first, item * first.shape[1] // batch, axis=1) for item in range(batch)]
    else:
        wide, tall = (size[0] * 3 // 2 + 1, size[1] + 2), (size[0] * 2 // 3 + 1, size[1] * 5 // 4 + 1)
        own_size = (wide, tall)[number] if plan.input == "picture" else size
        items = [synthetic_picture(number * batch + item, own_size, channels) for item in range(batch)]
    if plan.input == "picture":
        return np.stack(items)
    return as_input(np.stack([prepare(item, network.resize, size)[0] for item in items]), plan)

"""Winograd layer by layer: each shape of convolution is timed by itself, direct and in the forms that may suit it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import IR_VERSION, OPSET, Emitter
from dark2onnx.compiler.export import export
from dark2onnx.compiler.passes.runner import bound, run_passes
from dark2onnx.compiler.passes.stay_in_rows import stay_in_rows
from dark2onnx.compiler.passes.winograd import ConvShape, winograd, winograd_layers
from dark2onnx.compiler.surgery import Tensor, typed
from dark2onnx.conversion.tuning.estimate import relative_cost
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.plan import BuildPlan
from dark2onnx.model.tuning import Strips, Tile, Winograd
from dark2onnx.runtime.timing import Runnable, Stopwatch

Savings = dict[Winograd, float]  # seconds saved against the direct convolution, which may be negative

_FEWEST_MULTIPLICATIONS = 10_000_000  # below this, starting Winograd's dozen nodes takes what it saves
_MOST_SHAPES = 20
_TILES_TO_TIME = 3
_MOST_TILES_TO_SPLIT = 200
_STRIP_BYTES = (1 << 22, 1 << 20)  # for a cache that is shared between cores, and for one that is not
_FEWEST_TILES_IN_A_STRIP = 48
_HOPELESS = 1.5  # times the direct convolution, for the first forms
_LEAST_GAIN = 0.04  # of the direct convolution's time
_PATIENCE = 0.4
_EDGE_CHANNELS = 4


def time_layers(
    layers: Mapping[str, ConvShape], provider: ProviderName, stopwatch: Stopwatch, progress: Callable[[str], None]
) -> dict[ConvShape, Savings]:
    """The forms that gain, for the shapes that could gain most."""
    counts = Counter(shape for shape in layers.values() if _may_gain(shape))
    shapes = sorted(counts, key=lambda shape: shape.multiplications * counts[shape], reverse=True)[:_MOST_SHAPES]
    savings = {}
    for number, shape in enumerate(shapes, 1):
        progress(f"{provider}: Winograd, layer shape {number} of {len(shapes)}")
        savings[shape] = _time_forms(shape, provider, stopwatch)
    return savings


def choose_forms(
    layers: Mapping[str, ConvShape], savings: Mapping[ConvShape, Savings], seconds_per_byte: float, room: int
) -> dict[str, Winograd]:
    """The form that saves most once its added bytes are paid for. Their price rises until they fit in `room`."""

    def best_form(shape: ConvShape) -> Winograd | None:
        gains = {
            form: saved - seconds_per_byte * shape.added_bytes(form.tile)
            for form, saved in savings.get(shape, {}).items()
        }
        return max((form for form in gains if gains[form] > 0), key=gains.__getitem__, default=None)

    while True:
        forms = {name: form for name, shape in layers.items() if (form := best_form(shape))}
        if not forms or sum(layers[name].added_bytes(form.tile) for name, form in forms.items()) <= room:
            return forms
        seconds_per_byte *= 1.25


def _may_gain(shape: ConvShape) -> bool:
    """On a CPU with narrow vectors, where Winograd gains most."""
    best = min(relative_cost(shape, tile, 8) for tile in get_args(Tile))
    return best < 0.8 and shape.multiplications >= _FEWEST_MULTIPLICATIONS


def _time_forms(shape: ConvShape, provider: ProviderName, stopwatch: Stopwatch) -> Savings:
    """One choice at a time: how the products are arranged, then the tile, then the strips."""
    feed = {"x": np.random.default_rng(0).random((1, _EDGE_CHANNELS, shape.height, shape.width), np.float32)}
    models: dict[Winograd | None, Runnable] = {}
    ratios: dict[Winograd, float] = {}

    def fastest(forms: Iterable[Winograd]) -> tuple[Winograd, float]:
        """The fastest of these, and the seconds of the direct convolution."""
        nonlocal models
        rivals = list(dict.fromkeys(forms))
        models = {
            form: models.get(form) or Runnable(partial(_layer_alone, shape, form), feed, provider)
            for form in (None, *rivals)
        }
        direct, *seconds = stopwatch.race(list(models.values()), _PATIENCE)
        ratios.update({form: taken / direct for form, taken in zip(rivals, seconds, strict=True)})
        return min(rivals, key=ratios.__getitem__), direct

    tiles = sorted(get_args(Tile), key=lambda tile: relative_cost(shape, tile, 8) * relative_cost(shape, tile, 16))
    splits = (False, True) if shape.tiles(tiles[0]) <= _MOST_TILES_TO_SPLIT else (False,)
    best, direct = fastest(
        Winograd(tile=tiles[0], one_step=one, split=split) for one in (False, True) for split in splits
    )
    if ratios[best] < _HOPELESS:
        best, direct = fastest(replace(best, tile=tile) for tile in tiles[:_TILES_TO_TIME])
        if strips := _strips_to_time(shape, best):
            best, direct = fastest(replace(best, strips=count) for count in (1, *strips))
    return {form: (1 - ratio) * direct for form, ratio in ratios.items() if ratio < 1 - _LEAST_GAIN}


def _strips_to_time(shape: ConvShape, form: Winograd) -> list[Strips]:
    tiles = shape.tiles(form.tile)
    transformed_bytes = 4 * (form.tile + 2) ** 2 * tiles * max(shape.channels, shape.filters)
    allowed = [count for count in get_args(Strips) if count == 1 or tiles // count >= _FEWEST_TILES_IN_A_STRIP]
    fitting = (next((n for n in allowed if transformed_bytes <= n * size), allowed[-1]) for size in _STRIP_BYTES)
    return [count for count in fitting if count > 1 and not form.split]


def _layer_alone(shape: ConvShape, form: Winograd | None) -> onnx.ModelProto:
    """A convolution between two cheap ones, which give it the layout and the warm input that it has in a network."""
    graph = gs.Graph(name="layer", opset=OPSET, ir_version=IR_VERSION)
    emit = Emitter(graph, "layer")
    sides = [shape.height, shape.width]

    def convolve(x: Tensor, filters: int, size: int) -> Tensor:
        weights = np.full((filters, x.shape[1], size, size), 0.01, np.float32)
        geometry = {"kernel_shape": (size, size), "strides": (1, 1), "dilations": (1, 1), "pads": (size // 2,) * 4}
        linear = typed(emit("Conv", x, weights, np.ones(filters), group=1, **geometry), [1, filters, *sides])
        return typed(emit("LeakyRelu", linear, alpha=0.1), linear.shape)

    graph.inputs.append(typed(gs.Variable("x"), [1, _EDGE_CHANNELS, *sides]))
    layer = convolve(convolve(graph.inputs[0], shape.channels, 1), shape.filters, 3)
    graph.outputs.append(convolve(layer, _EDGE_CHANNELS, 1))
    if form:
        run_passes(graph, [bound(winograd, forms=dict.fromkeys(winograd_layers(graph), form)), stay_in_rows])
    return export(graph, BuildPlan())

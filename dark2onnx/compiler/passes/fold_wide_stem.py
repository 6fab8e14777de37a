"""Turn a wide first convolution of stride 2, such as YOLOv5's 6×6, into SpaceToDepth and one of half the width.

ONNX Runtime's INT8 kernels pay for each position in the window, whether it has 3 channels or 12.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.int8_pairs import Statistics
from dark2onnx.compiler.passes.linear import parameters, set_parameters
from dark2onnx.compiler.surgery import is_static, nodes_of

_MOST_CHANNELS = 4
_NARROWEST = 6


def fold_wide_stem(graph: gs.Graph, chosen: Collection[str], statistics: dict[str, Statistics]) -> None:
    """Adds the statistics of the new tensor."""
    for conv in nodes_of(graph, "Conv"):
        if conv.name not in chosen or not _is_wide_stem(conv):
            continue
        emit, (weights, bias), of_input = Emitter(graph), parameters(conv), statistics[conv.inputs[0].name]
        filters, channels, height, width = weights.shape
        # SpaceToDepth orders its channels by row in the block, by column in the block, and then as they were.
        blocks = weights.reshape(filters, channels, height // 2, 2, width // 2, 2).transpose(0, 3, 5, 1, 2, 4)
        set_parameters(emit, conv, blocks.reshape(filters, 4 * channels, height // 2, width // 2), bias)
        conv.inputs[0] = emit("SpaceToDepth", conv.inputs[0], blocksize=2)
        halved = {key: tuple(length // 2 for length in conv.attrs[key]) for key in ("kernel_shape", "strides", "pads")}
        conv.attrs = {**conv.attrs, **halved}
        lows, highs, means = (np.tile(array, 4) for array in (of_input.lows, of_input.highs, of_input.means))
        statistics[conv.inputs[0].name] = replace(of_input, lows=lows, highs=highs, means=means)


def _is_wide_stem(conv: gs.Node) -> bool:
    attrs = conv.attrs
    shape = conv.inputs[0].shape
    if shape is None or not is_static(shape[2:]):  # an odd side could not be folded
        return False
    is_plain = attrs["group"] == 1 and tuple(attrs["dilations"]) == (1, 1) and tuple(attrs["strides"]) == (2, 2)
    is_wide = conv.inputs[1].shape[1] <= _MOST_CHANNELS and min(attrs["kernel_shape"]) >= _NARROWEST
    is_even = all(length % 2 == 0 for length in (*shape[2:], *attrs["kernel_shape"], *attrs["pads"]))
    return bool(is_plain and is_wide and is_even)

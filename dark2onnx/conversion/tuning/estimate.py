"""What Winograd should gain, from a layer's shape alone: this says what is worth timing, or stands in for timing."""

from typing import Any

import msgspec
import numpy as np

from dark2onnx.compiler.passes.winograd import ConvShape
from dark2onnx.conversion.assembly import Assembler
from dark2onnx.model.tuning import CpuBlock, Tile, Tuning, Winograd
from dark2onnx.planning.request import BuildRequest
from dark2onnx.planning.resolve import plan_for

# In multiply-adds: the cost of passing one value through the transforms, and of fetching one weight. They were
# measured in ONNX Runtime, on a Zen 1 for 8 and on a Zen 5 for 16.
_OVERHEADS = {8: (38, 4), 16: (120, 18)}
_WORTHWHILE = 0.85
# With so few tiles, repacking the weights on every run costs more than a separate, prepacked product per position.
_FEW_TILES = 64
_UNTIMED_TILES: tuple[Tile, ...] = (2, 3, 4, 5)


def relative_cost(shape: ConvShape, tile: int, block: CpuBlock) -> float:
    """Winograd's time over that of the direct convolution."""
    per_value, per_weight = _OVERHEADS[block]
    products = (shape.tiles(tile) + per_weight) * shape.channels * shape.filters
    transforms = shape.tiles(tile) * (shape.channels + shape.filters) * per_value
    return (tile + 2) ** 2 * (products + transforms) / shape.multiplications


def estimated_rewrites(assembler: Assembler, request: BuildRequest, block: CpuBlock) -> dict[str, Any]:
    """For ONNX Runtime on a CPU that is not at hand. Winograd goes only where it should gain clearly."""
    rewrites = {"merge_linear_convs": True, "pad_channels": block, "mish_without_softplus": True, "stay_in_rows": True}
    layers, room = assembler.room_for_winograd(plan_for(assembler.network, request, Tuning(rewrites=rewrites)))
    forms = {}
    for name, shape in layers.items():
        cost, tile = min((relative_cost(shape, tile, block), tile) for tile in _UNTIMED_TILES)
        if cost <= _WORTHWHILE and shape.added_bytes(tile) <= room:
            forms[name] = Winograd(tile=tile, one_step=block == 16, split=shape.tiles(tile) <= _FEW_TILES)
            room -= shape.added_bytes(tile)
    return rewrites | ({"winograd": msgspec.to_builtins(forms)} if forms else {})


def block_of_this_cpu() -> CpuBlock:
    features = np.show_config("dicts")["SIMD Extensions"]
    return 16 if {"AVX512F", "X86_V4"} & {*features["baseline"], *features.get("found", ())} else 8

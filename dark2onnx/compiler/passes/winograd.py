"""3×3 convolutions by Winograd's minimal filtering, where a cost rule says that it wins.

A tile of m×m outputs takes (m + 2)² multiplications per filter and channel in place of 9m². The maps are kept as rows
of channels, so that cutting tiles is a copy of whole rows and all the arithmetic is matrix products.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base import limits
from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_plain_conv, parameters
from dark2onnx.compiler.passes.rows import is_fixed_map, replace_with_rows, to_rows
from dark2onnx.compiler.surgery import Tensor, constant_bytes, nodes_of

# Interpolation points by tile size, chosen for low rounding error. Larger tiles add error and size, but no speed.
_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 0.5), 4: (0, 0.625, -0.625, 1.5, -1.5), 5: (0, 0.6, -0.6, 1.2, -1.2, 2.5)}
# By vector width, in multiply-adds: the cost of passing one value through the transforms, and of fetching one weight.
_OVERHEADS = {8: (38, 4), 16: (64, 10)}
_WORTHWHILE = 0.85
# With so few tiles, repacking the weights on every run costs more than a separate, prepacked product per position.
_FEW_TILES = 64
_MODEL_BUDGET = limits.MODEL_BYTES * 3 // 4


@dataclass(frozen=True)
class _Tiling:
    tile: int
    height: int
    width: int

    @property
    def span(self) -> int:
        return self.tile + 2

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.height // self.tile), -(-self.width // self.tile)

    @property
    def tiles(self) -> int:
        return self.grid[0] * self.grid[1]

    def cost(self, channels: int, filters: int, block: int) -> float:
        """Relative to the direct convolution."""
        per_value, per_weight = _OVERHEADS[block]
        per_position = (self.tiles + per_weight) * channels * filters + self.tiles * (channels + filters) * per_value
        return self.span**2 * per_position / (9 * channels * filters * self.height * self.width)

    def input_pixels(self) -> Array:
        """For each position in a tile, then each tile, the pixel to read. Padding points one past the last pixel."""
        i, j, row, column = np.indices((self.span, self.span, *self.grid))
        y, x = row * self.tile + i - 1, column * self.tile + j - 1
        inside = (y >= 0) & (y < self.height) & (x >= 0) & (x < self.width)
        return np.where(inside, y * self.width + x, self.height * self.width).ravel().astype(np.int32)

    def output_places(self) -> Array:
        """For each pixel, its place among the results, which are ordered like the inputs."""
        (row, i), (column, j) = (np.divmod(axis, self.tile) for axis in np.indices((self.height, self.width)))
        return np.ravel_multi_index((i, j, row, column), (self.tile, self.tile, *self.grid)).ravel().astype(np.int32)


@cache
def _transforms(tile: int) -> tuple[Array, Array, Array]:
    """Toom-Cook's matrices for the data, the kernel and the result: y = result · ((kernel · g) ⊙ (data · d))."""

    def evaluation(terms: int) -> Array:
        """Of a polynomial at the points, and at infinity."""
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T


def winograd(graph: gs.Graph, block: int) -> int:
    emit, size, count = Emitter(graph), constant_bytes(graph), 0
    tables: dict[_Tiling, tuple[Tensor, Tensor]] = {}
    for conv in nodes_of(graph, "Conv"):
        if not is_plain_conv(conv, 3) or not is_fixed_map(conv.inputs[0]) or not is_fixed_map(conv.outputs[0]):
            continue
        weights, bias = parameters(conv)
        filters, channels = weights.shape[:2]
        tilings = [_Tiling(tile, *conv.outputs[0].shape[2:]) for tile in _POINTS]
        cost, tiling = min(((item.cost(channels, filters, block), item) for item in tilings), key=lambda pair: pair[0])
        growth = weights.nbytes * (tiling.span**2 - 9) // 9
        if cost > _WORTHWHILE or size + growth > _MODEL_BUDGET:
            continue
        emit.near(conv)
        if tiling not in tables:
            tables[tiling] = emit.tensor(tiling.input_pixels(), "Tiles"), emit.tensor(tiling.output_places(), "Pixels")
        rows = _convolve(emit, to_rows(emit, conv.inputs[0]), weights, tiling, *tables[tiling])
        replace_with_rows(emit, conv.outputs[0], emit("Add", rows, bias))
        size, count = size + growth, count + 1
    return count


def _convolve(emit: Emitter, rows: Tensor, weights: Array, tiling: _Tiling, cut: Tensor, join: Tensor) -> Tensor:
    (filters, channels), span = weights.shape[:2], tiling.span
    data, kernel, result = _transforms(tiling.tile)

    def both_axes(matrix: Array, x: Tensor) -> Tensor:
        down = emit("MatMul", matrix, emit("Reshape", x, [0, span, -1]))
        return emit("MatMul", matrix, emit("Reshape", down, [0, len(matrix), span, -1]))

    pixels = emit("Pad", emit("Reshape", rows, [-1, tiling.height * tiling.width, channels]), [0, 0, 0, 0, 1, 0])
    spectra = emit("Reshape", both_axes(data, emit("Gather", pixels, cut, axis=1)), [0, span**2, -1, channels])
    taps = weights.transpose(2, 3, 1, 0).reshape(9, -1)
    kernels = (np.kron(kernel, kernel) @ taps).astype(np.float32).reshape(span**2, channels, filters)
    if tiling.tiles <= _FEW_TILES:
        parts = zip(emit.several("Split", span**2, spectra, axis=1), kernels, strict=True)
        products = emit("Concat", *(emit("MatMul", part, matrix) for part, matrix in parts), axis=1)
    else:
        products = emit("MatMul", spectra, kernels)
    tiles = emit("Reshape", both_axes(result, products), [0, -1, filters])
    return emit("Reshape", emit("Gather", tiles, join, axis=1), [-1, filters])

"""3×3 convolutions by Winograd's minimal filtering.

A tile of m×m outputs takes (m + 2)² multiplications per filter and channel in place of 9m². The maps are kept as rows
of channels, so that cutting tiles is a copy of whole rows and all the arithmetic is matrix products.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.passes.linear import is_plain_conv, parameters
from dark2onnx.compiler.passes.rows import is_fixed_map, replace_with_rows, to_rows
from dark2onnx.compiler.surgery import Tensor, nodes_of
from dark2onnx.model.tuning import Winograd

# Interpolation points by tile size, chosen for low rounding error.
_POINTS = {
    2: (0, 1, -1),
    3: (0, 1, -1, 0.5),
    4: (0, 0.625, -0.625, 1.5, -1.5),
    5: (0, 0.6, -0.6, 1.2, -1.2, 2.5),
    6: (0, 0.5, -0.5, 1, -1, 2, -2),
}
# A batched product reads its weights as they are stored, a few vectors of filters at a time. Storing them in panels of
# that width makes the reading sequential, which halves the time of a layer whose weights do not fit in the cache.
_PANEL_WIDTHS = (64, 48, 32)
_WEIGHTS_AT_ONCE = 512  # so that their transform in float64 stays in the cache


@dataclass(frozen=True)
class ConvShape:
    """All that the time of a 3×3 convolution depends on."""

    channels: int
    filters: int
    height: int
    width: int

    @property
    def multiplications(self) -> int:
        return 9 * self.channels * self.filters * self.height * self.width

    def grid(self, tile: int) -> tuple[int, int]:
        return -(-self.height // tile), -(-self.width // tile)

    def tiles(self, tile: int) -> int:
        rows, columns = self.grid(tile)
        return rows * columns

    def added_bytes(self, tile: int) -> int:
        return 4 * self.channels * self.filters * ((tile + 2) ** 2 - 9)


def winograd_layers(graph: gs.Graph) -> dict[str, ConvShape]:
    """The convolutions that `winograd` can rewrite, by the names of their nodes."""
    return {
        conv.name: ConvShape(conv.inputs[0].shape[1], *conv.outputs[0].shape[1:])
        for conv in nodes_of(graph, "Conv")
        if is_plain_conv(conv, 3) and is_fixed_map(conv.inputs[0]) and is_fixed_map(conv.outputs[0])
    }


def winograd(graph: gs.Graph, forms: Mapping[str, Winograd]) -> int:
    """Rewrite the named convolutions, each in its own form."""
    emit = Emitter(graph)
    shapes = winograd_layers(graph)
    count = 0
    tables: dict[tuple[int, ...], tuple[list[Tensor], Tensor]] = {}
    for conv in nodes_of(graph, "Conv"):
        if conv.name not in forms or conv.name not in shapes:
            continue
        shape = shapes[conv.name]
        form = forms[conv.name]
        emit.near(conv)
        tiling = (shape.height, shape.width, form.tile, form.strips, _panels(shape, form))
        if tiling not in tables:
            cuts, join = _index_tables(shape, form)
            tables[tiling] = [emit.tensor(cut, "Tiles") for cut in cuts], emit.tensor(join, "Pixels")
        weights, bias = parameters(conv)
        rows = _convolve(emit, to_rows(emit, conv.inputs[0]), weights, shape, form, *tables[tiling])
        replace_with_rows(emit, conv.outputs[0], emit("Add", rows, bias))
        count += 1
    return count


def _panels(shape: ConvShape, form: Winograd) -> int:
    """Into how many groups the filters are divided. Runtimes pack the weights of a split product by themselves."""
    widths = [width for width in _PANEL_WIDTHS if shape.filters % width == 0]
    return shape.filters // widths[0] if widths and not form.split else 1


def _index_tables(shape: ConvShape, form: Winograd) -> tuple[list[Array], Array]:
    """The pixels that each strip reads, and the place of each pixel's panels among the results of all the strips.

    A strip is ordered by the position in a tile, then by panel, then by tile.
    """
    tile = form.tile
    height = shape.height
    width = shape.width
    panels = _panels(shape, form)

    def pixel_numbers(side: int, padding: int) -> Array:
        """As [positions, 1, tiles]. What lies outside the map points one past its last pixel."""
        i, j, row, column = np.indices((side, side, *shape.grid(tile)))
        y, x = row * tile + i - padding, column * tile + j - padding
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return np.where(inside, y * width + x, height * width).astype(np.int32).reshape(side**2, 1, -1)

    def in_strips(table: Array) -> list[Array]:
        return [part.ravel() for part in np.array_split(table, min(form.strips, shape.tiles(tile)), axis=2)]

    results = np.concatenate(in_strips(pixel_numbers(tile, 0) * panels + np.arange(panels)[:, None]))
    places = np.argsort(results)[: height * width * panels].astype(np.int32)
    return in_strips(pixel_numbers(tile + 2, 1)), places


@cache
def _transforms(tile: int) -> tuple[Array, Array, Array]:
    """Toom-Cook's matrices for the data, the kernel and the result: y = result · ((kernel · g) ⊙ (data · d))."""

    def evaluation(terms: int) -> Array:
        """Of a polynomial at the points, and at infinity."""
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T


def _transformed_weights(weights: Array, kernel: Array, panels: int) -> Array:
    """As [positions, panels, channels, filters in a panel]."""
    filters, channels = weights.shape[:2]
    taps = weights.reshape(panels, filters // panels, channels, 9).transpose(3, 0, 2, 1).reshape(9, -1)
    both_axes = np.kron(kernel, kernel)
    transformed = np.empty((len(both_axes), filters * channels), np.float32)
    for start in range(0, filters * channels, _WEIGHTS_AT_ONCE):
        transformed[:, start : start + _WEIGHTS_AT_ONCE] = both_axes @ taps[:, start : start + _WEIGHTS_AT_ONCE]
    return transformed.reshape(len(both_axes), panels, channels, -1)


def _convolve(
    emit: Emitter, rows: Tensor, weights: Array, shape: ConvShape, form: Winograd, cuts: list[Tensor], join: Tensor
) -> Tensor:
    data, kernel, result = _transforms(form.tile)
    span = form.tile + 2
    panels = _panels(shape, form)
    transformed = _transformed_weights(weights, kernel, panels)
    kernels = [emit.tensor(matrix, "Kernel") for matrix in (transformed[:, 0] if form.split else [transformed])]

    def transform(matrix: Array, x: Tensor) -> Tensor:
        if form.one_step:
            return emit("MatMul", np.kron(matrix, matrix), emit("Reshape", x, [0, span**2, -1]))
        down = emit("MatMul", matrix, emit("Reshape", x, [0, span, -1]))
        return emit("MatMul", matrix, emit("Reshape", down, [0, len(matrix), span, -1]))

    def multiply(tiles: Tensor) -> Tensor:
        if not form.split:
            return emit("MatMul", emit("Reshape", tiles, [0, span**2, 1, -1, shape.channels]), kernels[0])
        parts = emit.several("Split", span**2, emit("Reshape", tiles, [0, span**2, -1, shape.channels]), axis=1)
        return emit("Concat", *(emit("MatMul", *pair) for pair in zip(parts, kernels, strict=True)), axis=1)

    pixels = emit("Pad", emit("Reshape", rows, [-1, shape.height * shape.width, shape.channels]), [0, 0, 0, 0, 1, 0])
    strips = []
    for cut in cuts:
        outputs = transform(result, multiply(transform(data, emit("Gather", pixels, cut, axis=1))))
        strips.append(emit("Reshape", outputs, [0, -1, shape.filters // panels]))
    results = emit("Concat", *strips, axis=1) if len(strips) > 1 else strips[0]
    return emit("Reshape", emit("Gather", results, join, axis=1), [-1, shape.filters])

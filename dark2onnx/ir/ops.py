"""The operations of the IR. Shapes leave out the batch, so axis 0 is the channel axis of a map.

An operation that is only right at one input size refuses other shapes, which rules out a dynamic size.
"""

from dataclasses import dataclass
from fractions import Fraction
from math import prod
from typing import Literal

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError, ShapeError
from dark2onnx.base.types import Array

Shape = tuple[int, ...]
Pair = tuple[int, int]  # vertical, horizontal
Pads = tuple[int, int, int, int]  # top, left, bottom, right

UnaryKind = Literal[
    "relu", "leaky", "elu", "clip", "sigmoid", "hard_sigmoid", "tanh", "swish", "mish", "exp", "sqrt", "floor"
]
Direction = Literal["top", "bottom", "left", "right"]
BinaryKind = Literal["add", "sub", "mul", "div", "pow", "greater", "equal"]


def show(shape: Shape) -> str:
    return "×".join(map(str, shape))


def check_elements(shape: Shape) -> None:
    if prod(shape) > limits.TENSOR_ELEMENTS:
        raise LimitError(f"a tensor of {show(shape)} is past the limit of {limits.TENSOR_ELEMENTS:,} elements")


def require(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _windows(x: Shape, reach: Shape, strides: Pair, pads: Pads) -> Shape:
    padded = (x[1] + pads[0] + pads[2], x[2] + pads[1] + pads[3])
    check_elements((x[0], *padded))
    require(min(np.subtract(padded, reach)) >= 0, f"a {show(reach)} window does not fit a {show(x[1:])} map")
    return tuple((side - size) // stride + 1 for side, size, stride in zip(padded, reach, strides, strict=True))


class Op:
    """Operations keep the shape of their first input unless they say otherwise."""

    def infer(self, *shapes: Shape) -> Shape:
        return shapes[0]


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """Values that broadcast over the batch."""

    values: Array

    def infer(self, *shapes: Shape) -> Shape:
        return self.values.shape


@dataclass(frozen=True)
class Identity(Op):
    pass


@dataclass(frozen=True)
class RepeatForBatch(Op):
    """A constant (the first input), once for each item in the batch of the second."""


@dataclass(frozen=True, eq=False)
class Conv(Op):
    weights: Array  # [filters, channels / groups, height, width]
    bias: Array | None = None
    strides: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    dilation: int = 1
    groups: int = 1

    def infer(self, *shapes: Shape) -> Shape:
        filters, channels, *kernel = self.weights.shape
        require(shapes[0][0] == channels * self.groups, f"expected {channels * self.groups} input channels")
        reach = tuple((size - 1) * self.dilation + 1 for size in kernel)
        return (filters, *_windows(shapes[0], reach, self.strides, self.pads))


@dataclass(frozen=True, eq=False)
class ConvTranspose(Op):
    weights: Array  # [channels, filters, size, size]
    bias: Array | None = None
    stride: int = 1
    pad: int = 0

    def infer(self, *shapes: Shape) -> Shape:
        channels, filters, size, _ = self.weights.shape
        require(shapes[0][0] == channels, f"expected {channels} input channels")
        uncropped = [(side - 1) * self.stride + size for side in shapes[0][1:]]
        check_elements((filters, *uncropped))
        return (filters, *(side - 2 * self.pad for side in uncropped))


@dataclass(frozen=True, eq=False)
class Dense(Op):
    weights: Array  # [outputs, inputs]
    bias: Array | None = None

    def infer(self, *shapes: Shape) -> Shape:
        require(shapes[0] == self.weights.shape[1:], f"expected {self.weights.shape[1]} inputs")
        return self.weights.shape[:1]


@dataclass(frozen=True)
class MatMul(Op):
    """[M, K] times [K, N]."""

    def infer(self, *shapes: Shape) -> Shape:
        (rows, inner), (other, columns) = shapes
        require(inner == other, f"{show(shapes[0])} and {show(shapes[1])} cannot be multiplied")
        return rows, columns


@dataclass(frozen=True, eq=False)
class BatchNorm(Op):
    scale: Array
    bias: Array
    mean: Array
    variance: Array
    epsilon: float


@dataclass(frozen=True)
class Unary(Op):
    """`parameters` holds the slope of leaky, the alpha of elu, or the bounds of clip."""

    kind: UnaryKind
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True)
class Binary(Op):
    """Element-wise, with broadcasting. Comparisons give 0 or 1."""

    kind: BinaryKind

    def infer(self, *shapes: Shape) -> Shape:
        a, b = shapes
        fits = len(a) == len(b) and all(m == n or 1 in (m, n) for m, n in zip(a, b, strict=True))
        require(fits or not a or not b, f"{show(a)} and {show(b)} do not line up")
        return np.broadcast_shapes(a, b)


@dataclass(frozen=True)
class Pool(Op):
    """Padding never wins a maximum and does not count in a mean."""

    kind: Literal["max", "mean"]
    size: int
    strides: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)

    def infer(self, *shapes: Shape) -> Shape:
        return (shapes[0][0], *_windows(shapes[0], (self.size, self.size), self.strides, self.pads))


@dataclass(frozen=True)
class Reduce(Op):
    """The reduced axes stay, with length 1."""

    kind: Literal["sum", "mean", "max"]
    axes: tuple[int, ...]

    def infer(self, *shapes: Shape) -> Shape:
        return tuple(1 if axis in self.axes else length for axis, length in enumerate(shapes[0]))


@dataclass(frozen=True)
class Softmax(Op):
    axis: int = 0


@dataclass(frozen=True)
class Upsample(Op):
    """Nearest neighbour."""

    factor: int

    def infer(self, *shapes: Shape) -> Shape:
        channels, height, width = shapes[0]
        return channels, height * self.factor, width * self.factor


@dataclass(frozen=True)
class Concat(Op):
    axis: int = 0

    def infer(self, *shapes: Shape) -> Shape:
        others = {_with(shape, self.axis, 0) for shape in shapes}
        require(len(others) == 1, f"{' and '.join(map(show, shapes[:8]))} do not line up")
        return _with(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes))


@dataclass(frozen=True)
class Split(Op):
    """One of the parts into which `sizes` cuts axis 0."""

    sizes: tuple[int, ...]
    index: int

    def infer(self, *shapes: Shape) -> Shape:
        require(sum(self.sizes) == shapes[0][0], f"expected {sum(self.sizes)} channels")
        return _with(shapes[0], 0, self.sizes[self.index])


@dataclass(frozen=True, eq=False)
class Take(Op):
    """The listed positions of an axis of the given length."""

    axis: int
    length: int
    indices: range | Array

    def infer(self, *shapes: Shape) -> Shape:
        require(shapes[0][self.axis] == self.length, "it picks fixed positions")
        return _with(shapes[0], self.axis, len(self.indices))


@dataclass(frozen=True)
class Pad(Op):
    widths: tuple[Pair, ...]  # before and after, for each axis
    value: float = 0.0

    def infer(self, *shapes: Shape) -> Shape:
        return tuple(length + sum(width) for length, width in zip(shapes[0], self.widths, strict=True))


@dataclass(frozen=True)
class Reshape(Op):
    """With `map_scale`, two more axes follow `shape`: the last two of the last input, times that factor."""

    shape: Shape
    map_scale: Fraction | None = None

    def infer(self, *shapes: Shape) -> Shape:
        sides = [int(side * self.map_scale) for side in shapes[-1][-2:]] if self.map_scale else []
        result = (*self.shape, *sides)
        require(prod(result) == prod(shapes[0]), f"{show(shapes[0])} cannot be read as {show(result)}")
        return result


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    def infer(self, *shapes: Shape) -> Shape:
        return tuple(shapes[0][axis] for axis in self.order)


@dataclass(frozen=True)
class SpaceToDepth(Op):
    """Output channels run over block row, block column, then input channel. `reverse` is the inverse."""

    block: int
    reverse: bool = False

    def infer(self, *shapes: Shape) -> Shape:
        channels, height, width = shapes[0]
        block = self.block
        if self.reverse:
            require(channels % block**2 == 0, f"{block**2} does not divide {channels} channels")
            return channels // block**2, height * block, width * block
        require(height % block == width % block == 0, f"{block} does not divide a {height}×{width} map")
        return channels * block**2, height // block, width // block


@dataclass(frozen=True)
class Candidates(Op):
    """[anchors × entries, H, W] to [entries, N], with N running over anchor, row, then column."""

    anchors: int

    def infer(self, *shapes: Shape) -> Shape:
        channels, height, width = shapes[0]
        return channels // self.anchors, self.anchors * height * width


@dataclass(frozen=True)
class PlaceBoxes(Op):
    """Rows x, y, w, h relative to each candidate's cell and anchor, to input pixels.

    centre = (cell + gain·x − (gain − 1)/2)·stride and size = w·anchor. The second and third inputs, the head's map
    and the network's input, give only their sizes.
    """

    anchors: tuple[tuple[float, float], ...]
    gain: float = 1.0
    anchors_in_cells: bool = False


@dataclass(frozen=True)
class CornerPool(Op):
    """A running maximum towards `direction`: for top, the maximum of each element and all those below it."""

    direction: Direction


@dataclass(frozen=True)
class PairCorners(Op):
    """Rows of x1, y1, x2, y2 in input pixels, score and class: the best pairs of corners first, then zeros.

    Inputs are the peaks, tags and offsets of the two corners, top left first, then the network's input for its size.
    """

    corners: int
    kept: int
    tag_distance: float
    no_border: bool = False

    def infer(self, *shapes: Shape) -> Shape:
        require(prod(shapes[0]) >= self.corners, f"its maps have fewer than {self.corners} cells")
        return self.kept, 6

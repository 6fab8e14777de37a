"""How front ends write a network: layer by layer, with arithmetic on values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from dark2onnx.base import limits
from dark2onnx.base.errors import LimitError
from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import INPUT, Layer, Network, Node
from dark2onnx.ir.ops import Shape


@dataclass(frozen=True, eq=False)
class Value:
    builder: "Builder"
    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    def then(self, op: ops.Op, *others: "Operand") -> "Value":
        return self.builder.add(op, self, *others)

    def unary(self, kind: ops.UnaryKind, *parameters: float) -> "Value":
        return self.then(ops.Unary(kind, parameters))

    def binary(self, kind: ops.BinaryKind, other: "Operand") -> "Value":
        return self.then(ops.Binary(kind), other)

    def reshape(self, *shape: int) -> "Value":
        return self if shape == self.shape else self.then(ops.Reshape(shape))

    def tied_to_size(self) -> "Value":
        """The same value, but the network can no longer be resized."""
        return self.then(ops.Reshape(self.shape))

    def flatten(self) -> "Value":
        return self.reshape(self.size)

    def split(self, *sizes: int) -> list["Value"]:
        return [self.then(ops.Split(sizes, index)) for index in range(len(sizes))]

    def take(self, indices: range | Array, axis: int = 0) -> "Value":
        length = self.shape[axis]
        whole = isinstance(indices, range) and indices == range(length)
        return self if whole else self.then(ops.Take(axis, length, indices))

    def extend(self, length: int, axis: int = 0, value: float = 0.0) -> "Value":
        """Pad the end of one axis up to `length`."""
        widths = tuple((0, length - old if index == axis else 0) for index, old in enumerate(self.shape))
        return self if length == self.shape[axis] else self.then(ops.Pad(widths, value))

    def bordered(self, width: int, value: float = 0.0) -> "Value":
        """A map, padded on all four sides."""
        return self.then(ops.Pad(((0, 0), (width, width), (width, width)), value))

    def __add__(self, other: "Operand") -> "Value":
        return self.binary("add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.binary("sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.add(ops.Binary("sub"), other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self if isinstance(other, int | float) and other == 1 else self.binary("mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.binary("div", other)


Operand = Value | float | Array


def concat(values: Sequence[Value], axis: int = 0) -> Value:
    return values[0] if len(values) == 1 else values[0].then(ops.Concat(axis), *values[1:])


class Builder:
    """Collects nodes between `begin_layer` and `end_layer`. Names show the layer: `12_convolutional/leaky`."""

    def __init__(self, input_shape: Shape) -> None:
        ops.check_elements(input_shape)
        self.images = Value(self, INPUT, input_shape)
        self.layers: list[Layer] = []
        self._nodes: list[Node] = []
        self._shapes = {INPUT: input_shape}
        self._states: dict[str, str] = {}
        self._uses: Counter[str] = Counter()
        self._index = 0
        self._kind = ""
        self._line: int | None = None
        self._key: str | None = None

    def begin_layer(self, kind: str, line: int | None = None, key: str | None = None) -> None:
        self._index = len(self.layers)
        self._kind = kind
        self._line = line
        self._key = key

    def end_layer(self, output: Value | None, parameters: int = 0, sources: Sequence[int] = ()) -> None:
        name = output.name if output else None
        self.layers.append(Layer(self._index, self._kind, self._line, name, parameters, tuple(sources), self._key))

    def add(self, op: ops.Op, *operands: Operand) -> Value:
        inputs = [item if isinstance(item, Value) else self.constant(item) for item in operands]
        shape = op.infer(*(value.shape for value in inputs))
        ops.require(min(shape, default=1) > 0, f"its output would be {ops.show(shape)}")
        ops.check_elements(shape)
        if len(self._nodes) >= limits.OPERATIONS:
            raise LimitError(f"the network is past the limit of {limits.OPERATIONS:,} operations")
        name = f"{self._index}_{self._kind}/{getattr(op, 'kind', type(op).__name__.lower())}"
        self._uses[name] += 1
        name += f"_{self._uses[name]}" if self._uses[name] > 1 else ""
        self._nodes.append(Node(op, tuple(value.name for value in inputs), name, self._index))
        self._shapes[name] = shape
        return Value(self, name, shape)

    def constant(self, values: float | Array) -> Value:
        return self.add(ops.Constant(np.asarray(values, np.float32)))

    def new_state(self, shape: Shape) -> Value:
        ops.check_elements(shape)
        name = f"state_{len(self._states)}"
        self._states[name] = name
        self._shapes[name] = shape
        return Value(self, name, shape)

    def update_state(self, state: Value, value: Value) -> None:
        self._states[state.name] = value.name

    def finish(self, output: Value, **facts: Any) -> Network:
        """The network, with `facts` as its other fields."""
        nodes = tuple(self._nodes)
        layers = tuple(self.layers)
        facts.setdefault("output_kind", "candidates" if facts["task"] == "detect" else "values")
        return Network(nodes, self._shapes, layers, output.name, states=self._states, **facts)

"""A hypothesis about a file: one of the source's nodes, changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.ir import ops
from dark2onnx.ir.network import Node
from dark2onnx.oracle.operations import ORACLES
from dark2onnx.verification.audit.pairing import ConvPair

ROUNDING = ""  # the text of a change that is no fault


@dataclass(frozen=True, eq=False)
class Formula(ops.Op):
    """A computation that the IR has no operation for."""

    function: Callable[..., Array]


def apply(op: ops.Op, *inputs: Array) -> Array:
    return op.function(*inputs) if isinstance(op, Formula) else np.asarray(ORACLES[type(op)](op, *inputs))


@dataclass(frozen=True)
class Site:
    """A node, and what is known around it."""

    node: Node
    values: Mapping[str, Array]  # its inputs and its output are among them
    pair: ConvPair | None  # where it is a paired convolution, or one of its per-channel steps
    activates: str | None  # where it ends an activation: the value that went in
    slopes: Sequence[float]  # of the file's leaky activations
    rounding: float  # how far rounding alone can move the file's weights
    is_output: bool  # the file gives its value as it is

    @property
    def input(self) -> Array:
        return self.values[self.node.inputs[0]]

    def change(self, text: str, op: ops.Op, *inputs: str) -> "Change":
        return Change(text, replace(self.node, op=op, inputs=inputs or self.node.inputs))


@dataclass(frozen=True)
class Change:
    text: str  # what the file does. Changes with one text are one cause, at however many layers
    node: Node  # in place of the node with the same output
    weights_gap: float | None = None  # for other weights: how far they are from the source's

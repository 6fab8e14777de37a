"""QuantizeLinear and DequantizeLinear pairs on activations, and the measurements that their scales come from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from dark2onnx.base.types import Array
from dark2onnx.compiler.emitter import Emitter
from dark2onnx.compiler.surgery import Tensor

SMALLEST_SCALE = 1e-12
PICKING_OPS = ("MaxPool", "Resize", "Slice", "Split")  # they pick values of their first input, so its scale holds

Range = tuple[float, float]


@dataclass(frozen=True)
class Statistics:
    """What one tensor held on the calibration pictures. Each array is [pictures, channels]."""

    lows: Array
    highs: Array
    means: Array
    bounds: Range | None = None  # where they are known, as they are for a picture
    clips: bool = True  # whether the range leaves out rare large values, for finer steps

    @property
    def range(self) -> Range:
        """What a byte should span. It is widened more the fewer pictures there are."""
        if self.bounds:
            return self.bounds
        lows, highs = self.lows.min(axis=1), self.highs.max(axis=1)
        low, high = (lows.mean(), highs.mean()) if self.clips else (lows.min(), highs.max())
        headroom = 1 + 0.5 / len(lows)
        return min(float(low), 0) * headroom, max(float(high), 0) * headroom

    @property
    def peak(self) -> float:
        return float(max(-self.lows.min(), self.highs.max()))

    def times(self, factors: Array) -> "Statistics":
        """Those of the tensor with each channel multiplied by a positive factor."""
        return Statistics(self.lows * factors, self.highs * factors, self.means * factors, clips=self.clips)


class Pairs:
    """Makes at most one pair for each tensor.

    Attributes:
        ranges: By tensor name. Change an entry before the tensor's pair is made.
    """

    def __init__(self, emit: Emitter, statistics: Mapping[str, Statistics], signed: bool) -> None:
        self.ranges = {name: item.range for name, item in statistics.items()}
        self._emit = emit
        self._signed = signed
        self._made: dict[str, Tensor] = {}

    def parameters(self, tensor: Tensor) -> tuple[Array, Array]:
        """The scale and the zero point."""
        low, high = self.ranges[tensor.name]
        if self._signed:
            return np.array(max(max(-low, high) / 127, SMALLEST_SCALE), np.float32), np.array(0, np.int8)
        scale = max((high - low) / 255, SMALLEST_SCALE)
        return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)

    def rounded(self, tensor: Tensor, scale: Array, zero: Array) -> Tensor:
        constants = self._emit.tensor(scale), self._emit.tensor(zero)
        return self._emit("DequantizeLinear", self._emit("QuantizeLinear", tensor, *constants), *constants)

    def on_input(self, node: gs.Node, index: int) -> None:
        """Round a tensor for this reader only."""
        tensor = node.inputs[index]
        if tensor.name not in self._made:
            self._made[tensor.name] = self.rounded(tensor, *self.parameters(tensor))
        node.inputs[index] = self._made[tensor.name]

    def on_output(self, node: gs.Node, index: int) -> None:
        """Round a tensor for every reader."""
        tensor = node.outputs[index]
        node.outputs[index] = gs.Variable(self._emit.new_name("Unrounded"))
        self.rounded(node.outputs[index], *self.parameters(tensor)).inputs[0].outputs = [tensor]
        self.mark_rounded(tensor)

    def mark_rounded(self, tensor: Tensor) -> None:
        self._made[tensor.name] = tensor

    def is_rounded(self, tensor: Tensor) -> bool:
        return self._made.get(tensor.name) is tensor

    def on_skip(self, add: gs.Node) -> None:
        """Let a residual sum read the pair that its skip input has anyway, so that it can fuse with a convolution."""
        if skips := [index for index, x in enumerate(add.inputs) if x.name in self._made]:
            self.on_input(add, skips[0])

"""How another converter's file takes its pictures."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from dark2onnx.base.errors import ModelError
from dark2onnx.base.types import Array, Size
from dark2onnx.foreign.graph import Constants
from dark2onnx.foreign.options import Pixels
from dark2onnx.model.tensors import TensorSpec, inputs_of

_CHANNELS = (1, 3, 4)  # of grey, RGB and RGBA pictures


@dataclass(frozen=True)
class ForeignInput:
    tensor: TensorSpec
    channels_last: bool = False
    has_batch_axis: bool = True
    white: float = 1  # the value of a white pixel
    is_bgr: bool = False

    @classmethod
    def of(cls, model: onnx.ModelProto, channels: int | None = None) -> "ForeignInput":
        """`channels` are those of the source, where there is one."""
        tensor, *others = inputs_of(model)
        if not others and len(tensor.shape) in (3, 4) and (tensor.dtype.kind == "f" or tensor.dtype == np.uint8):
            first, _, last = tensor.shape[-3:]
            counts = (channels,) if channels else _CHANNELS
            channels_last = last in counts and first not in counts
            if channels_last or first in counts or isinstance(first, str):
                return cls(tensor, channels_last, len(tensor.shape) == 4, _white(model, tensor))
        found = "; ".join(f"{item.name} {item}" for item in (tensor, *others[:5]))
        wanted = f"pictures of {channels} channels" if channels else "pictures"
        raise ModelError(f"this model has no dark2onnx metadata, and does not take one batch of {wanted}: {found}")

    def taking(self, pixels: Pixels) -> "ForeignInput":
        white = 255 if pixels.endswith("255") or self.tensor.dtype == np.uint8 else 1
        return replace(self, white=white, is_bgr=pixels.startswith("bgr"))

    @property
    def batch(self) -> int | None:
        """None where it is free."""
        return _fixed(self.tensor.shape[0]) if self.has_batch_axis else 1

    @property
    def channels(self) -> int | None:
        return _fixed(self.tensor.shape[-1 if self.channels_last else -3])

    @property
    def sides(self) -> tuple[int | None, int | None]:
        """Width and height, each None where it is free."""
        height, width = self.tensor.shape[-3:-1] if self.channels_last else self.tensor.shape[-2:]
        return _fixed(width), _fixed(height)

    def size(self, usual: Size) -> Size:
        """Its own size, with `usual` for the sides that are free."""
        width, height = self.sides
        return width or usual[0], height or usual[1]

    def feed(self, images: Array) -> dict[str, Array]:
        """From [batch, channels, H, W] floats between 0 and 1."""
        fed = images[:, ::-1] if self.is_bgr else images
        if self.channels_last:
            fed = fed.transpose(0, 2, 3, 1)
        if self.white != 1:
            fed = fed * np.float32(self.white)
        if self.tensor.dtype == np.uint8:
            fed = np.rint(fed)
        return {self.tensor.name: (fed if self.has_batch_axis else fed[0]).astype(self.tensor.dtype, copy=False)}

    def as_received(self, images: Array) -> Array:
        """The same images after the rounding that feeding them causes."""
        if self.tensor.dtype == np.uint8:
            return np.asarray(np.rint(images * 255) / np.float32(255))
        return images.astype(self.tensor.dtype, copy=False).astype(np.float32, copy=False)


def _white(model: onnx.ModelProto, tensor: TensorSpec) -> int:
    """255 for bytes, and for a graph that starts by dividing by that."""
    name = tensor.name
    for node in model.graph.node:
        if name in node.input and node.op_type in ("Cast", "Transpose", "Identity"):
            name = node.output[0]
        elif name in node.input and node.op_type in ("Div", "Mul"):
            (other,) = set(node.input) - {name} or {name}
            operand = Constants(model.graph).get(other)
            if operand is not None and np.allclose(operand, 255 if node.op_type == "Div" else 1 / 255, 1e-3, 0):
                return 255
    return 255 if tensor.dtype == np.uint8 else 1


def _fixed(length: int | str) -> int | None:
    return length if isinstance(length, int) else None

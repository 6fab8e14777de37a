"""The range of input shapes that a TensorRT engine is built for. Its memory is that of the largest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dark2onnx.model.info import ModelInfo
from dark2onnx.model.tensors import TensorSpec

Shapes = Mapping[str, tuple[int, ...]]  # by input

BOUNDS = ("min", "opt", "max")
_PICTURE_SIDE = 2048  # holds 1080p


@dataclass(frozen=True)
class ShapeProfile:
    min: Shapes
    opt: Shapes
    max: Shapes

    @classmethod
    def around(cls, inputs: Sequence[TensorSpec], info: ModelInfo | None, usual: Shapes) -> "ShapeProfile":
        """For the usual shapes, any smaller batch or size, and pictures up to 1080p."""
        smallest = {}
        largest = {}
        for tensor in inputs:
            pairs = enumerate(zip(tensor.shape, usual[tensor.name], strict=True))
            ranges = [_range(axis, dim, length, info) for axis, (dim, length) in pairs]
            smallest[tensor.name] = tuple(low for low, _ in ranges)
            largest[tensor.name] = tuple(high for _, high in ranges)
        return cls(smallest, usual, largest)

    def covers(self, shapes: Shapes) -> bool:
        return all(
            low <= length <= high
            for name, shape in shapes.items()
            for low, length, high in zip(self.min[name], shape, self.max[name], strict=True)
        )

    def widened(self, shapes: Shapes, info: ModelInfo | None) -> "ShapeProfile":
        """One that also covers `shapes`. Limits double, so that a growing shape costs few engines."""
        smallest = {}
        largest = {}
        for name, shape in shapes.items():
            smallest[name] = tuple(map(min, self.min[name], shape))
            pairs = enumerate(zip(self.max[name], shape, strict=True))
            largest[name] = tuple(_grown(axis, limit, length, info) for axis, (limit, length) in pairs)
        return replace(self, min=smallest, max=largest)

    def text(self, bound: str) -> str:
        """One of BOUNDS in TensorRT's notation, such as `images:1x3x416x416`."""
        shapes: Shapes = getattr(self, bound)
        return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items())


def usual_shapes(inputs: Sequence[TensorSpec], info: ModelInfo | None, lengths: Mapping[str, int]) -> Shapes | None:
    """The inputs' shapes with these named lengths, and otherwise the model's own. None if that leaves any open."""
    own = {"batch": 1, **dict(zip(("height", "width"), info.input_shape[1:], strict=False))} if info else {}
    filled = [tensor.with_dims({**own, **lengths}) for tensor in inputs]
    if not all(tensor.is_fixed for tensor in filled):
        return None
    return {tensor.name: tuple(map(int, tensor.shape)) for tensor in filled}


def _range(axis: int, dim: int | str, usual: int, info: ModelInfo | None) -> tuple[int, int]:
    if isinstance(dim, int):
        return dim, dim
    if axis == 0:
        return 1, usual
    if info is None:  # which other sizes another converter's model takes is unknown
        return usual, usual
    if info.plan.input == "picture":
        return 1, max(usual, _PICTURE_SIDE)
    return usual % info.stride or info.stride, usual


def _grown(axis: int, limit: int, needed: int, info: ModelInfo | None) -> int:
    if info is None and axis > 0:
        return max(limit, needed)
    # A network's sides may only change by multiples of its stride.
    step = info.stride if info and axis > 0 and info.plan.input != "picture" else 1
    while limit < needed:
        limit += max(limit // step, 1) * step
    return limit

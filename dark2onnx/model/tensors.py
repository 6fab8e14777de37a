"""The inputs and outputs that a model declares."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from dark2onnx.base.errors import ModelError


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]  # a free dimension has its name, or "?"

    @classmethod
    def of(cls, value: onnx.ValueInfoProto) -> "TensorSpec":
        tensor = value.type.tensor_type
        dims = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in tensor.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
        return cls(value.name, np.dtype(dtype), dims if tensor.HasField("shape") else ("?",))

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def with_dims(self, dims: Mapping[str, int]) -> "TensorSpec":
        return replace(self, shape=tuple(dims.get(dim, dim) if isinstance(dim, str) else dim for dim in self.shape))

    def __str__(self) -> str:
        return f"{self.dtype} [{', '.join(map(str, self.shape))}]"


def inputs_of(model: onnx.ModelProto) -> list[TensorSpec]:
    """Old exporters also list the weights as inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [TensorSpec.of(value) for value in model.graph.input if value.name not in weights]
    if not inputs:
        raise ModelError("this model has no inputs")
    return inputs


def outputs_of(model: onnx.ModelProto) -> list[TensorSpec]:
    return [TensorSpec.of(value) for value in model.graph.output]

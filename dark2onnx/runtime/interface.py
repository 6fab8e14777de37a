"""What a provider implements. Each module of `providers` defines one `Provider`, which opens `Executor`s."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.model.shape_profile import Shapes
from dark2onnx.model.tensors import TensorSpec

_QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear")
_ERROR_CHARACTERS = 300
# ONNX Runtime puts a source line and a C++ signature, often of 500 characters, before the cause.
_CPP_ORIGIN = re.compile(
    r"\S+\.(cc|h|cu):\d+ [\w:<>,*& ]*onnxruntime::[\w:]+\([^()]*\)( const)?(::<lambda\([^()]*\)>)*( \[with [^]]*])? "
)
# CUDA's errors say where they came from, and cuDNN's end in the whole layer as JSON.
_CUDA_DETAIL = re.compile(r" ; GPU=.*? ; expr=|with the cudnn frontend json.*")


@dataclass(frozen=True, kw_only=True)
class OpenRequest:
    """A model, and how to open it. `Session` describes the settings."""

    source: str | bytes  # the serialised model, or a path that lasts until `Provider.open` returns
    outline: onnx.GraphProto  # its graph, with no data in the initializers
    opset: int
    fingerprint: str  # of the model without the exposed tensors. Empty where no GPU is a candidate
    info: ModelInfo | None  # None for another converter's file
    inputs: Sequence[TensorSpec]  # with `dims` filled in
    output_names: Sequence[str]  # the exposed tensors come last
    threads: int | None
    device: int
    exact: bool
    dims: Mapping[str, int]
    usual_dims: Mapping[str, int]
    profile: bool
    quick_start: bool
    hidden_outputs: Sequence[str] = ()  # further outputs of `source`, which `Executor.run` leaves out

    @property
    def all_outputs(self) -> list[str]:
        return [*self.output_names, *self.hidden_outputs]

    @property
    def precision(self) -> PrecisionName:
        """For another converter's file, as its nodes and weights show it."""
        if self.info:
            return self.info.plan.number_format.name
        if any(node.op_type in _QUANTISING for node in self.outline.node):
            return "int8"
        types = {tensor.data_type for tensor in self.outline.initializer}
        return "bf16" if onnx.TensorProto.BFLOAT16 in types else "fp16" if onnx.TensorProto.FLOAT16 in types else "fp32"

    @property
    def allows_tf32(self) -> bool:
        """A reduced precision is coarser already, and cuDNN would give up its float16 tensor cores along with TF32."""
        is_wanted = not self.exact and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        return is_wanted or self.precision != "fp32"

    def model_bytes(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else Path(self.source).read_bytes()

    def zeros(self, shapes: Shapes) -> dict[str, Array]:
        """Inputs for a trial run."""
        return {tensor.name: np.zeros(shapes[tensor.name], tensor.dtype) for tensor in self.inputs}


class NodeTime(NamedTuple):
    name: str
    operator: str
    milliseconds: float  # in one run


class Executor(ABC):
    """An open model. Any number of threads may call it at once."""

    features: Sequence[str] = ()  # how it is set up, for `bench`
    notes: Sequence[str] = ()  # each faster set-up that failed, and why
    channels_last = False  # an NCHW float input costs least as a view of NHWC memory
    concurrent_runs = 1  # how many calls of `run` at once keep the device busiest

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Like `np.empty`, in the memory that `run` reads fastest."""
        return np.empty(shape, dtype)

    @abstractmethod
    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        """The outputs, in the request's order, as arrays that no later run changes. Inputs may have any strides."""

    def seconds_on_device(self, feeds: Mapping[str, Array]) -> float | None:
        """The time of one run without the copies to and from the GPU, or None where that cannot be measured."""
        return None

    def cpu_nodes(self) -> list[str]:
        """The nodes that a GPU provider left to the CPU."""
        return []

    def node_times(self) -> list[NodeTime]:
        """Mean times over the runs so far, apart from the first. Needs `OpenRequest.profile`."""
        raise ProviderError("this provider cannot time a model's nodes")


class Provider(ABC):
    """A way to run models: an engine, on one kind of device."""

    name: ProviderName
    is_gpu: bool
    tune: str  # the fixed tuning that suits it
    # Passes are named as their files in compiler/passes are.
    rewrites: Sequence[str] = ()  # for a GPU: the passes that its models get beyond the portable ones
    precision_forms: Mapping[PrecisionName, str]  # the pass that writes each reduced precision as it wants it
    largest_top_k: int | None = None

    @abstractmethod
    def missing(self, device: int = 0) -> list[str]:
        """What this machine lacks for it, each with its remedy. Empty if it can run."""

    @abstractmethod
    def open(self, request: OpenRequest) -> Executor:
        """Load the model. Any exception means that it could not."""

    def is_expected(self) -> bool:
        """Whether its device and its packages are both here, so that the user should hear why it cannot run."""
        return False

    def computes_in(self, precision: PrecisionName) -> bool:
        """Whether it has arithmetic of its own for a precision here, so that tuning should try it."""
        return precision == "fp32" or precision in self.precision_forms

    def device_name(self, device: int = 0) -> str:
        """What computes, in words. Only valid where nothing is missing."""
        return "CPU"

    def is_emulated(self, device: int = 0) -> bool:
        """Whether the GPU is software on the CPU, which is slower than the CPU itself, and so never a default."""
        return False


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def summary_of(error: BaseException) -> str:
    """An engine's error on one line. The node and the cause come first, and pages of detail may follow."""
    text = _CUDA_DETAIL.sub(" ", _CPP_ORIGIN.sub("", " ".join(str(error).split()))).strip()
    return text if len(text) <= _ERROR_CHARACTERS else f"{text[:_ERROR_CHARACTERS]}…"

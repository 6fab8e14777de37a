"""OpenVINO on the CPU, from its own package. It needs no ONNX Runtime."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from onnx.inliner import inline_local_functions

from dark2onnx.base.types import Array
from dark2onnx.model.file import read_model
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.runtime.interface import NodeTime, Provider, Request, Runner, installed_version
from dark2onnx.runtime.providers.openvino_bfloat16 import has_bfloat16, use_bfloat16

_TELEMETRY = "openvino_telemetry"
# OpenVINO computes these with the channels last, so an input that only they read is best given in that order.
_CHANNELS_LAST_READERS = {"Conv", "Cast", "QuantizeLinear", "Shape"}
_MOST_PICTURE_CHANNELS = 4


@cache
def openvino() -> Any:
    """The module, with its telemetry off.

    Importing it reports to Google Analytics, unless its telemetry package cannot be imported. Only recent versions of
    that package obey an environment variable, so the package is hidden instead.
    """
    sys.modules.setdefault(_TELEMETRY, None)  # type: ignore[arg-type]
    module = import_module("openvino")
    module.Tensor(np.zeros(1, np.float32))  # its first use of NumPy deadlocks if two threads make it at once
    return module


class CompiledModel(Runner):
    def __init__(self, request: Request) -> None:
        core = openvino().Core()
        core.set_property({"ENABLE_MMAP": False})  # the file may be replaced or removed while the model is open
        model = core.read_model(_without_functions(request))
        self.features = ["bfloat16"] if use_bfloat16(core, model) else []
        if request.info and request.info.options.precision == "bf16" and not has_bfloat16(core):
            self.notes = ["this CPU has no bfloat16, so the model runs in float32"]
        if request.dims:
            model.reshape({tensor.name: _partial_shape(tensor.shape) for tensor in request.inputs})
        self.channels_last = _takes_channels_last(request)
        if self.channels_last:
            self.features = [*self.features, "channels-last input"]
            model = _with_channels_last_input(model, request.inputs[0].name)
        self._compiled = core.compile_model(model, "CPU", _settings(request))
        self._inputs = {tensor.name: self._compiled.input(tensor.name) for tensor in request.inputs}
        self._outputs = [self._compiled.output(name) for name in request.output_names]
        self._idle: SimpleQueue[Any] = SimpleQueue()  # an infer request serves one thread at a time
        self._profile = _Profile() if request.profile else None

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        try:
            inference = self._idle.get_nowait()
        except Empty:
            inference = self._compiled.create_infer_request()
        arrays = [feeds[name] for name in self._inputs]
        if self.channels_last:
            arrays[0] = _channels_last(arrays[0])
        # OpenVINO shares only memory that it could write to, and reads the inputs and writes the outputs in place.
        arrays = [np.require(array, requirements=["C", "W"]) for array in arrays]
        for port, array in zip(self._inputs.values(), arrays, strict=True):
            inference.set_tensor(port, openvino().Tensor(array, shared_memory=True))
        in_place = [_bind_new_array(inference, port) for port in self._outputs]
        inference.infer(share_outputs=True)
        results = [
            inference.get_tensor(port).data.copy() if array is None else array
            for port, array in zip(self._outputs, in_place, strict=True)
        ]
        if self._profile:
            self._profile.add(inference)
        self._idle.put(inference)
        return results

    def node_times(self) -> list[NodeTime]:
        return self._profile.node_times() if self._profile else super().node_times()


class _Profile:
    """OpenVINO gives each node's mean over all the runs so far, from which the first run is taken out here."""

    def __init__(self) -> None:
        self._runs = 0
        self._first: Counter[tuple[str, str]] = Counter()
        self._mean: Counter[tuple[str, str]] = Counter()

    def add(self, inference: Any) -> None:
        self._mean = Counter()
        for node in inference.profiling_info:
            self._mean[node.node_name, node.node_type] += round(node.real_time.total_seconds() * 1e6)
        self._runs += 1
        if self._runs == 1:
            self._first = self._mean

    def node_times(self) -> list[NodeTime]:
        totals = {node: mean * self._runs - self._first[node] for node, mean in self._mean.items()}
        return [NodeTime(*node, total / 1000 / (self._runs - 1)) for node, total in totals.items() if total > 0]


def _without_functions(request: Request) -> str | bytes:
    """OpenVINO does not read the functions that a file defines, such as CornerPool."""
    if not any(node.domain for node in request.outline.node):
        return request.source
    inlined: bytes = inline_local_functions(read_model(request.source)).SerializeToString()
    return inlined


def _settings(request: Request) -> dict[str, object]:
    settings: dict[str, object] = {
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, it takes bfloat16 or float16 wherever the CPU has them
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # every process would pin its threads to the same first cores
        "PERF_COUNT": request.profile,
    }
    if request.threads:
        settings["INFERENCE_NUM_THREADS"] = request.threads
    return settings


def _partial_shape(shape: Sequence[int | str]) -> Any:
    return openvino().PartialShape([dim if isinstance(dim, int) else -1 for dim in shape])


def _takes_channels_last(request: Request) -> bool:
    """Whether the first input is a batch of float pictures that go straight into a convolution."""
    if not request.inputs or len(request.inputs[0].shape) != 4:
        return False
    images = request.inputs[0]
    channels = images.shape[1]
    is_picture = images.dtype == np.float32 and isinstance(channels, int) and 1 < channels <= _MOST_PICTURE_CHANNELS
    readers = {node.op_type for node in request.outline.node if images.name in node.input}
    return is_picture and readers <= _CHANNELS_LAST_READERS and images.name not in request.output_names


def _with_channels_last_input(model: Any, name: str) -> Any:
    steps = openvino().preprocess.PrePostProcessor(model)
    steps.input(name).tensor().set_layout(openvino().Layout("NHWC"))
    steps.input(name).model().set_layout(openvino().Layout("NCHW"))
    return steps.build()


def _channels_last(images: Array) -> Array:
    """NHWC, with no copy where the memory is in that order already."""
    view = images.transpose(0, 2, 3, 1)
    if view.flags.c_contiguous:
        return view
    return np.stack(list(images.swapaxes(0, 1)), axis=-1)  # plane by plane is several times as fast as one copy


def _bind_new_array(inference: Any, port: Any) -> Array | None:
    """An array that the next run writes an output into, or None where only the run can tell its shape."""
    if port.get_partial_shape().is_dynamic:
        return None
    array: Array = np.empty(tuple(port.get_shape()), port.get_element_type().to_dtype())
    inference.set_tensor(port, openvino().Tensor(array, shared_memory=True))
    return array


class OpenVino(Provider):
    name = "openvino"
    is_gpu = False
    tune = "portable"

    def missing(self, device: int = 0) -> list[str]:
        return [] if installed_version("openvino") else ["the openvino package (install dark2onnx[openvino])"]

    def computes_in(self, precision: PrecisionName) -> bool:
        return precision != "bf16" or has_bfloat16(openvino().Core())

    def open(self, request: Request) -> Runner:
        return CompiledModel(request)


PROVIDER = OpenVino()

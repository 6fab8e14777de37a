"""OpenVINO on the CPU, from its own package. It needs no ONNX Runtime."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.model.precisions import PrecisionName
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.runtime.extras import lack_of
from dark2onnx.runtime.interface import Executor, NodeTime, OpenRequest, Provider, installed_version
from dark2onnx.runtime.providers.openvino_bfloat16 import has_bfloat16, use_bfloat16
from dark2onnx.runtime.providers.openvino_reading import read_corrected

_TELEMETRY = "openvino_telemetry"
# OpenVINO computes these with the channels last, so an input that only they read is best given in that order.
_CHANNELS_LAST_READERS = {"Conv", "Cast", "QuantizeLinear", "Shape"}
_MOST_PICTURE_CHANNELS = 4


@cache
def openvino() -> Any:
    """The module, with its telemetry off.

    Importing it reports to Google Analytics, unless its telemetry package cannot be imported. Only recent versions of
    that package obey an environment variable, so the package is hidden meanwhile.
    """
    sys.modules.setdefault(_TELEMETRY, None)  # type: ignore[arg-type]
    try:
        module = import_module("openvino")
    finally:
        if sys.modules.get(_TELEMETRY) is None:
            sys.modules.pop(_TELEMETRY, None)
    module.Tensor(np.zeros(1, np.float32))  # its first use of NumPy deadlocks if two threads make it at once
    return module


class OpenVinoExecutor(Executor):
    """A dynamic model is compiled for its usual shapes, which saves a fifth of a small one's time, and on demand."""

    def __init__(self, request: OpenRequest) -> None:
        core = openvino().Core()
        core.set_property({"ENABLE_MMAP": False})  # the file may be replaced or removed while the model is open
        model = read_corrected(core, request)
        kept = {name for port in model.inputs for name in port.get_names()}  # some versions drop unread inputs
        request = replace(request, source=b"", inputs=[tensor for tensor in request.inputs if tensor.name in kept])
        self.features = ["bfloat16"] if use_bfloat16(core, model) else []
        if request.info and request.info.plan.precision == "bf16" and not has_bfloat16(core):
            self.notes = ["this CPU has no bfloat16, so the model runs in float32"]
        self.channels_last = _takes_channels_last(request)
        if self.channels_last:
            self.features = [*self.features, "channels-last input"]
        self._profile = _Profile() if request.profile else None
        self._names = [tensor.name for tensor in request.inputs]
        self._lock = threading.Lock()
        compile_for = partial(_CompiledModel, core, model, request, self.channels_last)
        usual = [tensor.with_dims(request.usual_dims) for tensor in request.inputs]
        if usual != list(request.inputs) and all(tensor.is_fixed for tensor in usual):
            self._usual_shapes = [tuple(tensor.shape) for tensor in usual]
            self._for_other_shapes: Callable[[], _CompiledModel] | None = cache(partial(compile_for, request.inputs))
            self._compiled = compile_for(usual)
        else:
            self._for_other_shapes = None
            self._compiled = compile_for(request.inputs)

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        arrays = [feeds[name] for name in self._names]
        compiled = self._compiled
        if self._for_other_shapes and [array.shape for array in arrays] != self._usual_shapes:
            with self._lock:
                compiled = self._for_other_shapes()
        if self.channels_last:
            arrays[0] = _channels_last(arrays[0])
        return compiled.run(arrays, self._profile)

    def node_times(self) -> list[NodeTime]:
        return self._profile.node_times() if self._profile else super().node_times()


class _CompiledModel:
    def __init__(
        self, core: Any, model: Any, request: OpenRequest, channels_last: bool, inputs: Sequence[TensorSpec]
    ) -> None:
        model = model.clone()  # which shares the weights
        if model.is_dynamic():
            model.reshape({tensor.name: _partial_shape(tensor.shape) for tensor in inputs})
        if channels_last:
            model = _with_channels_last_input(model, inputs[0].name)
        self._compiled = core.compile_model(model, "CPU", _settings(request))
        # Ports are in the file's order. Their names may be lost where a node next to them is optimised away.
        self._input_types = [port.get_element_type() for port in self._compiled.inputs]
        self._output_count = len(self._compiled.outputs)
        self._fixed_outputs = {
            index: (tuple(port.get_shape()), port.get_element_type().to_dtype(), port.get_element_type())
            for index, port in enumerate(self._compiled.outputs)
            if port.get_partial_shape().is_static
        }
        self._idle: SimpleQueue[Any] = SimpleQueue()  # an infer request serves one thread at a time

    def run(self, inputs: Sequence[Array], profile: "_Profile | None") -> list[Array]:
        """The inputs are read in place, and the outputs of a fixed shape are written in place."""
        try:
            inference = self._idle.get_nowait()
        except Empty:
            inference = self._compiled.create_infer_request()
        arrays = [np.asarray(array, order="C") for array in inputs]
        tensors = [_tensor_over(array, kind) for array, kind in zip(arrays, self._input_types, strict=True)]
        written = {}
        for index, (shape, dtype, kind) in self._fixed_outputs.items():
            written[index] = np.empty(shape, dtype)
            inference.set_output_tensor(index, _tensor_over(written[index], kind))
        inference.infer(tensors[0] if len(tensors) == 1 else tensors, share_inputs=True, share_outputs=True)
        results = [
            written[index] if index in written else inference.get_output_tensor(index).data.copy()
            for index in range(self._output_count)
        ]
        if profile:
            profile.add(inference)
        self._idle.put(inference)
        return results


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


def _settings(request: OpenRequest) -> dict[str, object]:
    settings: dict[str, object] = {
        "INFERENCE_PRECISION_HINT": "f32",  # left alone, it takes bfloat16 or float16 wherever the CPU has them
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # every process would pin its threads to the same first cores
        "PERF_COUNT": request.profile,
    }
    if request.threads:
        settings["INFERENCE_NUM_THREADS"] = request.threads
    return settings


def _tensor_over(array: Array, element_type: Any) -> Any:
    """A view of an array's memory. OpenVINO's other ways to make one cost a small model several percent."""
    return openvino().Tensor(array, _shape(array.shape), element_type)


@lru_cache(64)
def _shape(lengths: tuple[int, ...]) -> Any:
    return openvino().Shape(lengths)


def _partial_shape(shape: Sequence[int | str]) -> Any:
    return openvino().PartialShape([dim if isinstance(dim, int) else -1 for dim in shape])


def _takes_channels_last(request: OpenRequest) -> bool:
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


class OpenVino(Provider):
    name = "openvino"
    is_gpu = False
    tune = "portable"
    precision_forms = {"fp16": "to_float16", "bf16": "to_bfloat16", "int8": "to_int8_openvino"}

    def missing(self, device: int = 0) -> list[str]:
        return [] if installed_version("openvino") else [lack_of("the openvino package", "openvino")]

    def computes_in(self, precision: PrecisionName) -> bool:
        return precision != "bf16" or has_bfloat16(openvino().Core())

    def open(self, request: OpenRequest) -> Executor:
        return OpenVinoExecutor(request)


PROVIDER = OpenVino()

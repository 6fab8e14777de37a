"""One ONNX Runtime session on an NVIDIA GPU, with the copies to and from it.

Each caller uploads to buffers of its own and downloads from them, on its thread's CUDA stream. Only the run between
the two takes turns, so one batch's copies overlap another's run.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from threading import Semaphore
from typing import Any, NamedTuple

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import OpenRequest
from dark2onnx.runtime.nvidia import driver, pinned
from dark2onnx.runtime.nvidia.threads import CAPTURE_LOCK, Worker

CONCURRENT_RUNS = 3  # one uploads, one computes and one downloads

_RUNS_TO_CAPTURE = 3  # a provider may capture only after plain runs
_TIMED_RUNS = 10


class _DeviceArray(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    address: int
    owner: object  # keeps the memory allocated

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Staging:
    """One caller's buffers on the device, by tensor. They only grow."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._buffers: dict[object, _DeviceArray] = {}

    def array(self, key: object, shape: tuple[int, ...], dtype: np.dtype[Any]) -> _DeviceArray:
        wanted = _DeviceArray(shape, dtype, 0, None)
        if key not in self._buffers or self._buffers[key].nbytes < wanted.nbytes:
            size = max(wanted.nbytes, 1)
            value = ort.onnxruntime().OrtValue.ortvalue_from_shape_and_type([size], np.uint8, "cuda", self._device)
            self._buffers[key] = _DeviceArray((size,), np.dtype(np.uint8), value.data_ptr(), value)
        return self._buffers[key]._replace(shape=shape, dtype=dtype)

    def upload(self, feeds: Mapping[str, Array]) -> dict[str, _DeviceArray]:
        arrays = {name: np.asarray(array, order="C") for name, array in feeds.items()}
        uploaded = {name: self.array(name, array.shape, array.dtype) for name, array in arrays.items()}
        _copy("HtoD", [(uploaded[name].address, array.ctypes.data, array.nbytes) for name, array in arrays.items()])
        return uploaded


class BoundSession:
    """Opens a session and runs it once, as cuDNN loads and a graph is captured only then. Threads may share one.

    With `cuda_graph`, it takes only the shapes of `first_feeds`, or fewer rows of them.
    """

    def __init__(
        self,
        open_session: Callable[[], ort.OrtSession],
        request: OpenRequest,
        first_feeds: Mapping[str, Array],
        features: Sequence[str],
        cuda_graph: bool,
    ) -> None:
        self.features = [*(["CUDA graph"] if cuda_graph else []), *features]
        self._device = request.device
        self._wanted_outputs = len(request.output_names)
        self._cuda_graph = cuda_graph
        self._vacancies = Semaphore(CONCURRENT_RUNS)
        self._idle: list[_Staging] = []
        self._worker = Worker()
        with CAPTURE_LOCK.shared():
            self._worker.call(partial(self._open, open_session, first_feeds))
        if cuda_graph:
            with CAPTURE_LOCK.exclusive():
                self._worker.call(self._capture)

    def run(self, feeds: Mapping[str, Array], with_hidden: bool = False) -> list[Array]:
        count = None if with_hidden else self._wanted_outputs
        with self._staging() as staging:
            inputs = staging.upload(feeds)
            if self._cuda_graph:
                outputs = self._worker.call(partial(self._replay, inputs, staging, count))
            else:
                outputs = self._worker.call(partial(self._run_nodes, inputs))[:count]
            arrays = [pinned.POOL.empty(output.shape, output.dtype) for output in outputs]
            pairs = zip(arrays, outputs, strict=True)
            _copy("DtoH", [(array.ctypes.data, output.address, array.nbytes) for array, output in pairs])
        return arrays

    def seconds_on_device(self, feeds: Mapping[str, Array]) -> float:
        with self._staging() as staging:
            return self._worker.call(partial(self._seconds, staging.upload(feeds)))

    def best_seconds(self) -> float:
        """Of some runs on the first feeds, while this process's other sessions pause."""
        with CAPTURE_LOCK.exclusive():
            return min(self._worker.call(partial(self._seconds, self._inputs)) for _ in range(_TIMED_RUNS))

    @contextmanager
    def _staging(self) -> Iterator[_Staging]:
        with self._vacancies, CAPTURE_LOCK.shared(), driver.on_device(self._device):
            try:
                staging = self._idle.pop()
            except IndexError:
                staging = _Staging(self._device)
            yield staging
            self._idle.append(staging)

    # The rest runs on the worker.

    def _open(self, open_session: Callable[[], ort.OrtSession], feeds: Mapping[str, Array]) -> None:
        """The first run is the slow one, so it is kept out of the capture, during which all others wait."""
        driver.call("cuCtxSetCurrent", driver.primary_context(self._device))
        self.session = open_session()
        self._inputs = _Staging(self._device).upload(feeds)
        self._binding = self._bind(self._inputs)
        options = ort.onnxruntime().RunOptions()
        options.add_run_config_entry("gpu_graph_id", "-1")
        self.session.session.run_with_iobinding(self._binding, options)

    def _capture(self) -> None:
        for _ in range(_RUNS_TO_CAPTURE):
            self.session.session.run_with_iobinding(self._binding)
        self._outputs = _outputs_of(self._binding)

    def _bind(self, inputs: Mapping[str, _DeviceArray]) -> Any:
        """The first run allocates the outputs, and the binding then holds them for later runs."""
        binding = self.session.session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, "cuda", self._device, array.dtype.type, array.shape, array.address)
        for output in self.session.session.get_outputs():
            binding.bind_output(output.name, "cuda", self._device)
        return binding

    def _run_nodes(self, inputs: Mapping[str, _DeviceArray]) -> list[_DeviceArray]:
        binding = self._bind(inputs)
        self.session.session.run_with_iobinding(binding)  # which returns when the GPU has finished
        return _outputs_of(binding)

    def _replay(self, inputs: Mapping[str, _DeviceArray], staging: _Staging, count: int | None) -> list[_DeviceArray]:
        """A graph reads and writes fixed addresses. Copies on the device free them for the next run at once."""
        _copy("DtoD", [(self._inputs[name].address, array.address, array.nbytes) for name, array in inputs.items()])
        self.session.session.run_with_iobinding(self._binding)
        name, first = next(iter(inputs.items()))
        is_part = first.shape != self._inputs[name].shape
        written = self._outputs[:count]
        outputs = [
            staging.array(index, (first.shape[0], *array.shape[1:]) if is_part else array.shape, array.dtype)
            for index, array in enumerate(written)
        ]
        _copy("DtoD", [(to.address, array.address, to.nbytes) for to, array in zip(outputs, written, strict=True)])
        return outputs

    def _seconds(self, inputs: Mapping[str, _DeviceArray]) -> float:
        binding = self._binding if self._cuda_graph else self._bind(inputs)
        start = time.perf_counter()
        self.session.session.run_with_iobinding(binding)
        return time.perf_counter() - start


def _outputs_of(binding: Any) -> list[_DeviceArray]:
    def array(value: Any) -> _DeviceArray:
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
        return _DeviceArray(tuple(value.shape()), dtype, value.data_ptr(), binding)

    return [array(value) for value in binding.get_outputs()]


def _copy(direction: str, copies: Sequence[tuple[int, int, int]]) -> None:
    """Each is (to, from, bytes). They go on this thread's own stream, and this waits for nothing else."""
    stream = driver.api().CU_STREAM_PER_THREAD
    for to, source, size in copies:
        if size:
            driver.call(f"cuMemcpy{direction}Async", to, source, size, stream)
    driver.call("cuStreamSynchronize", stream)

"""A session's inputs and outputs on the GPU, and the copies to and from them."""

import ctypes
import math
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from threading import Lock
from typing import Any

import numpy as np
import onnx

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.runtime import ort
from dark2onnx.runtime.nvidia import driver

_PINNED_LIMIT = 256 << 20  # bytes in the whole process
_SMALLEST_PINNED = 64 << 10  # below this, a copy takes no longer without
_PORTABLE, _DEVICE_TO_HOST = 1, 2  # cudaHostAllocPortable, cudaMemcpyDeviceToHost


class _PinnedPool:
    """Page-locked arrays, which a GPU writes to directly. A block is used again once its array is garbage.

    Inputs do without: they arrive in ordinary memory, and copying them here is what the driver does anyway.
    """

    def __init__(self) -> None:
        self._free: defaultdict[int, list[int]] = defaultdict(list)  # addresses, by size
        self._allocated = 0
        self._lock = Lock()

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Like `np.empty`. The array is an ordinary one if it is small, or if callers still hold all the blocks."""
        count = math.prod(shape)
        size = 1 << (count * dtype.itemsize - 1).bit_length()
        address = self._take(size) if size >= _SMALLEST_PINNED else None
        if address is None:
            return np.empty(shape, dtype)
        block = (ctypes.c_byte * size).from_address(address)  # every view of the array keeps this alive
        weakref.finalize(block, self._free[size].append, address).atexit = False
        return np.frombuffer(memoryview(block), dtype, count).reshape(shape)

    def _take(self, size: int) -> int | None:
        with self._lock:
            if self._free[size]:
                return self._free[size].pop()
            if self._allocated + size > _PINNED_LIMIT:
                return None
            self._allocated += size  # even if it fails, so that this is not tried for ever
            address = ctypes.c_void_p()
            try:
                driver.call("cudaHostAlloc", ctypes.byref(address), ctypes.c_size_t(size), _PORTABLE)
            except ProviderError:  # some systems allow little pinned memory
                return None
            return address.value


_PINNED = _PinnedPool()


class BoundSession:
    """A session whose inputs and outputs keep their addresses while their shapes stay, as a CUDA graph needs.

    `keeps_outputs` says that the outputs' shapes follow from those of the inputs, which never change.
    """

    def __init__(self, session: ort.OrtSession, device: int, keeps_outputs: bool) -> None:
        self.session, self._device, self._keeps_outputs = session, device, keeps_outputs
        self._binding = session.session.io_binding()
        self._inputs: dict[str, Any] = {}
        self._bind_outputs()

    def upload(self, feeds: Mapping[str, Array]) -> None:
        for name, array in feeds.items():
            if name in self._inputs and tuple(self._inputs[name].shape()) == array.shape:
                self._inputs[name].update_inplace(array)
            else:
                self._inputs[name] = ort.onnxruntime().OrtValue.ortvalue_from_numpy(array, "cuda", self._device)
                self._binding.bind_ortvalue_input(name, self._inputs[name])

    def execute(self) -> None:
        """Returns when the GPU has finished."""
        if not self._keeps_outputs:
            self._bind_outputs()
        self.session.session.run_with_iobinding(self._binding)
        self._binding.synchronize_outputs()

    def download(self) -> list[Array]:
        arrays = []
        for value in self._binding.get_outputs():
            array = _PINNED.empty(value.shape(), np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.element_type())))
            if array.size:
                to, source = ctypes.c_void_p(array.ctypes.data), ctypes.c_void_p(value.data_ptr())
                driver.call("cudaMemcpy", to, source, ctypes.c_size_t(array.nbytes), _DEVICE_TO_HOST)
            arrays.append(array)
        return arrays

    def _bind_outputs(self) -> None:
        """The next run allocates them, and the binding then holds them for later runs."""
        for output in self.session.session.get_outputs():
            self._binding.bind_output(output.name, "cuda", self._device)

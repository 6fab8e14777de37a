"""Page-locked arrays, which a GPU reads and writes directly: three times as fast, and while it computes."""

import ctypes
import math
import weakref
from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.runtime.nvidia import driver

_LIMIT = 2 << 30  # bytes in the whole process
_SMALLEST = 64 << 10  # below this, a copy takes no longer without
_SIZES_PER_DOUBLING = 4


class PinnedPool:
    """A block is used again once its array and all views of it are garbage. Call it with a device current."""

    def __init__(self, limit: int = _LIMIT) -> None:
        self._room = limit
        self._idle: defaultdict[int, list[int]] = defaultdict(list)  # addresses, by size
        self._lock = Lock()

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Like `np.empty`. The array is an ordinary one if it is small, or if callers still hold all the blocks."""
        count = math.prod(shape)
        if count * dtype.itemsize < _SMALLEST:
            return np.empty(shape, dtype)
        size = _block_size(count * dtype.itemsize)
        with self._lock:
            idle = self._idle[size]
            address = idle.pop() if idle else self._allocate(size)
        if address is None:
            return np.empty(shape, dtype)
        block = (ctypes.c_byte * size).from_address(address)  # every view of the array keeps this alive
        weakref.finalize(block, idle.append, address).atexit = False
        return np.frombuffer(memoryview(block), dtype, count).reshape(shape)

    def _allocate(self, size: int) -> int | None:
        for other_size, idle in self._idle.items():
            while idle and size > self._room:
                driver.call("cuMemFreeHost", idle.pop())
                self._room += other_size
        if size > self._room:
            return None
        try:
            address = int(driver.call("cuMemHostAlloc", size, driver.api().CU_MEMHOSTALLOC_PORTABLE))
        except ProviderError:  # some systems allow little pinned memory
            self._room = 0
            return None
        self._room -= size
        return address


def _block_size(needed: int) -> int:
    """Rounded up, so that arrays of nearly one size share blocks."""
    step = (1 << needed.bit_length() - 1) // _SIZES_PER_DOUBLING
    return math.ceil(needed / step) * step


POOL = PinnedPool()

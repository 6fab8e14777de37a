"""Overlapping runs on the CPU.

A small model gains little from more cores in one run, and nearly all that they can give from runs side by side. So a
lone call has every core, and calls that overlap each get a copy of the model that has a share of the cores.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from threading import Lock, Semaphore
from time import perf_counter

from dark2onnx.base.types import Array
from dark2onnx.model.shape_profile import usual_shapes
from dark2onnx.runtime.interface import Executor, OpenRequest

_SMALL_MODEL_BYTES = 128 << 20  # for one copy: its weights, and the values of a run
_ALL_COPIES_BYTES = 2 << 30
_RUN_BYTES_PER_INPUT_VALUE = 120
_CROWD_SECONDS = 0.05  # callers spend time between runs, so an overlap counts for this long after it


def most_copies(request: OpenRequest, cores: int) -> int:
    """How many runs of a model may go side by side."""
    shapes = usual_shapes(request.inputs, request.info, request.usual_dims)
    if shapes is None:
        return 1
    weights = sum(math.prod(tensor.dims) for tensor in request.outline.initializer)
    copy_bytes = 4 * weights + _RUN_BYTES_PER_INPUT_VALUE * sum(map(math.prod, shapes.values()))
    return min(cores, _ALL_COPIES_BYTES // copy_bytes) if copy_bytes < _SMALL_MODEL_BYTES else 1


class SideBySide(Executor):
    """Copies are opened only once overlapping calls have run for as long as opening one takes.

    Args:
        lone: The model on every core.
        open_copy: Opens it again, on a number of threads.
        cores: Those to share out.
        copies: The most runs at once.
        opening_seconds: How long `lone` took to open.
    """

    def __init__(
        self, lone: Executor, open_copy: Callable[[int], Executor], cores: int, copies: int, opening_seconds: float
    ) -> None:
        self.features = lone.features
        self.notes = lone.notes
        self.channels_last = lone.channels_last
        self.concurrent_runs = copies
        self._lone = lone
        self._open_copy = open_copy
        self._cores = cores
        self._lock = Lock()
        self._callers = 0
        self._seen_at = [-math.inf] * (copies + 1)  # when each number of callers was last seen
        self._copies = _Copies(open_copy, threads=0, count=0)
        self._patience = opening_seconds
        self._seconds_unsuited = 0.0

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        start = perf_counter()
        with self._lock:
            self._callers += 1
            crowd = self._crowd(start)
            threads = self._cores // crowd
            if crowd > 1 and threads != self._copies.threads and self._seconds_unsuited > self._patience:
                self._copies = _Copies(self._open_copy, threads, min(self._cores // threads, self.concurrent_runs))
                self._seconds_unsuited = 0
                self._patience *= 2  # so that a crowd whose size keeps changing costs few openings
            copies = self._copies
        try:
            has_enough_threads = crowd > 1 and 2 * copies.threads > threads
            return copies.run(feeds) if has_enough_threads else self._lone.run(feeds)
        finally:
            end = perf_counter()
            with self._lock:
                self._crowd(end)
                self._callers -= 1
                if crowd > 1 and threads != copies.threads:
                    self._seconds_unsuited += end - start

    def _crowd(self, now: float) -> int:
        """Records the callers, and gives the most that there have lately been at once."""
        self._seen_at[min(self._callers, self.concurrent_runs)] = now
        counts = range(self.concurrent_runs, 0, -1)
        return next(count for count in counts if now - self._seen_at[count] < _CROWD_SECONDS)


class _Copies:
    """Each is opened by the first call that needs it. Calls beyond `count` wait, as they would only slow the others."""

    def __init__(self, open_copy: Callable[[int], Executor], threads: int, count: int) -> None:
        self.threads = threads
        self._open_copy = open_copy
        self._vacancies = Semaphore(count)
        self._idle = deque[Executor]()  # oldest first, so that a caller mostly gets the one in its core's cache

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        with self._vacancies:
            try:
                copy = self._idle.popleft()
            except IndexError:
                copy = self._open_copy(self.threads)
            outputs = copy.run(feeds)
            self._idle.append(copy)
        return outputs

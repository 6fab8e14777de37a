"""The two rules that CUDA graphs set for threads.

ONNX Runtime keeps a captured graph for each thread, so one thread must make all of a session's runs. And it captures
in CUDA's global mode, in which other threads' calls fail or spoil the capture, so all other sessions must pause.
"""

import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from queue import SimpleQueue
from threading import Condition, Thread
from typing import Any, TypeVar

Returned = TypeVar("Returned")
_Call = tuple[Callable[[], Any], "Future[Any]"]


class Worker:
    """A thread that makes calls for others, one at a time.

    Not a ThreadPoolExecutor, which refuses work once the main thread has ended, though a server's threads go on.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Call | None] = SimpleQueue()
        Thread(target=_serve, args=(self._jobs,), name="dark2onnx-gpu", daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def call(self, function: Callable[[], Returned]) -> Returned:
        outcome: Future[Returned] = Future()
        self._jobs.put((function, outcome))
        return outcome.result()


def _serve(jobs: SimpleQueue[_Call | None]) -> None:
    while job := jobs.get():
        function, outcome = job
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)
        del job, function, outcome  # or they would keep the session alive while this waits


class _CaptureLock:
    """A readers-writer lock, in which a waiting writer goes first."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._users = 0
        self._captures = 0  # waiting or under way

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._captures)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._changed:
            self._captures += 1
            self._changed.wait_for(lambda: not self._users)
            try:
                yield
            finally:
                self._captures -= 1
                self._changed.notify_all()


CAPTURE_LOCK = _CaptureLock()

"""Work on other threads, with the results in order and the memory bounded."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, Generic, Self, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# What the jobs in a queue may hold, for each thread. Fewer than four threads may hold as much as four.
_BYTES_PER_THREAD = 128 << 20
# A generator runs in bursts, as waking its thread for each video frame takes a tenth from a small model's rate.
_MOST_AHEAD = 8
_LEAST_AHEAD = 2
_BURST_SECONDS = 0.01  # its reader is woken once a burst too, or else after this long


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkQueue(Generic[Outcome]):
    """Runs jobs on a pool of threads. Outcomes, and errors, come back in the order in which the jobs were put.

    It belongs to one thread. Leaving its `with` block cancels the jobs that have not begun, and waits for the others.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "dark2onnx")
        self._jobs = deque[tuple[Future[Outcome], int]]()  # with the bytes that each holds
        self._bytes = 0
        self._most_jobs = 2 * threads
        self._most_bytes = max(threads, 4) * _BYTES_PER_THREAD

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def put(self, function: Callable[..., Outcome], *arguments: Any, size: int = 0) -> list[Outcome]:
        """Start a job that holds `size` bytes. While the queue is too full, wait for the oldest and return theirs."""
        try:
            future = self._pool.submit(function, *arguments)
        except RuntimeError:  # a pool takes no more work once the main thread has ended
            return [*self.drain(), function(*arguments)]
        self._jobs.append((future, size))
        self._bytes += size
        outcomes: list[Outcome] = []
        while len(self._jobs) > self._most_jobs or self._bytes > self._most_bytes:
            if outcomes and self._jobs[0][0].exception():
                break  # the next call raises it, so that these outcomes are not lost
            outcomes.append(self._oldest())
        return outcomes

    def drain(self) -> Iterator[Outcome]:
        """The outcomes of all the jobs that are still in the queue."""
        while self._jobs:
            yield self._oldest()

    def _oldest(self) -> Outcome:
        future, size = self._jobs.popleft()
        self._bytes -= size
        return future.result()


def in_order(
    work: Callable[[Item], Outcome],
    items: Iterable[Item],
    threads: int,
    size: Callable[[Item], int] = lambda _: 0,
    is_urgent: Callable[[Item], bool] = lambda _: False,
) -> Generator[Outcome, None, None]:
    """Like `map`, on several threads. If `items` fails, its error follows the outcomes of the items that it gave.

    `items` is advanced on the caller's thread, and not past an urgent item until that one's outcome is handed over.
    The first item counts as urgent, so that a single picture starts no thread and the first result is not delayed.
    """
    remaining = enumerate(items)
    with WorkQueue[Outcome](threads) as queue:
        while True:
            try:
                number, item = next(remaining)
            except StopIteration:
                break
            except Exception:
                yield from queue.drain()
                raise
            if number and threads > 1 and not is_urgent(item):
                yield from queue.put(work, item, size=size(item))
            else:
                yield from queue.drain()
                yield work(item)
        yield from queue.drain()


def ahead(items: Generator[Item, None, None], newest_only: bool = False) -> Generator[Item, None, None]:
    """Run a generator on a thread of its own, a few items ahead. With `newest_only`, an item replaces the last."""
    waiting = deque[Item](maxlen=1 if newest_only else None)
    changed = threading.Condition()
    errors: list[Exception] = []
    has_ended = is_abandoned = False

    def wants_more() -> bool:
        return is_abandoned or len(waiting) <= _LEAST_AHEAD

    def fill() -> None:
        nonlocal has_ended
        try:
            with closing(items):
                for item in items:
                    with changed:
                        if len(waiting) >= _MOST_AHEAD:
                            changed.wait_for(wants_more)
                        if is_abandoned:
                            return
                        waiting.append(item)
                        if newest_only or len(waiting) >= _MOST_AHEAD:
                            changed.notify_all()
        except Exception as error:
            errors.append(error)
        finally:
            with changed:
                has_ended = True
                changed.notify_all()

    # A daemon, unlike a pool's threads, so that a silent stream cannot keep the program from ending.
    thread = threading.Thread(target=fill, name="dark2onnx-ahead", daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                while not (waiting or has_ended):
                    changed.wait(None if newest_only else _BURST_SECONDS)
                if not waiting:
                    break
                item = waiting.popleft()
                if wants_more():
                    changed.notify_all()
            yield item
    finally:
        with changed:
            is_abandoned = True
            changed.notify_all()
        thread.join(timeout=1)  # on a silent stream, it ends by itself when the read times out
    if errors:
        raise errors[0]

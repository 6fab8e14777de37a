"""Running jobs on several threads, with the results in order and the memory bounded."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

Outcome = TypeVar("Outcome")

_MOST_BYTES = 512 << 20  # for the jobs that are started ahead of the one that is awaited


@dataclass(frozen=True)
class Job(Generic[Outcome]):
    work: Callable[[], Outcome]
    size: int  # the bytes that it holds
    urgent: bool  # its outcome is handed over before another job is asked for


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(jobs: Iterable[Job[Outcome]], threads: int) -> Generator[Outcome, None, None]:
    """Each job's outcome. `jobs` is advanced only on the caller's thread, and its error follows the earlier outcomes.

    The first job runs by itself, so that a single picture starts no thread and the first result is not delayed.
    """
    waiting = deque[tuple[Future[Outcome], int]]()
    pool = ThreadPoolExecutor(threads, "dark2onnx")
    remaining, is_first = iter(jobs), True
    try:
        while True:
            try:
                job = next(remaining, None)
            except Exception:
                while waiting:
                    yield waiting.popleft()[0].result()
                raise
            if job is None or job.urgent or is_first or threads == 1:
                while waiting:
                    yield waiting.popleft()[0].result()
                if job is None:
                    return
                is_first = False
                yield job.work()
                continue
            waiting.append((pool.submit(job.work), job.size))
            while len(waiting) > 2 * threads or sum(size for _, size in waiting) > _MOST_BYTES:
                yield waiting.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)

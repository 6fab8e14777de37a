"""Running jobs on several threads, with the results in order and the memory bounded."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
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
    waiting = deque[tuple[Future[Outcome], int]]()  # with each job's size
    pool = ThreadPoolExecutor(threads, "dark2onnx")

    def started(job: Job[Outcome]) -> bool:
        try:
            waiting.append((pool.submit(job.work), job.size))
        except RuntimeError:  # a pool takes no more work once the main thread has ended
            return False
        return True

    def outcomes(until_only: int) -> Iterator[Outcome]:
        while len(waiting) > until_only or sum(size for _, size in waiting) > _MOST_BYTES:
            yield waiting.popleft()[0].result()

    try:
        remaining = enumerate(jobs)
        while True:
            try:
                number, job = next(remaining)
            except StopIteration:
                break
            except Exception:
                yield from outcomes(until_only=0)
                raise
            if number and threads > 1 and not job.urgent and started(job):
                yield from outcomes(until_only=2 * threads)
            else:
                yield from outcomes(until_only=0)
                yield job.work()
        yield from outcomes(until_only=0)
    finally:
        pool.shutdown(cancel_futures=True)

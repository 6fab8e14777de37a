"""Timing models against one another, so that the result holds on a busy machine too.

While the cores are free, models run on the threads that they will have, by the wall clock. That clock says little once
other programs take the cores, and neither does the CPU time of threads that wait for one another. From then on, models
run on one thread and their CPU time counts.
"""

import hashlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.ir.network import Network
from dark2onnx.model.options import Options
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.tensors import inputs_of
from dark2onnx.runtime.session import Session
from dark2onnx.verification.feeds import make_feeds
from dark2onnx.vision.parallel import usable_cores

Turn = Callable[[], float]  # runs a model, and gives the seconds of one run

# Windows counts CPU time in steps of 16 ms, which is longer than most runs.
_CPU_CLOCK = time.perf_counter if sys.platform == "win32" else time.process_time
_SHORTEST_TURN = 0.002
_FEWEST_ROUNDS, _ROUNDS_IF_LONG, _MOST_ROUNDS = 5, 3, 60
_LONG_ROUND = 2.0  # seconds. So long a round averages out the machine's noise by itself
_FAR_BEHIND = 2.0  # times the fastest. One long round is enough to show that
_ACCURACY = 0.005  # the standard error of a ratio at which a race ends, however close it is
_SPIN_SECONDS, _SPIN_INTERVAL = 0.04, 1.0
_FREE_SHARE = 0.85


class Runnable:
    """A model with its input, which is opened when it is first timed."""

    def __init__(
        self,
        make: Callable[[], onnx.ModelProto],
        feed: Mapping[str, Array],
        provider: ProviderName,
        device: int | None = None,
        threads: int | None = None,  # in place of the stopwatch's
    ) -> None:
        self._make, self._feed, self._provider, self._device, self._threads = make, feed, provider, device, threads
        self._open: tuple[int | None, Turn] | None = None

    def turn(self, threads: int | None) -> Turn:
        if self._open is None or self._open[0] != threads:
            self._open = None  # first, to free its memory
            model = self._make()
            usual_dims = {
                dim: length
                for tensor in inputs_of(model)
                for dim, length in zip(tensor.shape, self._feed[tensor.name].shape, strict=True)
                if isinstance(dim, str)
            }
            session = Session(
                model, self._provider, threads=self._threads or threads, device=self._device, usual_dims=usual_dims
            )
            clock = _CPU_CLOCK if threads == 1 and not session.is_gpu else time.perf_counter
            self._open = threads, _warmed_up(session, self._feed, clock)
        return self._open[1]


class Stopwatch:
    """`threads` are those that models run on now: None for all cores, and 1 once the machine has been busy."""

    def __init__(self, threads: int | None) -> None:
        self.threads = 1 if usable_cores() == 1 else threads
        self.is_busy = False
        self._checked = -np.inf

    def race(self, models: Sequence[Runnable], patience: float, *, to_the_end: bool = False) -> list[float]:
        """Seconds per run. The models take turns until `patience` seconds are up, or their ratios are exact.

        Unless `to_the_end`, they also stop once it is clear which is fastest.
        """
        self._check_the_cores()
        threads = self.threads
        seconds = take_turns([model.turn(threads) for model in models], patience, to_the_end)
        self._check_the_cores()
        return seconds if self.threads == threads else self.race(models, patience, to_the_end=to_the_end)

    def method(self) -> str:
        if self.threads == 1:
            return "CPU time on one thread" + (", as the machine was busy" if self.is_busy else "")
        return f"time on {self.threads} threads" if self.threads else "time on all cores"

    def _check_the_cores(self) -> None:
        if self.threads == 1 or time.monotonic() - self._checked < _SPIN_INTERVAL:
            return
        if not cores_are_free(min(self.threads or usable_cores(), usable_cores())):
            self.threads, self.is_busy = 1, True
        self._checked = time.monotonic()


def take_turns(turns: Sequence[Turn], patience: float, to_the_end: bool = False) -> list[float]:
    """Each one's seconds, from the median of its ratio to the first one in each round, which cancels any drift."""
    rounds: list[Array] = []
    while not _is_settled(np.array(rounds), patience, to_the_end):
        seconds = np.empty(len(turns))
        for index in np.roll(np.arange(len(turns)), len(rounds)).tolist():
            seconds[index] = turns[index]()
        rounds.append(seconds)
    times = np.array(rounds)
    return [float(ratio * np.median(times[:, 0])) for ratio in np.median(times / times[:, :1], axis=0)]


def _is_settled(times: Array, patience: float, to_the_end: bool) -> bool:
    rounds = len(times)
    is_long = rounds > 0 and times[0].sum() > _LONG_ROUND
    if is_long and not to_the_end and np.sum(times.min(axis=0) < _FAR_BEHIND * times.min()) == 1:
        return True
    if rounds < (_ROUNDS_IF_LONG if is_long else _FEWEST_ROUNDS):
        return False
    if rounds >= _MOST_ROUNDS or np.maximum(times, _SHORTEST_TURN).sum() > patience:
        return True
    behind = np.log(times / times[:, [np.median(times, axis=0).argmin()]])
    standard_error = behind.std(axis=0, ddof=1) / np.sqrt(rounds)
    is_exact, is_beaten = standard_error < _ACCURACY, np.median(behind, axis=0) > 6 * standard_error
    return bool(np.all(is_exact if to_the_end else is_exact | is_beaten))


def _warmed_up(session: Session, feed: Mapping[str, Array], clock: Callable[[], float]) -> Turn:
    feed = session.as_preferred(feed)

    def seconds(runs: int) -> float:
        start = clock()
        for _ in range(runs):
            session.run(feed)
        return max(clock() - start, 1e-9) / runs

    if seconds(1) > _LONG_ROUND:  # the first run allocates memory, and the second may lay it out anew
        return lambda: seconds(1)
    runs = int(np.clip(_SHORTEST_TURN / seconds(1), 1, 100))
    return lambda: seconds(runs)


def typical_feed(network: Network, options: Options) -> Mapping[str, Array]:
    """One picture where the batch is dynamic, at the network's own size."""
    return next(make_feeds(replace(network, dynamic_size=False), replace(options, batch=options.checked_batch(None))))


def cores_are_free(count: int) -> bool:
    """Whether so many threads get a core each just now. This also sees a container's CPU quota."""
    block = bytes(1 << 19)

    def share_of_a_core(_: int) -> float:
        start, start_on_cpu = time.perf_counter(), time.thread_time()
        while time.perf_counter() - start < _SPIN_SECONDS:
            hashlib.sha256(block)  # work that releases the interpreter's lock
        return (time.thread_time() - start_on_cpu) / (time.perf_counter() - start)

    with ThreadPoolExecutor(count) as pool:
        return sum(pool.map(share_of_a_core, range(count))) > _FREE_SHARE * count

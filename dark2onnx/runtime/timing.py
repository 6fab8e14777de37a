"""Timing models against one another. They take turns, so that a change in the machine's load touches all alike.

While the cores are free, a `Stopwatch` takes wall time on the threads that the models will have. On a busy machine that
says little, and neither does the CPU time of threads that wait for one another, so it takes CPU time on one thread.
"""

import hashlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx

from dark2onnx.base.types import Array
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.tensors import inputs_of
from dark2onnx.runtime.session import Session
from dark2onnx.vision.parallel import usable_cores

Turn = Callable[[], float]  # runs a model, and gives the seconds of one run

# Windows counts CPU time in steps of 16 ms, which is longer than most runs.
CPU_CLOCK = time.perf_counter if sys.platform == "win32" else time.process_time
_SHORTEST_TURN = 0.002  # seconds
_BENCHMARK_TURN = 0.03
_MOST_RUNS_IN_A_TURN = 100
_FEWEST_ROUNDS = 5
_ROUNDS_IF_LONG = 3
_MOST_ROUNDS = 60
_LONG_ROUND = 2.0  # seconds. So long a round averages out the machine's noise by itself
_FAR_BEHIND = 2.0  # times the fastest. One long round is enough to show that
_ACCURACY = 0.005  # the standard error of a ratio at which a race ends, however close it is
_SPIN_SECONDS = 0.04
_SPIN_INTERVAL = 1.0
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
        self.make = make
        self._feed = feed
        self.provider = provider
        self.device = device
        self.threads = threads
        self._open: tuple[int | None, Turn] | None = None

    def turn(self, threads: int | None) -> Turn:
        if self._open is None or self._open[0] != threads:
            self._open = None  # first, to free its memory
            self._open = threads, self._opened(threads)
        return self._open[1]

    def _opened(self, threads: int | None) -> Turn:
        model = self.make()
        usual_dims = {
            dim: length
            for tensor in inputs_of(model)
            for dim, length in zip(tensor.shape, self._feed[tensor.name].shape, strict=True)
            if isinstance(dim, str)
        }
        session = Session(
            model, self.provider, threads=self.threads or threads, device=self.device, usual_dims=usual_dims
        )
        clock = CPU_CLOCK if threads == 1 and not session.is_gpu else time.perf_counter
        return turn_of(partial(session.run, session.as_preferred(self._feed)), clock)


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
            self.threads = 1
            self.is_busy = True
        self._checked = time.monotonic()


def take_turns(turns: Sequence[Turn], patience: float, to_the_end: bool = False) -> list[float]:
    """Each one's seconds, from the median of its ratio to the first one in each round, which cancels any drift."""
    rounds: list[Array] = []
    while not _is_settled(np.array(rounds), patience, to_the_end):
        rounds.append(_round(turns, len(rounds)))
    times = np.array(rounds)
    return [float(ratio * np.median(times[:, 0])) for ratio in np.median(times / times[:, :1], axis=0)]


def interleave(
    actions: Sequence[Callable[[], object]], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> Array:
    """Seconds per call, as [rounds, actions]."""
    turns = [turn_of(action, clock, _BENCHMARK_TURN) for action in actions]
    return np.array([_round(turns, number) for number in range(rounds)])


def _round(turns: Sequence[Turn], number: int) -> Array:
    """Each round starts with another turn, so that none always follows the same one."""
    seconds = np.empty(len(turns))
    for index in np.roll(np.arange(len(turns)), number).tolist():
        seconds[index] = turns[index]()
    return seconds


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
    is_exact = standard_error < _ACCURACY
    is_beaten = np.median(behind, axis=0) > 6 * standard_error
    return bool(np.all(is_exact if to_the_end else is_exact | is_beaten))


def turn_of(
    action: Callable[[], object], clock: Callable[[], float] = time.perf_counter, shortest: float = _SHORTEST_TURN
) -> Turn:
    """Warms an action up. A quick one is repeated for `shortest` seconds in each turn, to run with warm caches."""

    def seconds() -> float:
        start = clock()
        action()
        return max(clock() - start, 1e-9)

    if seconds() > _LONG_ROUND:  # the first run allocates memory, and the second may lay it out anew
        return seconds
    runs = int(np.clip(shortest / seconds(), 1, _MOST_RUNS_IN_A_TURN))
    return lambda: float(np.median([seconds() for _ in range(runs)]))


def cores_are_free(count: int) -> bool:
    """Whether so many threads get a core each just now. This also sees a container's CPU quota."""
    block = bytes(1 << 19)

    def share_of_a_core(_: int) -> float:
        start = time.perf_counter()
        start_on_cpu = time.thread_time()
        while time.perf_counter() - start < _SPIN_SECONDS:
            hashlib.sha256(block)  # work that releases the interpreter's lock
        return (time.thread_time() - start_on_cpu) / (time.perf_counter() - start)

    with ThreadPoolExecutor(count) as pool:
        return sum(pool.map(share_of_a_core, range(count))) > _FREE_SHARE * count

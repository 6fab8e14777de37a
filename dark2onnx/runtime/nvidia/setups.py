"""The ways to open a session, and the choice between the quick one and one that may run faster."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Lock, Thread
from time import perf_counter
from typing import NamedTuple

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.model.shape_profile import ShapeProfile, Shapes
from dark2onnx.runtime import ort
from dark2onnx.runtime.cache import Remembered
from dark2onnx.runtime.nvidia.bound import BoundSession
from dark2onnx.runtime.nvidia.threads import CAPTURE_LOCK

_USUAL_OPENING_SECONDS = 15  # of a tuned set-up, until it has been measured: cuDNN compiles its fused kernels
_NEARLY_AS_QUICK = 1.5  # times the quick set-up's opening
_OUT_OF_MEMORY = re.compile("alloc|out.of.memory", re.IGNORECASE)


@dataclass(frozen=True)
class SessionPlan:
    """What a session is for."""

    profile: ShapeProfile
    fixed: Shapes | None  # the only shapes that it will see
    cuda_graph: bool


class Setup(NamedTuple):
    """One way to open a session."""

    features: tuple[str, ...]
    open: Callable[[], ort.OrtSession]


@dataclass(frozen=True)
class Choice:
    """What is remembered for a model on a card. It holds for every shape, so that `verify` checks what runs."""

    tuned_is_faster: bool
    quick_opening_seconds: float
    tuned_opening_seconds: float


class FastestSetup:
    """A session in the faster of two set-ups.

    With `quick_start`, it opens the quick one. Once that has run for as long as the tuned one takes to open, another
    thread opens the tuned one, while runs go on.

    Args:
        setups: The quick one, and then the tuned one if there is one.
        open_setup: Raises ProviderError if one does not work.
        record: Where the choice is kept.
        note: Told why the tuned one failed.
        quick_start: As above.
    """

    def __init__(
        self,
        setups: Sequence[Setup],
        open_setup: Callable[[Setup], BoundSession],
        record: Remembered[Choice],
        note: Callable[[str], None],
        quick_start: bool,
    ) -> None:
        self._tuned = setups[-1]
        self._open_setup = open_setup
        self._record = record
        self._note = note
        self._lock = Lock()
        self._seconds_until_tuning: float | None = None
        known = record.read()
        may_tune = len(setups) > 1 and (known is None or known.tuned_is_faster)
        if may_tune and known:
            is_quick = known.tuned_opening_seconds < _NEARLY_AS_QUICK * known.quick_opening_seconds
            if is_quick or not quick_start:
                if tuned := self._open_tuned(known):
                    self.bound = tuned
                    return
                may_tune = False
        start = perf_counter()
        self.bound = open_setup(setups[0])
        self._quick_opening_seconds = perf_counter() - start
        if may_tune and quick_start:
            self._seconds_until_tuning = known.tuned_opening_seconds if known else _USUAL_OPENING_SECONDS
        elif may_tune:
            self._tune()

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        start = perf_counter()
        outputs = self.bound.run(feeds)
        with self._lock:
            if self._seconds_until_tuning is not None:
                self._seconds_until_tuning -= perf_counter() - start
                if self._seconds_until_tuning <= 0:
                    self._seconds_until_tuning = None
                    self._tune_in_background()
        return outputs

    def _tune_in_background(self) -> None:
        """Not a daemon: the interpreter would abort if it ended while the thread is inside ONNX Runtime."""
        with suppress(RuntimeError):  # no thread can start once the interpreter is shutting down
            Thread(target=self._tune, name="dark2onnx-tuning", daemon=False).start()

    def _tune(self) -> None:
        known = self._record.read()
        tuned = self._open_tuned(Choice(True, self._quick_opening_seconds, 0), race=known is None)
        if tuned:
            with CAPTURE_LOCK.shared():  # the quick one frees its memory
                self.bound = tuned

    def _open_tuned(self, choice: Choice, race: bool = False) -> BoundSession | None:
        """None if it fails, or loses the race. The outcome is remembered."""
        start = perf_counter()
        try:
            tuned = self._open_setup(self._tuned)
            choice = replace(choice, tuned_opening_seconds=perf_counter() - start)
            if race and self.bound.best_seconds() < tuned.best_seconds():
                choice = replace(choice, tuned_is_faster=False)
        except ProviderError as error:
            self._note(f"no {self._tuned.features[0]}: {error}")
            if race and not _OUT_OF_MEMORY.search(str(error)):  # else it has worked before, or may work later
                self._record.write(replace(choice, tuned_is_faster=False))
            return None
        self._record.write(choice)
        return tuned if choice.tuned_is_faster else None

"""The second stage: from views to the model's outputs for each."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.model.info import ModelInfo
from dark2onnx.runtime.session import Session

Outputs = dict[str, Array]  # by role, as a batch of one


class Runner:
    """Runs a model in batches, and carries a recurrent model's state. Threads may share one.

    Args:
        info: The model's metadata.
        session: The open model.
        batch: The most items in a run.
        open_another: Opens the model again, given `threads`. None if it is too large for that, or on a GPU.
        opening_seconds: How long `session` took to open.
    """

    def __init__(
        self,
        info: ModelInfo,
        session: Session,
        batch: int,
        open_another: Callable[..., Session] | None = None,
        opening_seconds: float = 0,
    ) -> None:
        self.session, self.batch = session, batch
        self.recurrent = len(session.inputs) > 1
        self.state: dict[str, Array] = {}
        self._info = info
        self._state_lock = threading.Lock()
        self._open_another, self._seconds_until_worthwhile = open_another, opening_seconds
        self._idle: list[Session] = []

    def reset(self) -> None:
        with self._state_lock:
            self.state = {}

    @contextmanager
    def session_for_worker(self, turn: threading.Lock, threads: int | None) -> Iterator[Session]:
        """A session for one of a stream's threads, which may have `threads` cores to itself.

        A small model gains little from more cores in one run, and nearly all they can give from runs side by side. So
        each thread gets its own session, once the model has run for as long as opening one takes. Until then, and for
        a large model, the threads take turns at the one that uses every core.
        """
        if self._open_another is None or threads is None or self._seconds_until_worthwhile > 0:
            with turn:
                start = time.perf_counter()
                yield self.session
                self._seconds_until_worthwhile -= time.perf_counter() - start
            return
        try:
            session = self._idle.pop()
        except IndexError:
            session = self._open_another(threads=threads)
        yield session
        self._idle.append(session)

    def run(self, items: Sequence[Array], session: Session) -> list[Outputs]:
        """Neighbouring items of one shape share a batch."""
        outputs = []
        for _, same_shape in groupby(items, lambda item: item.shape):
            group = list(same_shape)
            for start in range(0, len(group), self.batch):
                outputs += self._run_batch(group[start : start + self.batch], session)
        return outputs

    def _run_batch(self, items: list[Array], session: Session) -> list[Outputs]:
        options = self._info.plan
        filler = items[-1:] * (options.batch - len(items)) if isinstance(options.batch, int) else []
        fed = _stacked(items + filler)
        if self.recurrent:
            with self._state_lock:
                state = self.state or self._first_state(len(fed))
                outputs = session.run({options.input_name: fed, **state})
                self.state = {name: outputs[f"{name}_out"] for name in state}
        else:
            outputs = session.run({options.input_name: fed})
        by_role = {role: outputs[name] for role, name in self._info.outputs.items()}
        if len(fed) == 1:
            return [by_role]
        return [{role: array[index, None] for role, array in by_role.items()} for index in range(len(items))]

    def _first_state(self, batch: int) -> dict[str, Array]:
        states = self.session.inputs[1:]
        return {item.name: np.zeros((batch, *map(int, item.shape[1:])), np.float32) for item in states}


def _stacked(items: list[Array]) -> Array:
    """Without a copy, where the items are already all the rows of one array."""
    if len(items) == 1:
        return items[0][None]
    whole = items[0].base
    if isinstance(whole, np.ndarray) and whole.shape == (len(items), *items[0].shape):
        rows = [row.__array_interface__ for row in whole]  # each has an address, a type and strides
        if rows == [item.__array_interface__ for item in items]:
            return whole
    return np.stack(items)

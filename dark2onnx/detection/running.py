"""From views to the model's outputs for each: they are drawn straight into the session's batches, and run."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from time import perf_counter

import numpy as np

from dark2onnx.base.types import Array
from dark2onnx.detection.likely import LikelyBoxes
from dark2onnx.detection.timings import Timings
from dark2onnx.ir.ops import Shape
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.layouts import Arrays
from dark2onnx.runtime.session import Session
from dark2onnx.vision import opencv
from dark2onnx.vision.parallel import usable_cores
from dark2onnx.vision.placement import Placement
from dark2onnx.vision.resizing import faster_resizing, render

RANKED = "ranked:"  # starts the role of an exposed tensor, which has the scores in one of the network's own top-k lists

_NOTABLE_SECONDS = 0.5
_NOTABLE_SHARE = 0.1
_MOST_BATCH_BYTES = 256 << 20  # where the model resizes its pictures itself, so that they can be of any size


@dataclass(eq=False, slots=True)
class View:
    """One look that the network takes at a picture. It holds no pixels of its own until it is drawn into a batch."""

    pixels: Array
    placement: Placement
    mirrored: bool = False
    lowest_score: float = 0  # at or below which its boxes do not count
    is_picture: bool = False  # it is fed as it came, for the model to resize


@dataclass(eq=False, slots=True)
class Outputs:
    """What the model gave for one view, as an item of the batch that one call's views made."""

    batch: Arrays  # by role
    length: int
    item: int
    likely: dict[np.float32, LikelyBoxes]  # by score threshold. The batch's views share it

    def own(self, role: str) -> Array:
        """As a batch of one."""
        return self.batch[role] if self.length == 1 else self.batch[role][self.item, None]


@dataclass(eq=False)
class _SharedBatch:
    """The views of one or more calls, which run together."""

    fed: Array
    count: int = 0
    writers: int = 0  # calls that are still drawing into it
    is_running: bool = False
    outputs: Arrays | None = None


class Runner:
    """Runs a model in batches, and carries a recurrent model's state. Threads may share one.

    Attributes:
        batch: The most views in a run.
        workers: How many threads keep the cores and the device busy.
        turn: For a whole call of one picture. On a CPU, calls beyond one per core would only slow the others.
        state: A recurrent model's inputs for its next frame.
    """

    def __init__(self, info: ModelInfo, session: Session, batch: int, top_k_scores: Sequence[str]) -> None:
        self.session = session
        self.batch = batch
        waiting_for_gpu = session.concurrent_runs if session.is_gpu and session.threads != 1 else 0
        self.workers = (session.threads or usable_cores()) + waiting_for_gpu
        is_core_bound = not session.is_gpu and session.concurrent_runs > 1 and batch == 1
        self.turn = threading.Semaphore(self.workers) if is_core_bound else nullcontext()
        self.recurrent = len(session.inputs) > 1
        self.state: dict[str, Array] = {}
        self.timings = Timings()
        self._info = info
        self._names = {**info.outputs, **{RANKED + name: name for name in top_k_scores}}  # by role
        self._fixed_batch = info.plan.batch if isinstance(info.plan.batch, int) else None
        self._state_lock = threading.Lock()
        self._changed = threading.Condition()
        self._waiting: dict[Shape, _SharedBatch] = {}  # the newest batch of each shape that has not started
        self._running = 0

    @property
    def notes(self) -> list[str]:
        """The session's, and how to resize faster once that has taken a real share of the time."""
        spent = self.timings
        matters = spent.prepare > max(_NOTABLE_SECONDS, _NOTABLE_SHARE * spent.seconds)
        remedy = faster_resizing(self._info.resize) if matters and self._info.plan.input != "picture" else None
        return [*self.session.notes, remedy] if remedy else self.session.notes

    def reset(self) -> None:
        with self._state_lock:
            self.state = {}

    def run(self, views: Iterable[View]) -> Iterator[Outputs]:
        """Each view's outputs. They are computed a batch at a time, as they are asked for."""
        if self.batch == 1:
            for view in views:
                yield self._run_alone(view)
            return
        remaining = iter(views)
        while chunk := list(islice(remaining, self.batch)):
            by_shape = defaultdict(list)
            for view in chunk:
                by_shape[self._shape_of(view)].append(view)
            outputs: dict[View, Outputs] = {}
            for shape, alike in by_shape.items():
                room = self._room(shape, alike[0])
                for part in (alike[start : start + room] for start in range(0, len(alike), room)):
                    outputs.update(zip(part, self._run_shared(part, shape, room), strict=True))
            yield from map(outputs.pop, chunk)

    def _shape_of(self, view: View) -> Shape:
        if view.is_picture:
            return view.pixels.shape
        width, height = view.placement.canvas
        channels = view.pixels.shape[2]
        return (channels, height, width) if self._info.plan.input == "float" else (height, width, channels)

    def _room(self, shape: Shape, view: View) -> int:
        if self._fixed_batch or not view.is_picture:
            return self.batch
        return min(self.batch, max(1, _MOST_BATCH_BYTES // math.prod(shape)))

    def _run_alone(self, view: View) -> Outputs:
        length = self._fixed_batch or 1  # a recurrent model takes one frame at a time, whatever its batch
        if view.is_picture and length == 1 and view.pixels.flags.c_contiguous:
            fed = view.pixels[None]
        else:
            fed = self.session.empty_batch((length, *self._shape_of(view)))
            self._draw([view], fed)
        return Outputs(self._run(fed, 1), 1, 0, {})

    def _run_shared(self, views: Sequence[View], shape: Shape, room: int) -> list[Outputs]:
        """While the device is busy, calls gather in one batch. Whichever finds the device free runs it for all."""
        with self._changed:
            batch = self._waiting.get(shape)
            if batch is None or batch.count + len(views) > len(batch.fed) or not self._is_busy():
                batch = self._waiting[shape] = _SharedBatch(self.session.empty_batch((room, *shape)))
            rows = slice(batch.count, batch.count + len(views))
            batch.count = rows.stop
            batch.writers += 1
        try:
            self._draw(views, batch.fed[rows])
        except BaseException:
            batch.fed[rows] = 0  # other calls still run the batch
            raise
        finally:
            with self._changed:
                batch.writers -= 1
                if batch.count > len(views):  # others may be waiting for these
                    self._changed.notify_all()
        outputs = self._outputs_of(batch, shape)
        if batch.count > len(views):
            outputs = {role: array[rows] for role, array in outputs.items()}
        likely: dict[np.float32, LikelyBoxes] = {}
        return [Outputs(outputs, len(views), item, likely) for item in range(len(views))]

    def _is_busy(self) -> bool:
        return self._running >= self.session.concurrent_runs

    def _outputs_of(self, batch: _SharedBatch, shape: Shape) -> Arrays:
        """If the run fails or is interrupted, the batch's next call tries again, and so gets an error of its own."""
        with self._changed:
            self._changed.wait_for(lambda: batch.outputs or not (batch.writers or batch.is_running or self._is_busy()))
            if batch.outputs:
                return batch.outputs
            if self._waiting.get(shape) is batch:
                del self._waiting[shape]
            batch.is_running = True
            self._running += 1
        try:
            batch.outputs = self._run(batch.fed, batch.count)
            return batch.outputs
        finally:
            with self._changed:
                batch.is_running = False
                self._running -= 1
                self._changed.notify_all()

    def _draw(self, views: Sequence[View], rows: Array) -> None:
        start = perf_counter()
        canvases = rows.transpose(0, 2, 3, 1) if self._info.plan.input == "float" else rows
        for view, canvas in zip(views, canvases, strict=False):
            if view.is_picture:
                canvas[...] = opencv.packed(view.pixels)
            else:
                render(view.pixels, view.placement, self._info.resize, canvas[:, ::-1] if view.mirrored else canvas)
        self.timings.add(prepare=perf_counter() - start)

    def _run(self, fed: Array, count: int) -> Arrays:
        start = perf_counter()
        if self._fixed_batch is None:
            fed = fed[:count]
        elif count < len(fed):
            fed[count:] = fed[0]
        feeds = {self._info.plan.input_name: fed}
        if self.recurrent:
            with self._state_lock:
                state = self.state or self._first_state(len(fed))
                outputs = self.session.run(feeds | state)
                self.state = {name: outputs[f"{name}_out"] for name in state}
        else:
            outputs = self.session.run(feeds)
        self.timings.add(run=perf_counter() - start)
        is_padded = count < len(fed)
        return {role: outputs[name][:count] if is_padded else outputs[name] for role, name in self._names.items()}

    def _first_state(self, batch: int) -> dict[str, Array]:
        states = self.session.inputs[1:]
        return {item.name: np.zeros((batch, *map(int, item.shape[1:])), np.float32) for item in states}

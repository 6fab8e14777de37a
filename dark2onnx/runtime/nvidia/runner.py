"""Running a model on an NVIDIA GPU: as a replayed CUDA graph for the usual shapes, and node by node for any others."""

import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import onnx

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.model.shape_profile import ShapeProfile, Shapes, usual_shapes
from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import Executor, NodeTime, OpenRequest, Provider, summary_of
from dark2onnx.runtime.nvidia import driver
from dark2onnx.runtime.nvidia.buffers import BoundSession
from dark2onnx.runtime.nvidia.threads import CAPTURE_LOCK, Worker

Returned = TypeVar("Returned")

_TIMED_RUNS = 10
_RUNS_BEFORE_CAPTURE = 4  # in a row with one shape. It grows after each capture, as those take seconds
_DATA_DEPENDENT = ("Loop", "If", "Scan", "NonZero", "NonMaxSuppression")


@dataclass(frozen=True)
class SessionPlan:
    """What a session is for."""

    profile: ShapeProfile
    fixed: Shapes | None  # the only shapes that it will see
    cuda_graph: bool


class Setup(NamedTuple):
    """One way to open a session. Where there are several, each is timed."""

    features: tuple[str, ...]
    open: Callable[[], ort.OrtSession]


class NvidiaProvider(Provider):
    is_gpu = True
    needs_shape_profile: bool  # a session takes only the shapes within its plan's profile

    @abstractmethod
    def setups(self, request: OpenRequest, plan: SessionPlan) -> Sequence[Setup]:
        """At least one. The plainest comes first."""

    def device_name(self, device: int = 0) -> str:
        return driver.gpus()[device].name

    def open(self, request: OpenRequest) -> Executor:
        return NvidiaExecutor(self, request)


class _Opened(NamedTuple):
    plan: SessionPlan
    features: tuple[str, ...]
    bound: BoundSession


class NvidiaExecutor(Executor):
    """Holds at most two sessions: one for a fixed set of shapes, and a general one, each opened when it is needed."""

    def __init__(self, provider: NvidiaProvider, request: OpenRequest) -> None:
        if not all(tensor.is_fixed for tensor in request.inputs):
            request = replace(request, source=request.model_bytes())  # for the sessions that open later
        self._provider, self._request = provider, request
        self.notes: list[str] = []
        self._fixed: _Opened | None = None
        self._general: _Opened | None = None
        self._latest: _Opened | None = None
        self._profile: ShapeProfile | None = None
        self._recent_shapes: Shapes = {}
        self._repeats, self._patience = 0, _RUNS_BEFORE_CAPTURE
        obstacle = _obstacle_to_cuda_graph(request.outline)
        self._can_capture = not obstacle and not request.profile  # a replay has no times for nodes
        if obstacle:
            self._note(
                f"no CUDA graph, as the work of {obstacle} depends on the picture. Convert with --tune {provider.tune}"
            )
        self._worker = Worker()
        self._worker.call(self._start)

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        def execute_and_download(bound: BoundSession) -> list[Array]:
            bound.execute()
            return bound.download()

        return self._with_feeds(feeds, execute_and_download)

    def seconds_on_device(self, feeds: Mapping[str, Array]) -> float:
        return self._with_feeds(feeds, _seconds)

    def cpu_nodes(self) -> list[str]:
        return self._latest.bound.session.cpu_nodes() if self._latest else []

    def node_times(self) -> list[NodeTime]:
        return self._latest.bound.session.node_times() if self._latest else []

    def _with_feeds(self, feeds: Mapping[str, Array], action: Callable[[BoundSession], Returned]) -> Returned:
        self._check_shapes(feeds)
        contiguous = {name: np.asarray(array, order="C") for name, array in feeds.items()}

        def upload_and_act() -> Returned:
            bound = self._use(self._session_for({name: array.shape for name, array in feeds.items()}))
            with CAPTURE_LOCK.shared():
                bound.upload(contiguous)
                return action(bound)

        return self._worker.call(upload_and_act)

    def _check_shapes(self, feeds: Mapping[str, Array]) -> None:
        """Before a session is opened for them."""
        for tensor in self._request.inputs:
            shape = feeds[tensor.name].shape
            fits = len(shape) == len(tensor.shape) and all(
                isinstance(dim, str) or dim == length for dim, length in zip(tensor.shape, shape, strict=True)
            )
            if not fits and tensor.shape != ("?",):
                raise ValueError(f"{tensor.name} must be {tensor}, not {list(shape)}")

    def _start(self) -> None:
        """Open and run a session now: cuDNN loads, and a graph is captured, only at the first run."""
        request = self._request
        with CAPTURE_LOCK.shared():
            driver.call("cudaSetDevice", request.device)
        shapes = usual_shapes(request.inputs, request.info, request.usual_dims)
        if shapes is None:  # another converter's model with free dimensions: the first run will tell
            return
        if all(tensor.with_dims(request.usual_dims).is_fixed for tensor in request.inputs):
            self._fixed = self._with_cuda_graph(shapes) or self._fastest(self._plan(shapes, fixed=True), shapes)
            self._use(self._fixed)
        else:
            self._use(self._general_session(shapes))

    def _use(self, opened: _Opened) -> BoundSession:
        self._latest, self.features = opened, opened.features
        return opened.bound

    def _session_for(self, shapes: Shapes) -> _Opened:
        self._repeats = self._repeats + 1 if shapes == self._recent_shapes else 1
        self._recent_shapes = shapes
        if self._fixed and self._fixed.plan.fixed == shapes:
            return self._fixed
        if self._can_capture and self._repeats >= self._patience:
            self._patience *= 4
            if captured := self._with_cuda_graph(shapes):
                with CAPTURE_LOCK.shared():  # the old one frees its memory
                    self._fixed = self._latest = captured
                return captured
        return self._general_session(shapes)

    def _general_session(self, shapes: Shapes) -> _Opened:
        if self._general and (not self._provider.needs_shape_profile or self._general.plan.profile.covers(shapes)):
            return self._general
        with CAPTURE_LOCK.shared():  # free its memory first
            self._general = self._latest = None
        self._general = self._fastest(self._plan(shapes, fixed=False), shapes)
        return self._general

    def _with_cuda_graph(self, shapes: Shapes) -> _Opened | None:
        if not self._can_capture:
            return None
        try:
            return self._fastest(replace(self._plan(shapes, fixed=True), cuda_graph=True), shapes)
        except ProviderError as error:
            self._can_capture = False
            self._note(f"no CUDA graph: {error}")
            return None

    def _plan(self, shapes: Shapes, fixed: bool) -> SessionPlan:
        """Sessions share a profile for as long as it serves, and with it a cached engine."""
        request = self._request
        profile = self._profile or ShapeProfile.around(request.inputs, request.info, shapes)
        return SessionPlan(profile.widened(shapes, request.info), shapes if fixed else None, cuda_graph=False)

    def _fastest(self, plan: SessionPlan, shapes: Shapes) -> _Opened:
        zeros = self._request.zeros(shapes)
        first, *others = self._provider.setups(self._request, plan)
        best = self._open(first, plan, zeros)
        for setup in others:
            try:
                opened = self._open(setup, plan, zeros)
            except ProviderError as error:
                self._note(f"no {setup.features[0]}: {error}")
                continue
            with CAPTURE_LOCK.shared():
                best = min(best, opened, key=lambda item: min(_seconds(item.bound) for _ in range(_TIMED_RUNS)))
                del opened
        self._profile = plan.profile  # only now, so that one input that is too large does not spoil later ones
        return best

    def _open(self, setup: Setup, plan: SessionPlan, feeds: Mapping[str, Array]) -> _Opened:
        first_run = CAPTURE_LOCK.exclusive if plan.cuda_graph else CAPTURE_LOCK.shared
        try:
            with CAPTURE_LOCK.shared():
                bound = BoundSession(setup.open(), self._request.device, keeps_outputs=plan.cuda_graph)
                bound.upload(feeds)
            with first_run():
                for _ in range(3 if plan.cuda_graph else 1):  # a provider may capture only after plain runs
                    bound.execute()
        except Exception as error:  # the engines' exceptions have no common base
            raise ProviderError(summary_of(error)) from error
        return _Opened(plan, (*(["CUDA graph"] if plan.cuda_graph else []), *setup.features), bound)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _seconds(bound: BoundSession) -> float:
    start = time.perf_counter()
    bound.execute()
    return time.perf_counter() - start


def _obstacle_to_cuda_graph(graph: onnx.GraphProto) -> str | None:
    """A replay repeats the same kernels on the same addresses, so no branch and no shape may depend on the data."""
    weights = {tensor.name for tensor in graph.initializer}
    from_data = {value.name for value in graph.input} - weights
    for node in graph.node:
        if node.op_type in _DATA_DEPENDENT or (node.op_type == "TopK" and from_data.intersection(node.input[1:])):
            return f"{node.name} ({node.op_type})"
        if node.op_type != "Shape" and from_data.intersection(node.input):
            from_data.update(node.output)
    return None

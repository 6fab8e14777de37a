"""Running a model on an NVIDIA GPU: as a replayed CUDA graph for the usual shapes, and node by node for any others."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.types import Array
from dark2onnx.model.shape_profile import Shapes, usual_shapes
from dark2onnx.model.tensors import TensorSpec
from dark2onnx.runtime.interface import Executor, NodeTime, OpenRequest
from dark2onnx.runtime.nvidia import driver, pinned
from dark2onnx.runtime.nvidia.bound import CONCURRENT_RUNS
from dark2onnx.runtime.nvidia.opener import OpenedSession, Opener, SessionSource
from dark2onnx.runtime.nvidia.setups import FastestSetup, SessionPlan
from dark2onnx.runtime.nvidia.threads import CAPTURE_LOCK

_RUNS_BEFORE_CAPTURE = 4  # in a row with one shape. It grows after each capture, as those take seconds


class NvidiaProvider(SessionSource):
    def open(self, request: OpenRequest) -> Executor:
        return NvidiaExecutor(self, request)


class NvidiaExecutor(Executor):
    """Holds up to three sessions, opened as they are needed: for the usual shapes, for repeated ones, and for any."""

    concurrent_runs = CONCURRENT_RUNS

    def __init__(self, provider: NvidiaProvider, request: OpenRequest) -> None:
        if request.quick_start or not all(tensor.is_fixed for tensor in request.inputs):
            request = replace(request, source=request.model_bytes())  # for the sessions that open later
        self._process = os.getpid()
        self._lock = Lock()
        self._opener = Opener(provider, request)
        self._request = self._opener.request
        self._needs_shape_profile = provider.needs_shape_profile
        self.notes = self._opener.notes
        self._usual: OpenedSession | None = None
        self._repeated: OpenedSession | None = None
        self._general: OpenedSession | None = None
        self._latest: OpenedSession | None = None
        self._recent_shapes: Shapes = {}
        self._repeats = 0
        self._patience = _RUNS_BEFORE_CAPTURE
        self._takes_part_batches = _has_free_batch(request)
        shapes = usual_shapes(request.inputs, request.info, request.usual_dims)
        if shapes is None:  # another converter's model with free dimensions: the first run will tell
            return
        if request.exact or all(tensor.with_dims(request.usual_dims).is_fixed for tensor in request.inputs):
            self._latest = self._usual = self._opener.fixed(shapes)
        else:
            self._latest = self._general_session(shapes)

    @property
    def features(self) -> Sequence[str]:  # type: ignore[override]
        return self._latest.session.bound.features if self._latest else ()

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        self._check_process()
        with CAPTURE_LOCK.shared(), driver.on_device(self._request.device):
            return pinned.POOL.empty(shape, dtype)

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        return self._session_for(feeds).run(feeds)

    def seconds_on_device(self, feeds: Mapping[str, Array]) -> float:
        return self._session_for(feeds).bound.seconds_on_device(feeds)

    def cpu_nodes(self) -> list[str]:
        return self._latest.session.bound.session.cpu_nodes() if self._latest else []

    def node_times(self) -> list[NodeTime]:
        return self._latest.session.bound.session.node_times() if self._latest else []

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise ProviderError("CUDA does not survive a fork. Open the model in the process that uses it")

    def _session_for(self, feeds: Mapping[str, Array]) -> FastestSetup:
        self._check_process()
        shapes = {name: array.shape for name, array in feeds.items()}
        _check_shapes(self._request.inputs, shapes)
        with self._lock:
            self._latest = self._fixed_session(shapes) or self._general_session(shapes)
            return self._latest.session

    def _fixed_session(self, shapes: Shapes) -> OpenedSession | None:
        self._repeats = self._repeats + 1 if shapes == self._recent_shapes else 1
        self._recent_shapes = shapes
        fixed = [opened for opened in (self._usual, self._repeated) if opened]
        if same := next((opened for opened in fixed if opened.plan.fixed == shapes), None):
            return same
        larger = next((opened for opened in fixed if self._holds_as_part(opened.plan, shapes)), None)
        # Part batches come in all sizes while calls are merged. Only a lone caller's is worth a graph of its own.
        is_worthwhile = not larger or next(iter(shapes.values()))[0] == 1
        if self._request.exact or (is_worthwhile and self._opener.can_capture and self._repeats >= self._patience):
            self._patience *= 4
            try:
                opened = self._opener.fixed(shapes)
            except ProviderError as error:  # such as for want of memory, where another session may still serve
                self._opener.note(f"no CUDA graph for a second shape: {error}")
            else:
                with CAPTURE_LOCK.shared():  # the old one frees its memory
                    del fixed
                    self._repeated = self._latest = opened
                return opened
        return larger

    def _holds_as_part(self, plan: SessionPlan, shapes: Shapes) -> bool:
        if not (self._takes_part_batches and plan.cuda_graph and plan.fixed):
            return False
        batch = next(iter(shapes.values()))[0]
        return all(0 < batch < whole[0] and shapes[name] == (batch, *whole[1:]) for name, whole in plan.fixed.items())

    def _general_session(self, shapes: Shapes) -> OpenedSession:
        if self._general and (not self._needs_shape_profile or self._general.plan.profile.covers(shapes)):
            return self._general
        with CAPTURE_LOCK.shared():  # free its memory first
            self._general = self._latest = None
        self._general = self._opener.general(shapes)
        return self._general


def _has_free_batch(request: OpenRequest) -> bool:
    """In our own files, each row of every output then comes from the same row of the inputs."""
    exposes = len(request.output_names) > len(request.outline.output)
    return request.info is not None and not exposes and all(tensor.shape[0] == "batch" for tensor in request.inputs)


def _check_shapes(inputs: Sequence[TensorSpec], shapes: Shapes) -> None:
    """Before a session is opened for them."""
    for tensor in inputs:
        shape = shapes[tensor.name]
        fits = len(shape) == len(tensor.shape) and all(
            isinstance(dim, str) or dim == length for dim, length in zip(tensor.shape, shape, strict=True)
        )
        if not fits and tensor.shape != ("?",):
            raise ValueError(f"{tensor.name} must be {tensor}, not {list(shape)}")

"""Opening a model's sessions on an NVIDIA GPU, and stepping down from each thing that fails."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import onnx

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.spelling import named
from dark2onnx.model.file import read_model
from dark2onnx.model.shape_profile import ShapeProfile, Shapes
from dark2onnx.runtime import ort
from dark2onnx.runtime.cache import Remembered
from dark2onnx.runtime.cpu_check import CpuCheck
from dark2onnx.runtime.interface import OpenRequest, Provider, summary_of
from dark2onnx.runtime.nvidia import driver
from dark2onnx.runtime.nvidia.bound import BoundSession
from dark2onnx.runtime.nvidia.setups import Choice, FastestSetup, SessionPlan, Setup
from dark2onnx.runtime.source import computed_from_inputs

_DATA_DEPENDENT = ("Loop", "If", "Scan", "NonZero", "NonMaxSuppression")


class SessionSource(Provider):
    """What each of NVIDIA's providers supplies."""

    is_gpu = True
    needs_shape_profile: bool  # a session takes only the shapes within its plan's profile

    @abstractmethod
    def setups(self, request: OpenRequest, plan: SessionPlan) -> Sequence[Setup]:
        """The one that opens soonest, and after it at most one that may run faster."""

    @abstractmethod
    def version(self) -> object:
        """Of the library that has its kernels."""

    def opening(self, request: OpenRequest) -> AbstractContextManager[None]:
        """What must hold in the process while a session opens."""
        return nullcontext()

    def device_name(self, device: int = 0) -> str:
        return driver.gpus()[device].name


class OpenedSession(NamedTuple):
    plan: SessionPlan
    session: FastestSetup


class Opener:
    """Opens one model's sessions. `request` has the outputs that the check against the CPU adds."""

    def __init__(self, provider: SessionSource, request: OpenRequest) -> None:
        conditions = (provider.name, provider.version(), driver.gpus()[request.device])
        self._provider = provider
        self._check = CpuCheck(request, conditions, has_tf32=request.allows_tf32)
        self._choice = Remembered(Choice, _convolutions(request.outline), ort.onnxruntime().__version__, *conditions)
        self._profile: ShapeProfile | None = None
        self.request = self._check.request
        self.notes: list[str] = []
        computed = computed_from_inputs(request.outline)
        obstacle = _obstacle_to_cuda_graph(request.outline, computed)
        is_constant = not computed.issuperset(value.name for value in request.outline.output)
        self.can_capture = not (obstacle or is_constant or request.profile)  # a replay has no times for nodes
        if obstacle:
            remedy = f"Convert with {named('tune', provider.tune)}"
            self.note(f"no CUDA graph, as the work of {obstacle} depends on the picture. {remedy}")

    def fixed(self, shapes: Shapes) -> OpenedSession:
        plan = SessionPlan(self._profile_for(shapes), shapes, cuda_graph=False)
        if self.request.exact and not self._choice.read() and len(self._provider.setups(self.request, plan)) > 1:
            with suppress(ProviderError):  # the choice is made as `detect` would make it, and then remembered
                Opener(self._provider, _as_in_use(self.request)).fixed(shapes)
        if not self.can_capture:
            return self._open(plan, shapes)
        try:
            return self._open(replace(plan, cuda_graph=True), shapes)
        except ProviderError as error:
            reason = str(error)
        opened = self._open(plan, shapes)
        self.can_capture = False
        self.note(f"no CUDA graph: {reason}")
        return opened

    def general(self, shapes: Shapes) -> OpenedSession:
        return self._open(SessionPlan(self._profile_for(shapes), None, cuda_graph=False), shapes)

    def _profile_for(self, shapes: Shapes) -> ShapeProfile:
        """Sessions share a profile for as long as it serves, and with it a cached engine."""
        request = self.request
        profile = self._profile or ShapeProfile.around(request.inputs, request.info, shapes)
        return profile.widened(shapes, request.info)

    def _open(self, plan: SessionPlan, shapes: Shapes) -> OpenedSession:
        setups = self._provider.setups(self.request, plan)
        open_setup = partial(self._open_setup, plan, shapes)
        session = FastestSetup(setups, open_setup, self._choice, self.note, self.request.quick_start)
        self._profile = plan.profile  # only now, so that one input that is too large does not spoil later ones
        return OpenedSession(plan, session)

    def _open_setup(self, plan: SessionPlan, shapes: Shapes, setup: Setup) -> BoundSession:
        request = self.request
        try:
            with ort.log_silenced(), self._provider.opening(request):
                bound = BoundSession(setup.open, request, request.zeros(shapes), setup.features, plan.cuda_graph)
                self._check.hold(partial(bound.run, with_hidden=True), shapes, form=bound.features)
        except Exception as error:  # the engines' exceptions have no common base
            raise ProviderError(summary_of(error)) from error
        for note in self._check.notes:
            self.note(note)
        return bound

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def _convolutions(graph: onnx.GraphProto) -> list[tuple[int, ...]]:
    """What a choice of set-up depends on. It stays the same where `Detector` frees the batch or cuts off the NMS."""
    weights = {tensor.name: (tensor.data_type, *tensor.dims) for tensor in graph.initializer}
    return sorted(weights.get(node.input[1], ()) for node in graph.node if node.op_type.startswith("Conv"))


def _as_in_use(request: OpenRequest) -> OpenRequest:
    """With TF32, and without the exposed tensors, each of which would cost channels-last a transposition."""
    count = len(request.outline.output)
    source = request.source
    if len(request.output_names) > count:
        model = read_model(source)
        del model.graph.output[count:]
        source = model.SerializeToString()
    return replace(request, source=source, output_names=request.output_names[:count], exact=False)


def _obstacle_to_cuda_graph(graph: onnx.GraphProto, computed: set[str]) -> str | None:
    """A replay repeats the same kernels on the same addresses, so no branch and no shape may depend on the data."""
    for node in graph.node:
        if node.op_type in _DATA_DEPENDENT or (node.op_type == "TopK" and computed.intersection(node.input[1:])):
            return f"{node.name} ({node.op_type})"
    return None

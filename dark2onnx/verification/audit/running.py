"""Runs a file and the oracle on the same pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from dark2onnx.base.errors import Dark2OnnxError, ModelError
from dark2onnx.base.types import Array
from dark2onnx.foreign.inputs import ForeignInput
from dark2onnx.frontends.unrecorded import with_class_output
from dark2onnx.ir.network import INPUT, Network
from dark2onnx.ir.ops import show
from dark2onnx.model.layouts import Arrays
from dark2onnx.model.plan import BuildPlan
from dark2onnx.oracle.evaluation import compute
from dark2onnx.runtime.providers import cpu_provider
from dark2onnx.runtime.session import Session
from dark2onnx.verification.audit.fusions import unfused
from dark2onnx.verification.audit.outputs import Match, gives_class_apart, match_outputs
from dark2onnx.verification.feeds import make_feeds
from dark2onnx.vision.pictures.arrays import Picture

_CLEARLY_NEARER = 10  # times
_SECOND_SIZE = (5, 3)  # in strides. Small, so that it costs next to nothing


@dataclass(frozen=True)
class PictureCheck:
    """The file and the oracle on one picture."""

    batch: Array  # as the file was fed. The picture is the last
    own: dict[str, Array]  # the oracle's input and last maps
    match: Match

    @property
    def error(self) -> float:
        return max(self.match.errors.values())


class FileRunner:
    def __init__(
        self, model: onnx.ModelProto, network: Network, open_session: Callable[..., Session], is_reduced: bool
    ) -> None:
        if network.size is None or network.states:
            raise ModelError("this model has no dark2onnx metadata, which a network with a flat input or a state needs")
        self.input = ForeignInput.of(model, network.input_shape[0])
        self.network = replace(network.resized(self.input.size(network.size)), dynamic_size=False)
        self.traced = unfused(model)
        self._open_session = open_session
        self._is_reduced = is_reduced
        self._session: Session | None = open_session(model)
        self.provider = self._session.provider
        self._is_on_gpu = self._session.is_gpu
        self.notes = self._session.notes

    def checks(self, pictures: Sequence[Picture]) -> Iterator[PictureCheck]:
        plan = BuildPlan(batch=self.input.batch or 1)
        for number, feed in enumerate(make_feeds(self.network, plan, pictures)):
            # Faults of batching spare the first item, so the picture goes last.
            batch = self.input.as_received(feed[plan.input_name][::-1])
            check = self._compare(self.network, batch, is_first=number == 0)
            if number == 0 and self.network.source.one_class == "objectness" and gives_class_apart(check.match):
                # As in YOLOv7's own export. It is the reader that leaves the class out.
                self.network = with_class_output(self.network)
                self.notes.append("the source scores by objectness alone, so a reader must ignore this model's class")
                check = self._compare(self.network, batch)
            yield check

    def variations(self, first: PictureCheck) -> Iterator[tuple[str, PictureCheck]]:
        """Whatever the file declares as free, at another length. Exporters often bake the first one in all the same."""
        trials: dict[str, Callable[[], PictureCheck]] = {}
        if self.input.batch is None:
            batch = np.concatenate([first.batch[..., ::-1], first.batch])
            trials["a batch of 2"] = lambda: PictureCheck(batch, first.own, self._match(self.network, batch, first.own))
        if None in self.input.sides:
            stride = self.network.stride
            size = self.input.size((_SECOND_SIZE[0] * stride, _SECOND_SIZE[1] * stride))
            plan = BuildPlan(batch=self.input.batch or 1)

            def at_second_size() -> PictureCheck:
                network = self.network.resized(size)
                return self._compare(network, self.input.as_received(next(make_feeds(network, plan))[plan.input_name]))

            trials[f"the size {show(size)}"] = at_second_size
        for name, trial in trials.items():
            try:
                yield name, trial()
            except Dark2OnnxError:
                self.notes.append(f"the model's input is declared as free, but it could not be compared at {name}")

    def _compare(self, network: Network, batch: Array, is_first: bool = False) -> PictureCheck:
        own = compute(network, {INPUT: batch[-1:]}, [INPUT, *network.last_maps])
        check = PictureCheck(batch, own, self._match(network, batch, own))
        if is_first and self.input.white == 1 and check.match.distance > 0.01:
            # No file says whether it divides by 255 itself.
            self.input = replace(self.input, white=255)
            other = self._match(network, batch, own)
            if other.distance * _CLEARLY_NEARER < check.match.distance:
                return replace(check, match=other)
            self.input = replace(self.input, white=1)
        return check

    def _match(self, network: Network, batch: Array, own: dict[str, Array]) -> Match:
        assert self._session
        return self.match(network, self._session.run(self.input.feed(batch)), len(batch), own)

    def match(self, network: Network, outputs: Arrays, batch: int, own: dict[str, Array]) -> Match:
        return match_outputs(network, outputs, batch, own, self._is_reduced)

    def expose(self, batch: Array, tensors: Sequence[str]) -> dict[str, Array]:
        """All the outputs, and these inner tensors. This ends the comparisons, to free their memory."""
        self._session = None
        # A fault of the file is the same anywhere, and a GPU's float16 sums would blur it.
        provider = cpu_provider() if self._is_on_gpu else self.provider
        session = self._open_session(self.traced, provider=provider, device=None, expose=tensors)
        return session.run(self.input.feed(batch))

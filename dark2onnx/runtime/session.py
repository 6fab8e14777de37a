"""A model that is open on the provider that was asked for, or else on the best one that works."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

import numpy as np

from dark2onnx.base.errors import Dark2OnnxError, ModelError, ProviderError
from dark2onnx.base.types import Array
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options.running import ProviderName, RunOptions
from dark2onnx.model.tensors import inputs_of
from dark2onnx.runtime.interface import Executor, NodeTime, OpenRequest, Provider, summary_of
from dark2onnx.runtime.providers import providers_to_try
from dark2onnx.runtime.side_by_side import SideBySide, most_copies
from dark2onnx.runtime.source import fingerprint, source_of, without_weights
from dark2onnx.vision.parallel import usable_cores


class Session:
    """An open model. Threads may share one, on every provider.

    Args:
        model: A path, an `onnx.ModelProto` or its bytes. A path takes the least memory.
        provider: Run here or fail. By default: where the model was tuned to run, or else the best that works.
        threads: CPU threads. By default: as the model was tuned, or else one per core.
        device: Which GPU, from 0.
        exact: For a caller that checks the results itself: no TF32 in a float32 model, and no check against the CPU.
        dims: Fixes named dimensions, such as `batch`, `height` and `width`.
        usual_dims: The lengths that most runs will have, for a GPU to prepare for. Others still work.
        expose: Inner tensors to add to the outputs.
        profile: Record what `node_times` needs.
        quick_start: Open the form that is ready soonest, and move to a faster one once the work repays that.

    Attributes:
        provider: The name of the provider in use.
        is_gpu: Whether that provider computes on a GPU.
        device_name: What computes, in words.
        threads: Those asked for, or else those that the model was tuned for. None is one per core.
        channels_last: Whether an NCHW float input costs least as a view of NHWC memory.
        concurrent_runs: How many calls of `run` at once keep the device busiest. More are safe.
    """

    def __init__(
        self,
        model: Model,
        provider: ProviderName | None = None,
        *,
        threads: int | None = None,
        device: int | None = None,
        exact: bool = False,
        dims: Mapping[str, int] | None = None,
        usual_dims: Mapping[str, int] | None = None,
        expose: Sequence[str] = (),
        profile: bool = False,
        quick_start: bool = False,
    ) -> None:
        options = RunOptions(provider=provider, threads=threads, device=device)
        proto = read_model(model)
        self.info = info_of(proto) if is_ours(proto) else None
        self.inputs = [tensor.with_dims(dims or {}) for tensor in inputs_of(proto)]
        declared = [value.name for value in proto.graph.output]
        exposed = [name for name in dict.fromkeys(expose) if name not in declared]
        self.output_names = [*declared, *exposed]
        candidates, self._notes = providers_to_try(options.provider, options.device, self.info)
        tuned_threads = self.info.tuning.threads if self.info and self.info.tuning else None
        with source_of(model, proto, exposed) as source:
            request = OpenRequest(
                source=source,
                outline=without_weights(proto.graph),
                opset=max((item.version for item in proto.opset_import if item.domain in ("", "ai.onnx")), default=0),
                fingerprint=fingerprint(proto) if any(provider.is_gpu for provider in candidates) else "",
                info=self.info,
                inputs=self.inputs,
                output_names=self.output_names,
                threads=options.threads or tuned_threads,
                device=options.device or 0,
                exact=exact,
                dims=dims or {},
                usual_dims=usual_dims or {},
                profile=profile,
                quick_start=quick_start,
            )
            del proto  # the provider is about to make its own copies of the weights
            start = perf_counter()
            chosen, self._executor = self._open_first(candidates, request)
            if quick_start and not chosen.is_gpu:
                cores = options.threads or usable_cores()
                self._executor = _side_by_side(chosen, request, self._executor, cores, perf_counter() - start)
        self.concurrent_runs = self._executor.concurrent_runs
        self.provider = chosen.name
        self.is_gpu = chosen.is_gpu
        self.device_name = chosen.device_name(request.device)
        self.threads = request.threads
        self.channels_last = self._executor.channels_last
        if chosen.is_emulated(request.device):
            self._notes.append(
                f"{chosen.name} runs on {self.device_name}: its numbers are real, but it is no GPU's speed"
            )

    @property
    def features(self) -> list[str]:
        """How the provider is set up, such as "CUDA graph"."""
        return list(self._executor.features)

    @property
    def notes(self) -> list[str]:
        """Each provider or faster set-up that was passed over because it failed, and why. Show them to the user."""
        return [*self._notes, *self._executor.notes]

    def empty_batch(self, shape: Sequence[int]) -> Array:
        """An array to write the first input into, which `run` reads with no copy on the host, whole or as `[:n]`.

        For an NVIDIA GPU its memory is pinned. It is used again once the array and its views are garbage.
        """
        dtype = self.inputs[0].dtype
        if not self.channels_last:
            return self._executor.empty(shape, dtype)
        batch, channels, height, width = shape
        return self._executor.empty((batch, height, width, channels), dtype).transpose(0, 3, 1, 2)

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs by name. They belong to the caller, who may also reuse the inputs once this returns."""
        with self._running():
            return dict(zip(self.output_names, self._executor.run(self._arrays(feeds)), strict=True))

    def as_preferred(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The same values, with pictures in the memory that `Detector` would give them. For fair timing."""
        name = self.inputs[0].name
        batch = self.empty_batch(feeds[name].shape)
        batch[...] = feeds[name]
        return {**feeds, name: batch}

    def seconds_on_device(self, feeds: Mapping[str, Array]) -> float | None:
        """The time of one run without the copies to and from the GPU, or None where that cannot be measured."""
        with self._running():
            return self._executor.seconds_on_device(self._arrays(feeds))

    def cpu_nodes(self) -> list[str]:
        """The nodes that a GPU provider left to the CPU."""
        return self._executor.cpu_nodes()

    def node_times(self) -> list[NodeTime]:
        """Mean times over the runs so far, apart from the first. This ends the profile."""
        return self._executor.node_times()

    def _arrays(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        return {tensor.name: np.asarray(feeds[tensor.name], tensor.dtype) for tensor in self.inputs}

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Dark2OnnxError:
            raise
        except Exception as error:  # the engines' exceptions have no common base
            raise ModelError(f"could not run the model on {self.provider}: {summary_of(error)}") from error

    def _open_first(self, candidates: Sequence[Provider], request: OpenRequest) -> tuple[Provider, Executor]:
        for provider in candidates[:-1]:
            try:
                return provider, _open(provider, request)
            except Dark2OnnxError as error:
                self._notes.append(str(error))
        return candidates[-1], _open(candidates[-1], request)


def _open(provider: Provider, request: OpenRequest) -> Executor:
    try:
        return provider.open(request)
    except Exception as error:
        kind = ProviderError if provider.is_gpu else ModelError  # on a CPU, only the model can be at fault
        raise kind(f"could not load the model on {provider.name}: {summary_of(error)}") from error


def _side_by_side(provider: Provider, request: OpenRequest, lone: Executor, cores: int, seconds: float) -> Executor:
    copies = most_copies(request, cores)
    if copies == 1:
        return lone
    kept = replace(request, source=request.model_bytes())
    return SideBySide(lone, lambda threads: _open(provider, replace(kept, threads=threads)), cores, copies, seconds)

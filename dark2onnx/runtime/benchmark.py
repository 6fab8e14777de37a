"""`bench`: the time of any ONNX files, side by side."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.options import takes
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Array, PathLike, Size
from dark2onnx.base.values import as_path, parse_size
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options.running import BenchOptions, RunOptions
from dark2onnx.model.readable import with_free_batch
from dark2onnx.model.tensors import TensorSpec, inputs_of
from dark2onnx.model.ultralytics import UltralyticsMetadata
from dark2onnx.runtime.interface import NodeTime
from dark2onnx.runtime.sample_inputs import sample_input
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.timing import interleave

_PROFILED_RUNS = 6


@dataclass(frozen=True)
class Spread:
    """Milliseconds per run: the median, and the 10th and 90th percentiles."""

    median: float
    p10: float
    p90: float

    @classmethod
    def of(cls, seconds: Array) -> "Spread":
        return cls(*(float(value) for value in np.percentile(seconds * 1000, [50, 10, 90])))


@dataclass(frozen=True)
class Timing:
    """One model's result from `bench`.

    Attributes:
        model: Its path.
        provider: Where it ran.
        device: What computed, in words.
        threads: CPU threads, or None for one per core.
        batch: Pictures per run.
        milliseconds: From host to host.
        pictures_per_second: At the median time.
        ratio: Time per picture over the first model's: the median of that ratio in each round.
        device_milliseconds: On an NVIDIA GPU, without the copies to and from it.
        features: How the provider was set up.
        cpu_nodes: The nodes that a GPU provider left to the CPU.
        notes: Each provider or faster set-up that was passed over, and why.
        by_layer: With `profile`, milliseconds for each layer of the source, slowest first.
        by_operator: The same, for each operator.
    """

    model: str
    provider: str
    device: str
    threads: int | None
    batch: int
    milliseconds: Spread
    pictures_per_second: float
    ratio: float
    device_milliseconds: Spread | None = None
    features: list[str] = field(default_factory=list)
    cpu_nodes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    by_layer: dict[str, float] | None = None
    by_operator: dict[str, float] | None = None


@takes(BenchOptions)
def bench(models: Sequence[PathLike], options: BenchOptions) -> list[Timing]:
    """Time ONNX files side by side, each where it was tuned to run unless `provider` is given.

    Args:
        models: Paths of any ONNX files. Ratios are to the first.
    """
    if isinstance(models, str | bytes) or not isinstance(models, Sequence) or not models:
        raise OptionError("models must be a list of one or more paths")
    size = parse_size(options.size)
    if size == "dynamic":
        raise OptionError(f"{named('size')} is the size to time, as WxH")
    paths = [as_path("each model", model) for model in models]
    prepared = [_prepare(path, options.batch, size) for path in paths]
    open_model: Callable[..., Session] = partial(Session, **options.keywords(RunOptions))
    sessions = [open_model(subject.model, dims=subject.dims) for subject in prepared]
    feeds = [session.as_preferred(subject.feeds) for session, subject in zip(sessions, prepared, strict=True)]
    runs = list(zip(sessions, feeds, strict=True))
    host = interleave([partial(session.run, feed) for session, feed in runs], options.rounds)
    on_device = [[session.seconds_on_device(feed) for session, feed in runs] for _ in range(options.rounds)]
    batches = [len(np.atleast_1d(next(iter(feed.values())))) for feed in feeds]
    per_picture = host / batches
    notes = [
        f"bench times the model alone, so {named(name)} plays no part"
        for name in ("resize", "names")
        if name in options.given()
    ]
    timings = []
    for index, session in enumerate(sessions):
        seconds = [times[index] for times in on_device]
        timing = Timing(
            model=str(models[index]),
            provider=session.provider,
            device=session.device_name,
            threads=session.threads,
            batch=batches[index],
            milliseconds=Spread.of(host[:, index]),
            pictures_per_second=float(1 / np.median(per_picture[:, index])),
            ratio=float(np.median(per_picture[:, index] / per_picture[:, 0])),
            device_milliseconds=None if None in seconds else Spread.of(np.array(seconds)),
            features=session.features,
            cpu_nodes=session.cpu_nodes(),
            notes=session.notes + notes,
        )
        if options.profile:
            subject = prepared[index]
            profiled = open_model(subject.model, provider=session.provider, dims=subject.dims, profile=True)
            by_layer, by_operator = _profile(profiled, feeds[index])
            timing = replace(timing, by_layer=by_layer, by_operator=by_operator)
        timings.append(timing)
    return timings


class _Prepared(NamedTuple):
    model: Model
    feeds: dict[str, Array]
    dims: dict[str, int]  # the lengths chosen for its named dimensions


def _prepare(path: Path, batch: int | None, size: Size | None) -> _Prepared:
    model = stored = read_model(path)
    if is_ours(model):
        if (batch or 1) > 1:
            model = with_free_batch(model)
        info = info_of(model)
        batch = info.plan.checked_batch(batch)
        takes_any_picture = size and info.plan.input == "picture"
        if len(info.input_shape) == 3 and not takes_any_picture:
            size = info.checked_size(size)
    elif size is None and any(isinstance(dim, str) for dim in inputs_of(model)[0].shape[1:]):
        metadata = UltralyticsMetadata.of(model)
        size = metadata.size if metadata else None
    feeds: dict[str, Array] = {}
    dims: dict[str, int] = {}
    for tensor in inputs_of(model):
        shape = _concrete_shape(path, tensor, batch, size)
        dims |= {dim: n for dim, n in zip(tensor.shape, shape, strict=True) if isinstance(dim, str) and dim != "?"}
        feeds[tensor.name] = sample_input(tensor, shape)
    return _Prepared(path if model is stored else model, feeds, dims)


def _concrete_shape(path: Path, tensor: TensorSpec, batch: int | None, size: Size | None) -> list[int]:
    if not tensor.shape:
        return []
    first, *rest = tensor.shape
    if batch and isinstance(first, int) and first != batch:
        raise OptionError(f"{path}: its input {tensor.name} is {tensor}, which cannot take {named('batch', batch)}")
    free = [dim for dim in rest if isinstance(dim, str)]
    if free and (size is None or len(free) != 2):
        raise OptionError(
            f"{path}: its input {tensor.name} is {tensor}. Give {named('size', 'WxH')} if those are a picture's sides"
        )
    sides = iter(size[::-1] if size else ())
    return [first if isinstance(first, int) else batch or 1, *(d if isinstance(d, int) else next(sides) for d in rest)]


def _profile(session: Session, feed: dict[str, Array]) -> tuple[dict[str, float], dict[str, float]]:
    for _ in range(_PROFILED_RUNS):
        session.run(feed)
    by_layer: defaultdict[str, float] = defaultdict(float)
    by_operator: defaultdict[str, float] = defaultdict(float)
    for node in session.node_times():
        by_layer[_layer_of(node)] += node.milliseconds
        by_operator[node.operator] += node.milliseconds
    return _slowest_first(by_layer), _slowest_first(by_operator)


def _layer_of(node: NodeTime) -> str:
    if layer := re.search(r"(\d+_\w+|decode|input|output|suppress)/", node.name):
        return layer[1]
    return "(layout changes)" if node.operator.startswith("Reorder") else node.name


def _slowest_first(times: dict[str, float]) -> dict[str, float]:
    return dict(sorted(times.items(), key=lambda item: -item[1]))

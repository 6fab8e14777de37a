"""Timing models side by side. Rounds are interleaved, so that a machine's drift touches every model alike."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from dark2onnx.base.errors import OptionError
from dark2onnx.base.types import Array, PathLike, Size
from dark2onnx.base.values import parse_size, whole_number
from dark2onnx.model.file import read_model
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.tensors import TensorSpec, inputs_of
from dark2onnx.runtime.interface import NodeTime
from dark2onnx.runtime.session import Session
from dark2onnx.vision.pictures import synthetic_picture

_WARM_UP_RUNS = 3
_TURN_SECONDS = 0.03
_PROFILED_RUNS = 6


@dataclass(frozen=True)
class Spread:
    """Milliseconds per run."""

    median: float
    p10: float
    p90: float

    @classmethod
    def of(cls, seconds: Array) -> "Spread":
        return cls(*(float(value) for value in np.percentile(seconds * 1000, [50, 10, 90])))


@dataclass(frozen=True)
class Timing:
    model: str
    provider: str
    batch: int
    milliseconds: Spread  # host to host
    pictures_per_second: float
    ratio: float  # time per picture over the first model's: the median of that ratio in each round
    device_milliseconds: Spread | None = None
    features: list[str] = field(default_factory=list)
    cpu_nodes: list[str] = field(default_factory=list)
    by_layer: dict[str, float] | None = None  # milliseconds
    by_operator: dict[str, float] | None = None


def interleave(actions: Sequence[Callable[[], object]], rounds: int) -> Array:
    """Seconds per call, as [rounds, actions]. A quick action is repeated within its turn, to run with warm caches."""

    def seconds(action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    repeats = [
        int(np.clip(_TURN_SECONDS / min(seconds(action) for _ in range(_WARM_UP_RUNS)), 1, 50)) for action in actions
    ]
    times = np.empty((rounds, len(actions)))
    for number in range(rounds):
        for index in np.roll(np.arange(len(actions)), number).tolist():
            times[number, index] = np.median([seconds(actions[index]) for _ in range(repeats[index])])
    return times


def bench(
    models: Sequence[PathLike],
    *,
    provider: ProviderName | None = None,
    threads: int | None = None,
    device: int | None = None,
    batch: int | None = None,
    size: str | Sequence[int] | None = None,
    rounds: int = 20,
    profile: bool = False,
) -> list[Timing]:
    """Time any ONNX files. `batch` and `size` fill in dynamic dimensions."""
    rounds = whole_number("rounds", rounds, 1, 100_000)
    batch = None if batch is None else whole_number("batch", batch, 1, 4096)
    sides = parse_size(size)
    prepared = [_feeds(Path(model), batch, None if sides == "dynamic" else sides) for model in models]
    sessions: list[Session] = []
    for model, (_, dims) in zip(models, prepared, strict=True):
        sessions.append(
            Session(model, sessions[0].provider if sessions else provider, threads=threads, device=device, dims=dims)
        )
    feeds = [feed for feed, _ in prepared]
    host = interleave([partial(session.run, feed) for session, feed in zip(sessions, feeds, strict=True)], rounds)
    pairs = list(zip(sessions, feeds, strict=True))
    on_device = [[session.seconds_on_device(feed) for session, feed in pairs] for _ in range(rounds)]
    seconds = None if None in on_device[0] else np.array(on_device)
    batches = [len(np.atleast_1d(next(iter(feed.values())))) for feed in feeds]
    per_picture, timings = host / batches, []
    for index, (model, session) in enumerate(zip(models, sessions, strict=True)):
        profiles = _profile(model, session.provider, threads, *prepared[index]) if profile else (None, None)
        timings.append(
            Timing(
                str(model),
                session.provider,
                batches[index],
                Spread.of(host[:, index]),
                float(1 / np.median(per_picture[:, index])),
                float(np.median(per_picture[:, index] / per_picture[:, 0])),
                None if seconds is None else Spread.of(seconds[:, index]),
                session.features,
                session.cpu_nodes(),
                *profiles,
            )
        )
    return timings


def _feeds(path: Path, batch: int | None, size: Size | None) -> tuple[dict[str, Array], dict[str, int]]:
    """Inputs for a model, and the lengths chosen for its named dimensions."""
    model = read_model(path)
    if is_ours(model) and len((info := info_of(model)).input_shape) == 3:
        size = size if size and info.options.input == "picture" else info.checked_size(size)
    feeds: dict[str, Array] = {}
    dims: dict[str, int] = {}
    for tensor in inputs_of(model):
        shape = _concrete_shape(path, tensor, batch, size)
        dims |= {dim: n for dim, n in zip(tensor.shape, shape, strict=True) if isinstance(dim, str) and dim != "?"}
        feeds[tensor.name] = _plausible_values(shape, tensor).astype(tensor.dtype)
    return feeds, dims


def _concrete_shape(path: Path, tensor: TensorSpec, batch: int | None, size: Size | None) -> list[int]:
    if not tensor.shape:
        return []
    first, *rest = tensor.shape
    if batch and isinstance(first, int) and first != batch:
        raise OptionError(f"{path} has a fixed batch of {first}. Convert it with --batch {batch} or --batch dynamic")
    free = [dim for dim in rest if isinstance(dim, str)]
    if free and (size is None or len(free) != 2):
        raise OptionError(
            f"{path}: its input {tensor.name} is {tensor}. Give --size WxH if those are a picture's sides"
        )
    sides = iter(size[::-1] if size else ())
    return [first if isinstance(first, int) else batch or 1, *(d if isinstance(d, int) else next(sides) for d in rest)]


def _plausible_values(shape: list[int], tensor: TensorSpec) -> Array:
    """Pictures where the shape suggests them: on noise, a graph's NMS would do an unusual amount of work."""
    if len(shape) != 4 or min(shape[1], shape[3]) > 4:
        return np.random.default_rng(0).random(shape) if tensor.dtype.kind == "f" else np.ones(shape)
    planar = shape[1] <= 4
    height, width, channels = (*shape[2:], shape[1]) if planar else shape[1:]
    pictures = np.stack([synthetic_picture(seed, (width, height), channels) for seed in range(shape[0])])
    pictures = pictures.transpose(0, 3, 1, 2) if planar else pictures
    return np.ascontiguousarray(pictures / 255 if tensor.dtype.kind == "f" else pictures)


def _profile(
    model: PathLike, provider: ProviderName, threads: int | None, feed: dict[str, Array], dims: dict[str, int]
) -> tuple[dict[str, float], dict[str, float]]:
    session = Session(model, provider, threads=threads, dims=dims, profile=True)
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

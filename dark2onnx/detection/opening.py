"""From what a user gives a Detector to an open model."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter

import onnx

from dark2onnx.base.errors import FileError, ModelError, OptionError
from dark2onnx.base.files import reading
from dark2onnx.base.types import Size
from dark2onnx.base.values import as_path, parse_size
from dark2onnx.detection.options import DetectOptions
from dark2onnx.detection.preparing import Preparer
from dark2onnx.detection.running import Runner
from dark2onnx.ir.network import Network
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import Adjustments
from dark2onnx.model.readable import readable
from dark2onnx.runtime.providers import providers_to_try
from dark2onnx.runtime.session import Session

_BATCH_ON_GPU = 8
# A model may be opened once for each thread if its weights and the values of a run take less than this.
_SMALL_MODEL_BYTES = 128 << 20
_RUN_BYTES_PER_INPUT_VALUE = 120


@dataclass(frozen=True)
class KeptModel:
    """A model that can be opened again. A large file stays on disk."""

    model: bytes | onnx.ModelProto | Path
    info: ModelInfo
    weight_bytes: int
    notes: tuple[str, ...] = ()  # from reading a source
    file_version: tuple[int, int] | None = None

    def as_bytes(self) -> bytes:
        if isinstance(self.model, Path) and _version_of(self.model) != self.file_version:
            raise FileError(f"{self.model} has changed since this Detector opened it")
        return self.model if isinstance(self.model, bytes) else bytes(read_model(self.model).SerializeToString())


def keep_model(model: Model | Network, options: DetectOptions) -> KeptModel:
    """The model in a layout that holds all its boxes. A source or Network is compiled, in float32."""
    path = as_path("model", model) if isinstance(model, str | os.PathLike) else None
    notes: tuple[str, ...] = ()
    if isinstance(model, Network):
        given, notes = _compile(model, options)
    elif path and _is_source(path):
        (given, notes), path = _compile(path, options), None
    else:
        given = read_model(model)
    proto = readable(given)
    info = info_of(proto)
    if info.task == "features":
        raise ModelError("this model gives neither boxes nor classes: it has no head")
    weight_bytes = 4 * sum(math.prod(tensor.dims) for tensor in proto.graph.initializer)
    if weight_bytes < _SMALL_MODEL_BYTES:
        return KeptModel(proto.SerializeToString(), info, weight_bytes, notes)
    if path and proto is given:
        return KeptModel(path.absolute(), info, weight_bytes, notes, _version_of(path))
    return KeptModel(proto, info, weight_bytes, notes)


def _is_source(path: Path) -> bool:
    if path.suffix == ".onnx":  # without waiting for the front ends to load
        return False
    from dark2onnx.frontends import SOURCE_SUFFIXES

    return path.suffix.lower() in SOURCE_SUFFIXES


def _compile(source: Path | Network, options: DetectOptions) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    # Only now, because most Detectors never need the compiler.
    from dark2onnx.compiler.build import compile_network
    from dark2onnx.frontends import adjust, load
    from dark2onnx.planning.request import BuildRequest
    from dark2onnx.planning.resolve import resolve

    if isinstance(source, Path):
        network = load(source, size=options.size)
    else:
        network = adjust(source, Adjustments(size=options.size))
    request = BuildRequest(batch="dynamic" if (options.batch or 1) > 1 else 1)
    return compile_network(network, resolve(network, request)), network.notes


def _version_of(path: Path) -> tuple[int, int]:
    with reading(path) as file:
        status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def open_stages(kept: KeptModel, options: DetectOptions) -> tuple[Preparer, Runner]:
    """Open a session that knows the batch and size which it will usually get."""
    info = kept.info
    is_recurrent = any(role.startswith("state_") for role in info.outputs)
    if is_recurrent and info.plan.batch == "dynamic" and (options.batch or 1) > 1:
        raise OptionError("--batch has no effect on a recurrent model, which takes one frame at a time")
    preparer = Preparer.for_model(info, _chosen_size(info, options))

    def batch_on(is_gpu: bool) -> int:
        batch = info.plan.checked_batch(options.batch, _BATCH_ON_GPU if is_gpu else 1)
        return 1 if is_recurrent else batch

    settings = options.keywords(RunOptions)
    expected, *_ = providers_to_try(options.provider, options.device, info)[0]
    usual_dims = {"batch": batch_on(expected.is_gpu), **preparer.usual_dims}
    start = perf_counter()
    session = Session(kept.model, usual_dims=usual_dims, **settings)
    seconds, batch = perf_counter() - start, batch_on(session.is_gpu)
    run_bytes = _RUN_BYTES_PER_INPUT_VALUE * batch * preparer.channels * math.prod(preparer.size)
    is_small = kept.weight_bytes + run_bytes < _SMALL_MODEL_BYTES and not preparer.growth
    open_another = partial(Session, kept.model, session.provider, usual_dims=usual_dims)
    runner = Runner(info, session, batch, open_another if is_small and not session.is_gpu else None, seconds)
    return replace(preparer, channels_last=session.channels_last), runner


def _chosen_size(info: ModelInfo, options: DetectOptions) -> Size | None:
    size = parse_size(options.size)
    if size == "dynamic" and not info.dynamic_size:
        raise OptionError("this model's size is fixed. Convert it with --size dynamic")
    return None if size == "dynamic" else size

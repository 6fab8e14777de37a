"""From what a user gives a Detector to an open model."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from dark2onnx.base.errors import FileError, ModelError, OptionError
from dark2onnx.base.files import reading
from dark2onnx.base.spelling import named
from dark2onnx.base.types import Size
from dark2onnx.base.values import as_path, parse_size
from dark2onnx.detection.decoding import Decoder
from dark2onnx.detection.options import DetectOptions
from dark2onnx.detection.pipeline import Pipeline
from dark2onnx.detection.running import Runner
from dark2onnx.detection.saccade import CROP_SIZE, Saccade
from dark2onnx.detection.tiles import Tiles
from dark2onnx.detection.views import Mirrored, Whole, can_tile, is_recurrent
from dark2onnx.foreign.options import ForeignOnlyOptions, ForeignOptions
from dark2onnx.ir.network import Network
from dark2onnx.ir.ops import show
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.info import ModelInfo
from dark2onnx.model.metadata import info_of, is_ours
from dark2onnx.model.options.running import RunOptions
from dark2onnx.model.options.source import Adjustments
from dark2onnx.model.readable import readable, with_free_batch
from dark2onnx.runtime.providers import providers_to_try
from dark2onnx.runtime.session import Session

_BATCH_ON_GPU = 16
_SMALL_MODEL_BYTES = 128 << 20


@dataclass(frozen=True)
class KeptModel:
    """A model that can be pickled with its Detector. A large file stays on disk."""

    model: bytes | onnx.ModelProto | Path
    info: ModelInfo
    notes: tuple[str, ...] = ()  # from reading a source
    top_k_scores: tuple[str, ...] = ()  # the inner tensors that show whether the network's own limits were reached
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
        given, notes = _compile(path, options)
        path = None
    else:
        given = read_model(model)
        path = path if is_ours(given) else None
        given, notes = with_metadata(given, options)
    proto = readable(given, keep_nms=not options.agnostic_nms)
    if options.batch != 1:
        proto = with_free_batch(proto)
    info = info_of(proto)
    if info.task == "features":
        raise ModelError("this model gives neither boxes nor classes: it has no head")
    weight_bytes = 4 * sum(math.prod(tensor.dims) for tensor in proto.graph.initializer)
    ranks = info.output_kind == "detections"
    top_k_scores = tuple(node.output[0] for node in proto.graph.node if node.op_type == "TopK") if ranks else ()
    if weight_bytes < _SMALL_MODEL_BYTES:
        return KeptModel(proto.SerializeToString(), info, notes, top_k_scores)
    if path and proto is given:
        return KeptModel(path.absolute(), info, notes, top_k_scores, _version_of(path))
    return KeptModel(proto, info, notes, top_k_scores)


def with_metadata(model: onnx.ModelProto, options: DetectOptions) -> tuple[onnx.ModelProto, tuple[str, ...]]:
    """One of our models as it is, or another converter's as one of ours, with a note on how it was read."""
    if not is_ours(model):
        from dark2onnx.foreign.adoption import adopt  # which needs the compiler and the front ends

        adopted, note = adopt(model, options, options.size)
        return adopted, (note,)
    unused = options.given() & ForeignOptions.declarations().keys()
    if options.resize and options.resize == info_of(model).resize.fit:
        unused -= {"resize"}
    if unused:
        raise OptionError(f"{named(min(unused))} is for another converter's file. This model records its own")
    return model, ()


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

    if unused := options.given() & ForeignOnlyOptions.declarations().keys():
        raise OptionError(f"{named(min(unused))} is for another converter's file, and not for a source")
    changes = options.keywords(Adjustments)
    network = load(source, **changes) if isinstance(source, Path) else adjust(source, Adjustments(**changes))
    batch = options.batch or (_BATCH_ON_GPU if _expects_gpu(options, None) else 1)
    request = BuildRequest(batch="dynamic" if batch > 1 else 1)
    return compile_network(network, resolve(network, request)), network.notes


def _expects_gpu(options: DetectOptions, info: ModelInfo | None) -> bool:
    candidates, _ = providers_to_try(options.provider, options.device, info)
    return candidates[0].is_gpu


def _version_of(path: Path) -> tuple[int, int]:
    with reading(path) as file:
        status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def open_pipeline(kept: KeptModel, options: DetectOptions, *, quick_start: bool = True) -> Pipeline:
    """Every option is checked before the session opens, which is told the batch and size that it will usually get."""
    info = kept.info
    decoder = Decoder(info, options)
    whole = _views_of_whole(info, _chosen_size(info, options))
    tile_size = _tile_size(whole, options)
    if is_recurrent(info) and info.plan.batch == "dynamic" and (options.batch or 1) > 1:
        raise OptionError(f"{named('batch')} has no effect on a recurrent model, which takes one frame at a time")

    def batch_on(is_gpu: bool) -> int:
        batch = info.plan.checked_batch(options.batch, _BATCH_ON_GPU if is_gpu else 1)
        return 1 if is_recurrent(info) else batch

    usual_dims = {"batch": batch_on(_expects_gpu(options, info)), **whole.usual_dims}
    settings = options.keywords(RunOptions)
    session = Session(kept.model, usual_dims=usual_dims, expose=kept.top_k_scores, quick_start=quick_start, **settings)
    runner = Runner(info, session, batch_on(session.is_gpu), kept.top_k_scores)
    views = Tiles(replace(whole, is_tiled=True), tile_size) if tile_size else whole
    return Pipeline(info, views, runner, decoder)


def _chosen_size(info: ModelInfo, options: DetectOptions) -> Size | None:
    size = parse_size(options.size)
    if size == "dynamic" and not info.dynamic_size:
        raise OptionError(f"this model's size is fixed. Convert it with {named('size', 'dynamic')}")
    return None if size == "dynamic" else size


def _views_of_whole(info: ModelInfo, chosen: Size | None) -> Whole:
    rule = info.resize
    size = info.checked_size(chosen)
    if rule.views == "saccade":
        if size != CROP_SIZE and (chosen or not info.dynamic_size):
            raise OptionError(f"this model looks at crops of {show(CROP_SIZE)}, and detects only at that size")
        return Saccade(info, CROP_SIZE)
    grows = rule.input_grows and info.dynamic_size and chosen is None
    if rule.views == "mirrored":
        return Mirrored(info, size, grows)
    return Whole(info, size, grows, feeds_pictures=info.plan.input == "picture")


def _tile_size(whole: Whole, options: DetectOptions) -> Size | None:
    if not (options.tiles or options.tile_size):
        return None
    if not can_tile(whole.info):
        reason = "a classifier gives no boxes" if whole.info.task == "classify" else "this one is recurrent"
        raise OptionError(f"{named('tiles')} needs a detector that sees each picture by itself, and {reason}")
    size = parse_size(options.tile_size)
    return size if isinstance(size, tuple) else whole.size

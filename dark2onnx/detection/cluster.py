"""Detector on a Ray cluster: one session in each worker, and the results back in order."""

import atexit
import logging
import pickle
import re
import socket
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from dark2onnx.base.errors import Dark2OnnxError, OptionError, ProviderError
from dark2onnx.base.guest import environment_variable
from dark2onnx.base.spelling import flag_of, named, naming_flags
from dark2onnx.base.types import PathLike
from dark2onnx.detection.detector import Detector
from dark2onnx.detection.opening import with_metadata
from dark2onnx.detection.options import DetectOptions
from dark2onnx.detection.results import Result
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.metadata import info_of
from dark2onnx.model.options.running import ProviderName
from dark2onnx.model.readable import with_free_batch
from dark2onnx.model.tensors import inputs_of
from dark2onnx.runtime.providers import for_cluster, provider_named
from dark2onnx.vision.pictures.finding import PictureFile, find_files
from dark2onnx.vision.video.sources import is_video

_PICTURES_PER_TASK = 16
_CONNECT_SECONDS = 5
# Ray's default is no limit, which never ends if a picture kills every worker that reads it.
_RETRIES = 3
_FIGURES = re.compile(r"[\d.,]+")


class _Actor:
    def __init__(self, model: Any, settings: Mapping[str, Any], names_flags: bool = False) -> None:
        self._spelling = naming_flags if names_flags else nullcontext
        # Kept for the first call, so that it reaches the user as it is and not inside Ray's report of a dead actor.
        self._detector: Detector | Dark2OnnxError
        try:
            with self._spelling():
                self._detector = Detector(import_module("ray").get(model), **settings)
        except Dark2OnnxError as error:
            self._detector = error

    def __call__(self, task: Mapping[str, Any]) -> dict[str, Any]:
        results = list[Result]()
        notes = []
        failure = None
        try:
            if isinstance(self._detector, Dark2OnnxError):
                raise self._detector
            with self._spelling():
                results.extend(self._detector.stream(pickle.loads(task["paths"])))
                notes = self._detector.notes
        except Dark2OnnxError as error:
            failure = error
        return {"first": task["first"], "outcome": pickle.dumps((results, notes, failure))}


def stream_on_ray(
    model: Model, pictures: Iterable[PathLike], address: str, notes: list[str] | None = None, **settings: Any
) -> tuple[Generator[Result, None, None], str]:
    """The results in order, and where they are computed. `settings` are Detector's.

    Workers read the pictures by their absolute paths, so they need the same file system. Their notes are added to
    `notes` as the results arrive. Close the results, to end a run that is not read to its end.
    """
    options = DetectOptions(**settings)
    proto, _ = with_metadata(read_model(model), options)
    sources = list(pictures)
    if any(map(is_video, sources)):
        raise OptionError(f"{named('ray')} takes pictures, and not videos")
    if options.device is not None:
        raise OptionError(f"{named('device')} has no effect with {named('ray')}, which gives each worker a GPU")
    if len(inputs_of(proto)) > 1:
        raise OptionError(f"{named('ray')} cannot run a recurrent model, whose frames must follow one another")
    threads = options.threads or 1
    batch = info_of(with_free_batch(proto)).plan.checked_batch(options.batch)
    files = list(find_files(sources))
    ray = _connect(address)
    provider, needs, capacity = _placement(ray, options.provider, threads)
    if not files:
        return _in_order([], files, []), f"{provider}, on Ray"
    paths = [str(file.path.absolute()) for file in files]
    step = max(_PICTURES_PER_TASK, batch)
    # Pickled, because Ray's columns hold only UTF-8 text, and a file name need not be that.
    tasks = [{"first": i, "paths": pickle.dumps(paths[i : i + step])} for i in range(0, len(paths), step)]
    keywords = options.keywords_once_kept() | {"provider": provider, "threads": threads}
    arguments = (ray.put(proto.SerializeToString()), keywords, named("ray") == flag_of("ray"))
    # Ray 2.61 warns that max_task_retries will go, but has nothing in its place.
    with _logs_silenced(), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        outcomes = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
            _Actor,
            fn_constructor_args=arguments,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(len(tasks), capacity)),
            max_task_retries=_RETRIES,
            **needs,
        )
    outcomes.context.execution_options.preserve_order = True
    outcomes.context.enable_progress_bars = outcomes.context.print_on_execution_start = False
    return _results(ray, outcomes, files, [] if notes is None else notes), f"{provider}, on Ray"


def _connect(address: str) -> Any:
    try:
        # Both are read at import. Ray's 20 tries take a quarter of an hour on a port that is open but not the head
        # node's, and with auto-connect a call after its shutdown starts a cluster here.
        with (
            environment_variable("RAY_NUM_REDIS_GET_RETRIES", "1"),
            environment_variable("RAY_ENABLE_AUTO_CONNECT", "0"),
        ):
            ray = import_module("ray")
            import_module("ray.data")
    except ImportError as error:
        raise ProviderError(f"{named('ray')} needs Ray. Install the extra dark2onnx[ray]") from error
    if not ray.is_initialized():
        try:
            _check_address(address)
            with _logs_silenced():
                ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise ProviderError(f"cannot use a Ray cluster at {address}: {error}") from error
        # Even with log_to_driver off, Ray reports a worker's death on standard output, in the middle of --json.
        ray._private.worker._worker_logs_enabled = False
    return ray


@contextmanager
def _logs_silenced() -> Iterator[None]:
    """Ray's own loggers, which print to standard error, while we use it."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("ray", "ray.data")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _check_address(address: str) -> None:
    """Ray takes minutes to give up on an address, and starts a cluster of its own for some mistyped ones."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise OptionError(
            f"{named('ray')} must be auto, or the head node's HOST:PORT as `ray start` prints it, not {address!r}"
        )
    socket.create_connection((host, port), _CONNECT_SECONDS).close()


def _placement(ray: Any, asked: ProviderName | None, threads: int) -> tuple[str, dict[str, int], int]:
    """The provider, what a worker reserves, and how many workers fit. Ray would wait for ever for what no node has."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    # Named outright, so that every worker computes on the same kind of device or fails.
    provider = asked or for_cluster(has_gpus=gpus > 0)
    if provider_named(provider).is_gpu:
        if not gpus:
            raise ProviderError(f"{named('provider', provider)} needs a GPU, and the Ray cluster has none")
        return provider, {"num_gpus": 1}, gpus
    capacity = sum(int(node.get("CPU", 0)) // threads for node in nodes)
    if not capacity:
        raise OptionError(f"each worker needs {named('threads')} CPUs, and no node of the Ray cluster has {threads}")
    return provider, {"num_cpus": threads}, capacity


def _results(ray: Any, outcomes: Any, files: Sequence[PictureFile], notes: list[str]) -> Generator[Result, None, None]:
    # A worker's error would keep the rows open through its traceback, until Python ends.
    with closing(_rows(ray, outcomes)) as rows:
        yield from _in_order(rows, files, notes)


def _rows(ray: Any, outcomes: Any) -> Generator[Mapping[str, Any], None, None]:
    rows = iter(outcomes.iter_rows())
    # Left unfinished until Python ends, it would call Ray after Ray's own exit handler.
    atexit.register(rows.close)
    try:
        with _logs_silenced():
            yield from rows
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise ProviderError(
            f"a Ray worker failed: {cause}\nCheck that every node has this version of dark2onnx, and enough memory"
        ) from error
    finally:
        atexit.unregister(rows.close)


def _in_order(
    rows: Iterable[Mapping[str, Any]], files: Sequence[PictureFile], notes: list[str]
) -> Generator[Result, None, None]:
    """With each file's path as it was given."""
    done = 0
    for row in rows:
        results, workers_notes, failure = pickle.loads(row["outcome"])
        # Each worker gives the same advice with the figures of its own first picture.
        known = {_FIGURES.sub("", note) for note in notes}
        notes += [note for note in workers_notes if _FIGURES.sub("", note) not in known]
        if row["first"] != done:
            raise ProviderError("the Ray cluster returned results out of order")
        for result in results:
            if not result.frame:  # or else it is a further page of the same file
                file = files[done]
                done += 1
            error = file.error or (result.error and result.error.replace(str(file.path.absolute()), str(file.path)))
            yield replace(result, path=str(file.path), error=error, file=file)
        if failure:
            raise failure
    if done != len(files):
        raise ProviderError(f"the Ray cluster returned results for {done} of {len(files)} pictures")

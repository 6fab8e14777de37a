"""Detector on a Ray cluster: one session in each worker, and the results back in order."""

import logging
import os
import pickle
import socket
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import onnx

from dark2onnx.base import limits
from dark2onnx.base.errors import Dark2OnnxError, OptionError, ProviderError
from dark2onnx.base.values import whole_number
from dark2onnx.detection.detector import Detector
from dark2onnx.detection.results import Result
from dark2onnx.model.file import Model, read_model
from dark2onnx.model.metadata import info_of
from dark2onnx.model.tensors import inputs_of

_PICTURES_PER_TASK = 16
_CONNECT_SECONDS = 5
# Ray's default is no limit, which never ends if a picture kills every worker that reads it.
_RETRIES = 3


class _Worker:
    def __init__(self, model: Any, settings: Mapping[str, Any]) -> None:
        # Kept for the first call, so that it reaches the user as it is and not inside Ray's report of a dead actor.
        self._detector: Detector | Dark2OnnxError
        try:
            self._detector = Detector(onnx.load_model_from_string(import_module("ray").get(model)), **settings)
        except Dark2OnnxError as error:
            self._detector = error

    def __call__(self, task: Mapping[str, Any]) -> dict[str, Any]:
        try:
            if isinstance(self._detector, Dark2OnnxError):
                raise self._detector
            outcome: list[Result] | Dark2OnnxError = list(self._detector.stream(pickle.loads(task["paths"])))
        except Dark2OnnxError as error:
            outcome = error
        return {"first": task["first"], "outcome": pickle.dumps(outcome)}


def stream_on_ray(
    model: Model, pictures: Sequence[Path], address: str, **settings: Any
) -> tuple[Iterator[Result], str]:
    """Workers read the pictures by their absolute paths, so they need the same file system."""
    proto = read_model(model)
    fixed_batch = info_of(proto).options.batch
    if len(inputs_of(proto)) > 1:
        raise OptionError("--ray cannot run a recurrent model, whose frames must follow one another")
    given = {key: value for key, value in settings.items() if value is not None}
    threads = whole_number("threads", given.get("threads", 1), 1, 1024)
    batch = whole_number("batch", given.get("batch", 1 if fixed_batch == "dynamic" else fixed_batch), 1, limits.BATCH)
    ray = _connect(address)
    provider, needs, capacity = _placement(ray, given.get("provider"), threads)
    if not pictures:
        return iter(()), f"{provider}, on Ray"
    paths, step = [str(path.absolute()) for path in pictures], max(_PICTURES_PER_TASK, batch)
    # Pickled, because Ray's columns hold only UTF-8 text, and a file name need not be that.
    tasks = [{"first": i, "paths": pickle.dumps(paths[i : i + step])} for i in range(0, len(paths), step)]
    arguments = (ray.put(proto.SerializeToString()), given | {"provider": provider, "threads": threads})
    # Ray 2.61 warns that max_task_retries will go, but has nothing in its place.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        outcomes = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
            _Worker,
            fn_constructor_args=arguments,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(len(tasks), capacity)),
            max_task_retries=_RETRIES,
            **needs,
        )
    outcomes.context.execution_options.preserve_order = True
    outcomes.context.enable_progress_bars = outcomes.context.print_on_execution_start = False
    return _in_order(_rows(ray, outcomes), pictures), f"{provider}, on Ray"


def _connect(address: str) -> Any:
    # Read at import. Ray's 20 tries take a quarter of an hour on a port that is open but not the head node's.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
    try:
        ray = import_module("ray")
        import_module("ray.data")
    except ImportError as error:
        raise ProviderError("--ray needs Ray. Install the extra dark2onnx[ray]") from error
    if not ray.is_initialized():
        try:
            _knock(address)
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise ProviderError(f"cannot use a Ray cluster at {address}: {error}") from error
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        # Even with log_to_driver off, Ray reports a worker's death on standard output, in the middle of --json.
        ray._private.worker._worker_logs_enabled = False
    return ray


def _knock(address: str) -> None:
    """Ray takes minutes to give up on an address, and starts a cluster of its own for some mistyped ones."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise OptionError(f"--ray must be auto, or the head node's HOST:PORT as `ray start` prints it, not {address!r}")
    socket.create_connection((host, port), _CONNECT_SECONDS).close()


def _placement(ray: Any, asked: str | None, threads: int) -> tuple[str, dict[str, int], int]:
    """The provider, what a worker reserves, and how many workers fit. Ray would wait for ever for what no node has."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    # Named outright, so that every worker computes on the same kind of device or fails.
    provider = asked or ("cuda" if gpus else "cpu")
    if provider != "cpu":
        if not gpus:
            raise ProviderError(f"--provider {provider} needs a GPU, and the Ray cluster has none")
        return provider, {"num_gpus": 1}, gpus
    capacity = sum(int(node.get("CPU", 0)) // threads for node in nodes)
    if not capacity:
        raise OptionError(f"each worker needs --threads CPUs, and no node of the Ray cluster has {threads}")
    return provider, {"num_cpus": threads}, capacity


def _rows(ray: Any, outcomes: Any) -> Iterator[Mapping[str, Any]]:
    try:
        yield from outcomes.iter_rows()
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise ProviderError(
            f"a Ray worker failed: {cause}\nCheck that every node has this version of dark2onnx, and enough memory"
        ) from error


def _in_order(rows: Iterator[Mapping[str, Any]], pictures: Sequence[Path]) -> Iterator[Result]:
    done = 0
    for row in rows:
        outcome = pickle.loads(row["outcome"])
        if isinstance(outcome, Dark2OnnxError):
            raise outcome
        if row["first"] != done:
            raise ProviderError("the Ray cluster returned results out of order")
        for result in outcome:
            given = pictures[done]
            error = result.error and result.error.replace(str(given.absolute()), str(given))
            yield replace(result, path=str(given), error=error)
            done += 1
    if done != len(pictures):
        raise ProviderError(f"the Ray cluster returned {done} results for {len(pictures)} pictures")

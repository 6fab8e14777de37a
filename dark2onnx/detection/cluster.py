"""Detector on a Ray cluster: one session in each worker, and the results back in order."""

import logging
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dark2onnx.detection.detector import Detector
from dark2onnx.detection.results import Result
from dark2onnx.errors import Dark2OnnxError, OptionError, ProviderError
from dark2onnx.ir.ops import Array
from dark2onnx.model_file import Model, read_model
from dark2onnx.runtime.tensors import inputs_of

_PICTURES_PER_TASK = 16


class _Worker:
    def __init__(self, model: Any, settings: Mapping[str, Any]) -> None:
        # Kept for the first call: Ray would restart a worker whose constructor fails, again and again.
        self._detector: Detector | Dark2OnnxError
        try:
            self._detector = Detector(onnx.load_model_from_string(import_module("ray").get(model)), **settings)
        except Dark2OnnxError as error:
            self._detector = error

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        try:
            if isinstance(self._detector, Dark2OnnxError):
                raise self._detector
            outcome: list[Result] | Dark2OnnxError = list(self._detector.stream(batch["path"].tolist()))
        except Dark2OnnxError as error:
            outcome = error
        return {"first": batch["index"][:1], "outcome": np.array([pickle.dumps(outcome)], object)}


def stream_on_ray(
    model: Model, pictures: Sequence[Path], address: str, **settings: Any
) -> tuple[Iterator[Result], str]:
    """Workers read the pictures by their absolute paths, so they need the same file system."""
    proto = read_model(model)
    if len(inputs_of(proto)) > 1:
        raise OptionError("--ray cannot run a recurrent model, whose frames must follow one another")
    ray = _connect(address)
    resources = ray.cluster_resources()
    gpus = int(resources.get("GPU", 0)) if settings.get("provider") != "cpu" else 0
    # Named outright, so that every worker computes on the same kind of device or fails.
    settings |= {
        "provider": settings.get("provider") or ("cuda" if gpus else "cpu"),
        "threads": settings.get("threads") or 1,
    }
    tasks = -(-len(pictures) // _PICTURES_PER_TASK)
    workers = max(1, min(tasks, gpus or int(resources.get("CPU", 1)) // settings["threads"]))
    items = [{"index": index, "path": str(path.absolute())} for index, path in enumerate(pictures)]
    outcomes = ray.data.from_items(items, override_num_blocks=tasks).map_batches(
        _Worker,
        batch_size=None,
        fn_constructor_args=(ray.put(proto.SerializeToString()), settings),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
        **({"num_gpus": 1} if gpus else {"num_cpus": min(settings["threads"], resources.get("CPU", 1))}),
    )
    return _in_order(outcomes.iter_rows(), pictures), f"{settings['provider']}, on Ray"


def _connect(address: str) -> Any:
    try:
        ray = import_module("ray")
        import_module("ray.data")
    except ImportError as error:
        raise ProviderError("--ray needs Ray. Install the extra dark2onnx[ray]") from error
    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ProviderError(f"cannot reach a Ray cluster at {address}: {error}") from error
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = True
    return ray


def _in_order(rows: Iterator[Mapping[str, Any]], pictures: Sequence[Path]) -> Iterator[Result]:
    done = 0
    for row in rows:
        outcome = pickle.loads(row["outcome"])
        if isinstance(outcome, Dark2OnnxError):
            raise outcome
        if row["first"] != done:
            raise ProviderError("the Ray cluster returned results out of order")
        for result in outcome:
            yield replace(result, path=str(pictures[done]))
            done += 1
    if done != len(pictures):
        raise ProviderError(f"the Ray cluster returned {done} results for {len(pictures)} pictures")

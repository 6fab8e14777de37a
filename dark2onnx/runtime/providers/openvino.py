"""OpenVINO on the CPU, from its own package. It needs no ONNX Runtime."""

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

from dark2onnx.base.types import Array
from dark2onnx.runtime.interface import Provider, Request, Runner, installed_version


@cache
def openvino() -> Any:
    """The module, with its telemetry off: where that package cannot be imported, OpenVINO uses a stub."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


class CompiledModel(Runner):
    def __init__(self, request: Request) -> None:
        core = openvino().Core()
        model = core.read_model(request.source)
        if request.dims:
            shapes = {
                tensor.name: [dim if isinstance(dim, int) else -1 for dim in tensor.shape] for tensor in request.inputs
            }
            model.reshape({name: openvino().PartialShape(shape) for name, shape in shapes.items()})
        # Left alone, OpenVINO computes in bfloat16 or float16 wherever the CPU has them.
        settings: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        if request.threads:
            settings["INFERENCE_NUM_THREADS"] = request.threads
        self._compiled = core.compile_model(model, "CPU", settings)
        self._outputs = [self._compiled.output(name) for name in request.output_names]
        self._idle: SimpleQueue[Any] = SimpleQueue()  # an infer request serves one thread at a time

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        try:
            inference = self._idle.get_nowait()
        except Empty:
            inference = self._compiled.create_infer_request()
        results = inference.infer(dict(feeds), share_inputs=True)
        self._idle.put(inference)
        return [results[output] for output in self._outputs]


class OpenVino(Provider):
    name = "openvino"
    is_gpu = False
    tune = "portable"

    def missing(self, device: int = 0) -> list[str]:
        return [] if installed_version("openvino") else ["the openvino package (install dark2onnx[openvino])"]

    def open(self, request: Request) -> Runner:
        return CompiledModel(request)


PROVIDER = OpenVino()

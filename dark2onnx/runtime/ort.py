"""What the providers that are built on ONNX Runtime share."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.guest import environment_variable, temporarily
from dark2onnx.base.types import Array
from dark2onnx.runtime.extras import has_extra, lack_of
from dark2onnx.runtime.interface import Executor, NodeTime, OpenRequest, installed_version

CPU = "CPUExecutionProvider"

_WARNING = 2
_FATAL = 4

Options = Mapping[str, str]


def telemetry_off() -> AbstractContextManager[None]:
    """Official builds report usage to Microsoft. Each library, a plug-in too, reads this once, when it starts."""
    return environment_variable("ORT_DISABLE_TELEMETRY", "1")


@cache
def onnxruntime() -> Any:
    """The module, with its telemetry off."""
    if installed_version("onnxruntime") and installed_version("onnxruntime-gpu"):
        raise ProviderError(
            "one ONNX Runtime: onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. "
            "Run `pip uninstall onnxruntime onnxruntime-gpu`, then install dark2onnx with one of the extras cpu or gpu"
        )
    try:
        with telemetry_off():
            return import_module("onnxruntime")
    except ImportError as error:
        if not has_extra("cpu"):
            raise ProviderError(lack_of("ONNX Runtime", "cpu")) from error
        for_nvidia = ", or dark2onnx[gpu] for NVIDIA GPUs" if has_extra("gpu") else ""
        raise ProviderError(
            f'ONNX Runtime. Install the extra dark2onnx[cpu]{for_nvidia}: in a clone, `pip install ".[cpu]"`'
        ) from error


def missing_runtime() -> list[str]:
    try:
        onnxruntime()
    except ProviderError as error:
        return [str(error)]
    return []


def log_silenced() -> AbstractContextManager[None]:
    """Providers write failures that they recover from to the process's own log, whatever a session's level is.

    ONNX Runtime cannot tell that log's level, so it is put back to the default.
    """
    return temporarily("ONNX Runtime's log", _silence_log)


def _silence_log() -> Callable[[], None]:
    onnxruntime().set_default_logger_severity(_FATAL)
    return partial(onnxruntime().set_default_logger_severity, _WARNING)


@cache
def plugin_devices(module: str) -> list[Any]:
    """Registers a plug-in provider, and gives the devices that it can use."""
    with telemetry_off():
        plugin = import_module(module)
        onnxruntime().register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return [device for device in onnxruntime().get_ep_devices() if device.ep_name == plugin.get_ep_name()]


class OrtSession(Executor):
    """An `InferenceSession` on the given execution providers or on a plug-in's device, and never quietly elsewhere."""

    def __init__(
        self,
        request: OpenRequest,
        providers: Sequence[tuple[str, Options]] = (),
        plugin: tuple[Any, Options] | None = None,
    ) -> None:
        self._name: str = plugin[0].ep_name if plugin else providers[0][0]
        self._output_names = request.output_names
        self._profile_folder = tempfile.TemporaryDirectory() if request.profile else None
        settings = self._settings(request)
        if plugin:
            settings.add_provider_for_devices([plugin[0]], dict(plugin[1]))
        self.session = onnxruntime().InferenceSession(request.source, settings, providers or None, enable_fallback=0)
        self.session._model_bytes = None  # kept only to open the model again on another provider
        # Even with enable_fallback=0, a provider whose libraries are missing is dropped with a mere warning.
        if self.session.get_providers()[0] != self._name:
            raise ProviderError("it did not start: its libraries are missing, or the driver is too old for them")
        # A graph that folds to a constant has no nodes for anyone.
        if self.cpu_nodes() and not self.nodes_on(self._name):
            raise ProviderError("it could not take any node of this model")

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        return self._run(self._output_names, feeds)

    def run_all(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        """With the hidden outputs."""
        return self._run(None, feeds)

    def _run(self, names: Sequence[str] | None, feeds: Mapping[str, Array]) -> Sequence[Array]:
        outputs: list[Array] = self.session.run(names, {name: np.asarray(x, order="C") for name, x in feeds.items()})
        return outputs

    def nodes_on(self, execution_provider: str) -> list[str]:
        parts = [
            part for part in self.session.get_provider_graph_assignment_info() if part.ep_name == execution_provider
        ]
        return [f"{node.name} ({node.op_type})" for part in parts for node in part.get_nodes()]

    def cpu_nodes(self) -> list[str]:
        return [] if self._name == CPU else self.nodes_on(CPU)

    def node_times(self) -> list[NodeTime]:
        events = json.loads(Path(self.session.end_profiling()).read_text(encoding="utf-8"))
        first_end, *later_ends = sorted(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
        microseconds: Counter[tuple[str, str]] = Counter()
        for event in events:
            if event["name"].endswith("_kernel_time") and event["ts"] >= first_end:
                microseconds[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]] += event["dur"]
        return [NodeTime(*node, total / 1000 / len(later_ends)) for node, total in microseconds.items()]

    def _settings(self, request: OpenRequest) -> Any:
        settings = onnxruntime().SessionOptions()
        settings.log_severity_level = _FATAL
        settings.intra_op_num_threads = request.threads or 0
        # Otherwise idle threads spin on, and take cores from whatever runs next.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if self._name == CPU:
            # From the second run on, a memory pattern takes a new block beside all that the first run allocated.
            settings.enable_mem_pattern = False
        else:
            settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for name, length in request.dims.items():
            settings.add_free_dimension_override_by_name(name, length)
        if self._profile_folder:
            settings.enable_profiling = True
            settings.profile_file_prefix = str(Path(self._profile_folder.name, "profile"))
        return settings

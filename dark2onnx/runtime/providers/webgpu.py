"""WebGPU, as a plug-in of ONNX Runtime: any maker's GPU, through Vulkan, Direct3D 12 or Metal."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from threading import RLock
from typing import Any

from dark2onnx.base.types import Array
from dark2onnx.model.shape_profile import Shapes, usual_shapes
from dark2onnx.runtime import ort, vulkan
from dark2onnx.runtime.cpu_check import CpuCheck
from dark2onnx.runtime.extras import lack_of
from dark2onnx.runtime.interface import Executor, OpenRequest, Provider, installed_version
from dark2onnx.runtime.workarounds import PAD_CONV_CHANNELS, worked_around

_PACKAGE = "onnxruntime-ep-webgpu"
_ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
# All sessions share one WebGPU device, which with most versions of ONNX Runtime only one thread may use at a time.
_DEVICE_LOCK = RLock()


class _WebGpuExecutor(ort.OrtSession):
    def __init__(self, request: OpenRequest) -> None:
        conditions = ("webgpu", installed_version(_PACKAGE), _adapters()[request.device])
        check = CpuCheck(request, conditions)
        options = {
            "adapterIndex": str(request.device),
            "powerPreference": "high-performance",
            "enableInt64": "1",  # or each node that handles indices costs a trip to the CPU
        }
        super().__init__(worked_around(check.request, PAD_CONV_CHANNELS), plugin=(_plugin_devices()[0], options))
        self._pending_check: CpuCheck | None = None
        # Two pictures use the same kernels as a whole batch, which would delay the first result.
        lengths = {name: min(n, 2) if name == "batch" else n for name, n in request.usual_dims.items()}
        if shapes := usual_shapes(request.inputs, request.info, lengths):
            self.run(request.zeros(shapes))  # shaders are compiled, and can fail, only at the first run
            self._hold(check, shapes)
        else:  # another converter's model with free dimensions: the first run will tell
            check.request = replace(check.request, source=check.request.model_bytes())
            self._pending_check = check

    def run(self, feeds: Mapping[str, Array]) -> Sequence[Array]:
        with _DEVICE_LOCK:
            if not self._pending_check:
                return super().run(feeds)
            with ort.telemetry_off():  # the plug-in starts that with the first kernel that needs its platform layer
                outputs = super().run(feeds)
                self._hold(self._pending_check, {name: array.shape for name, array in feeds.items()})
            self._pending_check = None
            return outputs

    def _hold(self, check: CpuCheck, shapes: Shapes) -> None:
        check.hold(self.run_all, shapes)
        self.notes = check.notes


class WebGpu(Provider):
    name = "webgpu"
    is_gpu = True
    tune = "cuda"
    rewrites = ("merge_linear_convs", "merge_sibling_convs")
    precision_forms = {"fp16": "to_float16"}

    def missing(self, device: int = 0) -> list[str]:
        if not installed_version(_PACKAGE):
            return [lack_of("the WebGPU plug-in", "webgpu")]
        if missing := ort.missing_runtime():
            return missing
        try:
            adapters = _adapters()
        except OSError:
            return ["Vulkan's loader, libvulkan.so.1 (the package libvulkan1 or vulkan-loader)"]
        if not adapters:
            return ["a GPU with a Vulkan, Direct3D 12 or Metal driver"]
        if device >= len(adapters):
            present = ", ".join(f"{index} is {adapter.name}" for index, adapter in enumerate(adapters))
            return [f"a GPU numbered {device} ({present})"]
        if adapters[device].is_software and os.environ.get(_ALLOW_SOFTWARE) != "1":
            return [f"a real GPU: {adapters[device].name} is a software adapter. Set {_ALLOW_SOFTWARE}=1 to use it"]
        if not _plugin_devices():
            return [f"a GPU that ONNX Runtime can see. Set {_ALLOW_SOFTWARE}=1 to use {adapters[device].name} anyway"]
        return []

    def device_name(self, device: int = 0) -> str:
        adapter = _adapters()[device]
        return f"{adapter.name}, a software adapter" if adapter.is_software else adapter.name

    def is_emulated(self, device: int = 0) -> bool:
        return _adapters()[device].is_software

    def open(self, request: OpenRequest) -> Executor:
        with _DEVICE_LOCK, ort.telemetry_off():
            return _WebGpuExecutor(request)


@cache
def _plugin_devices() -> list[Any]:
    # The plug-in warns of a software adapter, which a session's notes do too.
    with ort.log_silenced() if _ALLOW_SOFTWARE in os.environ else nullcontext():
        return ort.plugin_devices("onnxruntime_ep_webgpu")


def _adapters() -> list[vulkan.Adapter]:
    if sys.platform == "linux":
        return vulkan.adapters()
    # Elsewhere the plug-in offers the CPU only where there is no GPU, and software is allowed.
    cpu = ort.onnxruntime().OrtHardwareDeviceType.CPU
    return [
        vulkan.Adapter(f"{item.device.vendor} GPU", item.device.type == cpu, (item.device.device_id,))
        for item in _plugin_devices()
    ]


PROVIDER = WebGpu()

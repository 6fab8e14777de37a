"""TensorRT for RTX, as a plug-in of ONNX Runtime. Its networks are always strongly typed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from dark2onnx.base.guest import environment_variable
from dark2onnx.base.spelling import named
from dark2onnx.model.shape_profile import BOUNDS
from dark2onnx.runtime import ort
from dark2onnx.runtime.extras import has_extra, lack_of
from dark2onnx.runtime.interface import OpenRequest, installed_version
from dark2onnx.runtime.nvidia import driver, engines
from dark2onnx.runtime.nvidia.executor import NvidiaProvider
from dark2onnx.runtime.nvidia.setups import SessionPlan, Setup

_PACKAGE = "onnxruntime-ep-nv-tensorrt-rtx-cu13"


class TensorRtRtx(NvidiaProvider):
    name = "tensorrt-rtx"
    tune = "tensorrt"
    rewrites = ("merge_linear_convs",)
    precision_forms = {"fp16": "to_float16", "int8": "to_int8_tensorrt"}
    largest_top_k = 3840
    needs_shape_profile = True

    def missing(self, device: int = 0) -> list[str]:
        missing = driver.missing(device, "tensorrt-rtx")
        if not missing:
            capability = driver.gpus()[device].capability
            if capability not in ((8, 6), (8, 9)) and capability < (12, 0):
                others = ["tensorrt", "cuda"] if has_extra("tensorrt") else ["cuda"]
                instead = " or ".join(named("provider", name) for name in others)
                return [
                    f"an RTX card, of compute capability 8.6, 8.9, or 12.0 or later: {self.device_name(device)} has "
                    f"{capability[0]}.{capability[1]}. Use {instead}"
                ]
        if not installed_version(_PACKAGE):
            return [*missing, lack_of("the TensorRT for RTX plug-in", "tensorrt-rtx")]
        if not missing and _plugin_device(device) is None:
            return [f"a GPU that the TensorRT for RTX plug-in offers: it did not find {self.device_name(device)}"]
        return missing

    def version(self) -> object:
        return installed_version(_PACKAGE)

    @contextmanager
    def opening(self, request: OpenRequest) -> Iterator[None]:
        """The plug-in has no option for TF32. TensorRT reads the variable as it builds an engine and its context."""
        tf32 = nullcontext() if request.allows_tf32 else environment_variable("NVIDIA_TF32_OVERRIDE", "0")
        with ort.telemetry_off(), tf32:
            yield

    def setups(self, request: OpenRequest, plan: SessionPlan) -> Sequence[Setup]:
        options = {
            "nv_runtime_cache_path": str(engines.engine_folder(request, plan.profile, self.version())),
            "enable_cuda_graph": str(int(plan.cuda_graph)),
        }
        if not all(tensor.is_fixed for tensor in request.inputs):
            options |= {f"nv_profile_{bound}_shapes": plan.profile.text(bound) for bound in BOUNDS}
        return [Setup((), partial(ort.OrtSession, request, plugin=(_plugin_device(request.device), options)))]


def _plugin_device(ordinal: int) -> Any:
    """The plug-in lists only the cards that it supports, in an order of its own. Their memory bears CUDA's number."""
    default_memory = ort.onnxruntime().OrtDeviceMemoryType.DEFAULT
    devices = ort.plugin_devices("onnxruntime_ep_nv_tensorrt_rtx")
    return next((device for device in devices if device.memory_info(default_memory).device_id == ordinal), None)


PROVIDER = TensorRtRtx()

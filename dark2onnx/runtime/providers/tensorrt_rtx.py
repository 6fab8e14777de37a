"""TensorRT for RTX, as a plug-in of ONNX Runtime."""

import os

from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import Provider, Request, Runner, installed_version
from dark2onnx.runtime.nvidia import driver, engines

_PACKAGE = "onnxruntime-ep-nv-tensorrt-rtx-cu13"


class TensorRtRtx(Provider):
    name = "tensorrt-rtx"
    is_gpu = True
    tune = "tensorrt"

    def missing(self, device: int = 0) -> list[str]:
        missing = driver.missing_cuda_runtime("tensorrt-rtx") + driver.missing_gpu(device)
        if not installed_version(_PACKAGE):
            missing.append("the TensorRT for RTX plug-in (install dark2onnx[tensorrt-rtx])")
        return missing

    def device_name(self, device: int = 0) -> str:
        return driver.gpus()[device].name

    def open(self, request: Request) -> Runner:
        driver.load_libraries()
        if request.exact:
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option for it
        build = {f"nv_{key}": value for key, value in engines.shape_profile(request.inputs, request.info).items()}
        folder = engines.engine_folder(request, build, installed_version(_PACKAGE))
        device = ort.plugin_devices("onnxruntime_ep_nv_tensorrt_rtx")[request.device]
        return ort.OrtSession(request, plugin=(device, build | {"nv_runtime_cache_path": str(folder)}))


PROVIDER = TensorRtRtx()

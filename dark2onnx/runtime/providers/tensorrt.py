"""ONNX Runtime's TensorRT provider."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module

from dark2onnx.runtime import ort
from dark2onnx.runtime.interface import Provider, Request, Runner
from dark2onnx.runtime.nvidia import driver, engines


@cache
def library_version() -> int | None:
    """Loads TensorRT 10, which ONNX Runtime links against but does not look for in its wheel."""
    with suppress(ImportError):
        import_module("tensorrt_libs")
    try:
        return int(
            ctypes.CDLL("nvinfer_10.dll" if sys.platform == "win32" else "libnvinfer.so.10").getInferLibVersion()
        )
    except OSError:
        return None


class TensorRt(Provider):
    name = "tensorrt"
    is_gpu = True
    tune = "tensorrt"

    def missing(self, device: int = 0) -> list[str]:
        missing = driver.missing_cuda_runtime("tensorrt") + driver.missing_gpu(device)
        if library_version() is None:
            missing.append("the TensorRT 10 libraries (install dark2onnx[tensorrt])")
        return missing

    def device_name(self, device: int = 0) -> str:
        return driver.gpus()[device].name

    def open(self, request: Request) -> Runner:
        driver.load_libraries()
        if request.exact:
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option for it
        build = {f"trt_{key}": value for key, value in engines.shape_profile(request.inputs, request.info).items()}
        options = build | {
            "device_id": str(request.device),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(engines.engine_folder(request, build, library_version())),
            "trt_timing_cache_enable": "True",
            "trt_timing_cache_path": str(engines.cache_folder(request, library_version())),
        }
        cuda = {"device_id": str(request.device), "use_tf32": str(int(not request.exact))}
        return ort.OrtSession(request, [("TensorrtExecutionProvider", options), (driver.CUDA, cuda)])


PROVIDER = TensorRt()

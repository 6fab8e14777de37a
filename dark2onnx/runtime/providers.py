"""Which execution providers work on this machine, and what is missing for those that do not."""

import ctypes
import io
import os
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

from dark2onnx.base.errors import ProviderError
from dark2onnx.base.values import check_choice
from dark2onnx.model.options.running import ProviderName

RUNTIME_NAMES = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "tensorrt-rtx": "NvTensorRTRTXExecutionProvider",
}
_EXTRAS = {"cuda": "gpu", "tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt-rtx"}
_ON_WINDOWS = sys.platform == "win32"


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def onnxruntime() -> Any:
    if installed_version("onnxruntime") and installed_version("onnxruntime-gpu"):
        raise ProviderError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. Run "
            "`pip uninstall onnxruntime onnxruntime-gpu`, then install dark2onnx with one of the extras cpu or gpu"
        )
    # Its official builds report usage to Microsoft unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return import_module("onnxruntime")
    except ImportError as error:
        raise ProviderError(
            "running a model needs ONNX Runtime. Install the extra dark2onnx[cpu], or dark2onnx[gpu] for NVIDIA GPUs: "
            'in a clone, `pip install ".[cpu]"`'
        ) from error


@cache
def gpu_identity() -> str | None:
    """The first GPU's name and the driver's CUDA version, or None. The runtime's own list only describes its build."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if _ON_WINDOWS else "libcuda.so.1")
    except OSError:
        return None
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode(errors='replace')} (CUDA {version.value})"


@cache
def tensorrt_version() -> int | None:
    """Loads TensorRT 10, which ONNX Runtime links against but does not look for in its wheel."""
    with suppress(ImportError):
        import_module("tensorrt_libs")
    try:
        return int(ctypes.CDLL("nvinfer_10.dll" if _ON_WINDOWS else "libnvinfer.so.10").getInferLibVersion())
    except OSError:
        return None


@cache
def tensorrt_rtx_devices() -> list[Any]:
    plugin = import_module("onnxruntime_ep_nv_tensorrt_rtx")
    onnxruntime().register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return [device for device in onnxruntime().get_ep_devices() if device.ep_name == plugin.get_ep_name()]


@cache
def preload_cuda() -> None:
    with redirect_stdout(io.StringIO()):  # it prints its failures; creating the session reports them
        onnxruntime().preload_dlls()


def missing_for(provider: ProviderName) -> list[str]:
    available, missing = onnxruntime().get_available_providers(), []
    if provider == "cpu":
        return []
    extra = f"install dark2onnx[{_EXTRAS[provider]}]"
    if RUNTIME_NAMES["cuda"] not in available:
        missing.append(f"the GPU build of ONNX Runtime (uninstall onnxruntime, then {extra})")
    if gpu_identity() is None:
        missing.append("an NVIDIA GPU with its driver")
    if provider == "tensorrt" and tensorrt_version() is None:
        missing.append(f"the TensorRT 10 libraries ({extra})")
    if provider == "tensorrt-rtx" and not installed_version("onnxruntime-ep-nv-tensorrt-rtx-cu13"):
        missing.append(f"the TensorRT for RTX plug-in ({extra})")
    return missing


def providers_to_try(provider: ProviderName | None, tune: str | None) -> list[ProviderName]:
    """The provider that was asked for and no other, or else those that work here, best first."""
    if provider is not None:
        check_choice("provider", provider, ProviderName)
        if missing := missing_for(provider):
            raise ProviderError(f"--provider {provider} cannot run here. Missing: {'; '.join(missing)}")
        return [provider]
    # Building an engine takes minutes, so TensorRT is only the default for models made for it.
    wanted: list[ProviderName] = ["tensorrt", "tensorrt-rtx", "cuda", "cpu"] if tune == "tensorrt" else ["cuda", "cpu"]
    return [name for name in wanted if not missing_for(name)]

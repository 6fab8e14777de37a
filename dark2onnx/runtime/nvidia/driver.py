"""NVIDIA's driver, and what a machine lacks. ONNX Runtime's own list of providers only describes its build."""

import ctypes
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from dark2onnx.base.errors import ProviderError
from dark2onnx.runtime import ort
from dark2onnx.runtime.extras import WITHOUT_EXTRA, has_extra, lack_of
from dark2onnx.runtime.interface import installed_version

CUDA = "CUDAExecutionProvider"

_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_OLDEST_CARD_FOR_CUDA_13 = (7, 5)
_NAME_BYTES = 256


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    driver_version: int  # of the newest CUDA that it runs: 1000 × major + 10 × minor


@cache
def api() -> Any:
    """The driver's interface. Unlike CUDA's runtime library, it is the same for every build of ONNX Runtime."""
    return import_module("cuda.bindings.driver")


def call(function: str, *arguments: object) -> Any:
    """Call a function of the driver, and give its result if it has one."""
    status, *results = getattr(api(), function)(*arguments)
    if status:
        raise ProviderError(f"{function} failed: {status.name}")
    return results[0] if results else None


def has_driver() -> bool:
    return _loads("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


@cache
def gpus() -> list[Gpu]:
    """In CUDA's order, which follows CUDA_VISIBLE_DEVICES."""
    try:
        call("cuInit", 0)
    except (ImportError, RuntimeError, ProviderError):  # no bindings, no driver or no card
        return []
    return [_gpu(call("cuDeviceGet", ordinal)) for ordinal in range(call("cuDeviceGetCount"))]


def _gpu(device: Any) -> Gpu:
    name = call("cuDeviceGetName", _NAME_BYTES, device).partition(b"\0")[0].decode(errors="replace")
    attributes = api().CUdevice_attribute
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    return Gpu(name, (major, minor), call("cuDriverGetVersion"))


@cache
def primary_context(device: int) -> Any:
    """The one that CUDA's runtime library uses, and so ONNX Runtime."""
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device))


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """For a caller's thread, which gets its own current device back afterwards."""
    call("cuCtxPushCurrent", primary_context(device))
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


def missing(device: int, extra: str) -> list[str]:
    """What any of NVIDIA's providers lacks here. `extra` installs the one in question."""
    lacks = ort.missing_runtime()
    if not lacks and CUDA not in ort.onnxruntime().get_available_providers():
        first = " in place of onnxruntime, which must be uninstalled first" if has_extra(extra) else ""
        lacks.append(lack_of(f"the GPU build of ONNX Runtime{first}", extra))
    if not installed_version("cuda-bindings") and has_driver():
        return lacks or ["NVIDIA's Python bindings (pip install cuda-bindings)"]
    if not gpus():
        lacks.append("an NVIDIA GPU with its driver")
    elif device >= len(gpus()):
        present = ", ".join(f"{index} is {gpu.name}" for index, gpu in enumerate(gpus()))
        lacks.append(f"an NVIDIA GPU numbered {device} ({present})")
    elif not has_extra("gpu-cuda12") and gpus()[device].driver_version < 13000 and lacks:
        # As on JetPack 6: the extra would install, and then not run.
        return [f"a driver for CUDA 13, the only CUDA that ONNX Runtime has a package for here ({WITHOUT_EXTRA})"]
    return lacks or _missing_for_this_cuda(gpus()[device], extra)


def _missing_for_this_cuda(gpu: Gpu, extra: str) -> list[str]:
    cuda = _cuda_major()
    older = "install dark2onnx[gpu-cuda12] in place of this ONNX Runtime" if has_extra("gpu-cuda12") else WITHOUT_EXTRA
    remedy = f" (or {older})" if cuda > 12 else ""
    if gpu.driver_version // 1000 < cuda:
        return [f"a driver for CUDA {cuda}, which is version {_OLDEST_DRIVER.get(cuda, 'newer')} or later{remedy}"]
    if cuda >= 13 and gpu.capability < _OLDEST_CARD_FOR_CUDA_13:
        return [f"a card that CUDA {cuda} supports: {gpu.name} is older than Turing{remedy}"]
    if not _load_libraries():
        return [lack_of(f"the CUDA {cuda} libraries", extra if cuda > 12 else "gpu-cuda12")]
    return []


def _cuda_major() -> int:
    """The CUDA that ONNX Runtime was built for. A build from source may not say."""
    declared = str(ort.onnxruntime().cuda_version or "").partition(".")[0]
    return int(declared) if declared.isdigit() else gpus()[0].driver_version // 1000


@cache
def _load_libraries() -> bool:
    """CUDA and cuDNN, from NVIDIA's wheels or else from the system. Returns whether CUDA is there."""
    with redirect_stdout(io.StringIO()):  # it prints its failures, which show again when a session opens
        ort.onnxruntime().preload_dlls()
    return _loads(f"cudart64_{_cuda_major()}.dll" if sys.platform == "win32" else f"libcudart.so.{_cuda_major()}")

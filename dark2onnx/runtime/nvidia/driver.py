"""NVIDIA's driver and CUDA's runtime library. ONNX Runtime's own list of providers only describes its build."""

import ctypes
import io
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache

from dark2onnx.base.errors import ProviderError
from dark2onnx.runtime import ort

CUDA = "CUDAExecutionProvider"

_ON_WINDOWS = sys.platform == "win32"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # cudaDeviceAttr
_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_OLDEST_CARD_FOR_CUDA_13 = (7, 5)


@dataclass(frozen=True)
class Gpu:
    name: str
    driver_version: int  # of the newest CUDA that it runs: 1000 × major + 10 × minor


@cache
def gpus() -> list[Gpu]:
    """In CUDA's order, which follows CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if _ON_WINDOWS else "libcuda.so.1")
    except OSError:
        return []
    count, version = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    driver.cuDriverGetVersion(ctypes.byref(version))
    found = []
    for ordinal in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        found.append(Gpu(name.value.decode(errors="replace"), version.value))
    return found


def missing(device: int, extra: str) -> list[str]:
    """What any of NVIDIA's providers lacks here. `extra` installs the one in question."""
    lacks = ort.missing_runtime()
    if not lacks and CUDA not in ort.onnxruntime().get_available_providers():
        lacks.append(f"the GPU build of ONNX Runtime (uninstall onnxruntime, then install dark2onnx[{extra}])")
    if not gpus():
        lacks.append("an NVIDIA GPU with its driver")
    elif device >= len(gpus()):
        present = ", ".join(f"{index} is {gpu.name}" for index, gpu in enumerate(gpus()))
        lacks.append(f"an NVIDIA GPU numbered {device} ({present})")
    return lacks or _missing_for_this_cuda(device, extra)


def _missing_for_this_cuda(device: int, extra: str) -> list[str]:
    gpu, cuda = gpus()[device], _cuda_major()
    remedy = " (or install dark2onnx[gpu-cuda12] in place of this ONNX Runtime)" if cuda > 12 else ""
    if gpu.driver_version // 1000 < cuda:
        return [f"a driver for CUDA {cuda}, which is version {_OLDEST_DRIVER.get(cuda, 'newer')} or later{remedy}"]
    try:
        is_too_old = cuda >= 13 and capability(device) < _OLDEST_CARD_FOR_CUDA_13
        _cuda_runtime()
    except OSError:
        return [f"the CUDA {cuda} libraries (install dark2onnx[{extra if cuda > 12 else 'gpu-cuda12'}])"]
    except ProviderError as error:
        return [f"a working CUDA ({error})"]
    return [f"a card that CUDA {cuda} supports: {gpu.name} is older than Turing{remedy}"] if is_too_old else []


def capability(device: int) -> tuple[int, int]:
    """A GPU's compute capability."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    call("cudaDeviceGetAttribute", ctypes.byref(major), _CAPABILITY_MAJOR, device)
    call("cudaDeviceGetAttribute", ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return major.value, minor.value


def call(function: str, *arguments: object) -> None:
    """Call a function of CUDA's runtime library."""
    library = _cuda_runtime()
    if status := getattr(library, function)(*arguments):
        library.cudaGetLastError()  # clears it, or ONNX Runtime would take it for its own
        raise ProviderError(f"{function} failed: {library.cudaGetErrorString(status).decode()}")


def _cuda_major() -> int:
    """The CUDA that ONNX Runtime was built for. A build from source may not say."""
    declared = str(ort.onnxruntime().cuda_version or "").partition(".")[0]
    return int(declared) if declared.isdigit() else gpus()[0].driver_version // 1000


@cache
def _cuda_runtime() -> ctypes.CDLL:
    ort.hide_warnings()
    with redirect_stdout(io.StringIO()):  # it prints its failures, which show again when a session opens
        ort.onnxruntime().preload_dlls()  # CUDA and cuDNN, from NVIDIA's wheels
    library = ctypes.CDLL(f"cudart64_{_cuda_major()}.dll" if _ON_WINDOWS else f"libcudart.so.{_cuda_major()}")
    library.cudaGetErrorString.restype = ctypes.c_char_p
    return library

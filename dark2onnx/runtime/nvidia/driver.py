"""What NVIDIA's driver says about this machine's GPUs. ONNX Runtime's own list only describes its build."""

import ctypes
import io
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache

from dark2onnx.runtime import ort

CUDA = "CUDAExecutionProvider"

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    driver_cuda: tuple[int, int]  # the newest CUDA that the driver runs


@cache
def gpus() -> list[Gpu]:
    """In CUDA's order, which follows CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, version = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver_cuda = (version.value // 1000, version.value % 1000 // 10)
    found = []
    for ordinal in range(count.value):
        device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        found.append(Gpu(name.value.decode(errors="replace"), (major.value, minor.value), driver_cuda))
    return found


def missing_gpu(device: int) -> list[str]:
    if not gpus():
        return ["an NVIDIA GPU with its driver"]
    if device >= len(gpus()):
        present = ", ".join(f"{index} is {gpu.name}" for index, gpu in enumerate(gpus()))
        return [f"an NVIDIA GPU numbered {device} ({present})"]
    return []


def missing_cuda_runtime(extra: str) -> list[str]:
    if missing := ort.missing_runtime():
        return missing
    if CUDA not in ort.onnxruntime().get_available_providers():
        return [f"the GPU build of ONNX Runtime (uninstall onnxruntime, then install dark2onnx[{extra}])"]
    return []


@cache
def load_libraries() -> None:
    """Loads CUDA and cuDNN from NVIDIA's wheels."""
    with redirect_stdout(io.StringIO()):  # it prints its failures; creating a session reports them
        ort.onnxruntime().preload_dlls()

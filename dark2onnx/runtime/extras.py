"""Advice on what to install, which names only the extras that have wheels for this machine."""

import platform
import sys

_LINUX_X86 = ("linux", "x86_64")
_LINUX_ARM = ("linux", "aarch64")
_WINDOWS = ("win32", "AMD64")
_WINDOWS_ARM = ("win32", "ARM64")
_APPLE = ("darwin", "arm64")

PLATFORMS = {
    "cpu": {_LINUX_X86, _LINUX_ARM, _WINDOWS, _WINDOWS_ARM, _APPLE},
    "webgpu": {_LINUX_X86, _LINUX_ARM, _WINDOWS, _WINDOWS_ARM, _APPLE},
    "openvino": {_LINUX_X86, _LINUX_ARM, _WINDOWS, _APPLE},
    "gpu": {_LINUX_X86, _LINUX_ARM, _WINDOWS},
    "gpu-cuda12": {_LINUX_X86, _WINDOWS},
    "tensorrt": {_LINUX_X86, _WINDOWS},  # ONNX Runtime's wheel for ARM has no TensorRT provider
    "tensorrt-rtx": {_LINUX_X86, _LINUX_ARM, _WINDOWS},
}
WITHOUT_EXTRA = "convert here, and run the file with trtexec or in a bundle"


def this_platform() -> tuple[str, str]:
    return sys.platform, platform.machine()


def has_extra(extra: str) -> bool:
    return this_platform() in PLATFORMS[extra]


def lack_of(what: str, extra: str) -> str:
    """Something that is missing, and the extra that brings it."""
    if has_extra(extra):
        return f"{what} (install dark2onnx[{extra}])"
    return f"{what}, for which there is no package on {' '.join(this_platform())}"

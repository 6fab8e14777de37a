"""The adapters that Vulkan offers. ONNX Runtime says neither their names nor which of them are software."""

import ctypes
from functools import cache
from typing import NamedTuple

# VkPhysicalDeviceType, in WebGPU's order for high performance: discrete, integrated, CPU, and then the rest.
_ORDER = {2: 0, 1: 1, 4: 2}
_CPU = 4


class Adapter(NamedTuple):
    name: str
    is_software: bool
    identity: tuple[int, ...]  # numbers that tell its model, and where known its driver's version


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("unused", ctypes.c_uint64 * 7))


class _PhysicalDeviceProperties(ctypes.Structure):
    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_int),
        ("name", ctypes.c_char * 256),
        ("unused", ctypes.c_uint64 * 128),
    )


@cache
def adapters() -> list[Adapter]:
    """Fastest first. Raises OSError without Vulkan's loader."""
    vulkan = ctypes.CDLL("libvulkan.so.1")
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(ctypes.byref(_InstanceCreateInfo(type=1)), None, ctypes.byref(instance)):
        return []
    devices = (ctypes.c_void_p * 256)()
    count = ctypes.c_uint32(len(devices))
    found = []
    if not vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices):
        for device in devices[: count.value]:
            found.append(_PhysicalDeviceProperties())
            vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), ctypes.byref(found[-1]))
    vulkan.vkDestroyInstance(instance, None)
    found.sort(key=lambda properties: _ORDER.get(properties.type, len(_ORDER)))
    return [
        Adapter(item.name.decode(errors="replace"), item.type == _CPU, tuple(item.versions_and_ids)) for item in found
    ]

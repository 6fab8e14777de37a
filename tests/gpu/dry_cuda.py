"""ONNX Runtime's real CUDA provider with no GPU, over the stand-in libraries of stand_in.c.

Options, node placement, kernel checks, I/O binding and graph capture are the provider's own. **Kernels compute
nothing**, so outputs and times mean nothing, and a Loop or a computed K sees garbage.
"""

import ctypes
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

COUNTERS = (
    *("launches", "convolutions", "device_copies", "bytes_up", "bytes_down", "bytes_down_pinned"),
    *("captures", "replays", "illegal_in_capture", "bytes_up_pinned", "copies_during_replay"),
    "transposed_convolutions",
)
_LAUNCHING = re.compile(
    r"Launch(Kernel|Cooperative)|[gG]emm|geam|LtMatmul$|Forward|AddTensor|ReduceTensor$|OpTensor$|Memcpy2D"
)


def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def counted(action: Callable[[], object]) -> dict[str, int]:
    """What `action` asked of the device. A replayed CUDA graph counts as one replay and no launches."""
    counters = (ctypes.c_longlong * len(COUNTERS)).in_dll(library(), "dry_counters")
    before = list(counters)
    action()
    return {name: after - start for name, after, start in zip(COUNTERS, counters, before, strict=True)}


def variable(name: str) -> ctypes.c_int:
    return ctypes.c_int.in_dll(library(), f"dry_{name}")


@contextmanager
def behaving(**values: int) -> Iterator[None]:
    """Sets the stand-in's variables for a while."""
    before = {name: variable(name).value for name in values}
    for name, value in values.items():
        variable(name).value = value
    try:
        yield
    finally:
        for name, value in before.items():
            variable(name).value = value


def build(folder: Path, onnxruntime: Path, includes: list[Path]) -> None:
    """Fills `folder` with every NVIDIA library that the providers in an onnxruntime package need."""
    providers = [onnxruntime / "capi" / f"libonnxruntime_providers_{name}.so" for name in ("cuda", "tensorrt")]
    names = set(
        re.findall(r" (_*cu\w+|create\w+_INTERNAL)", subprocess.check_output(["nm", "-Du", *providers], text=True))
    )
    names |= {name.decode() for name in re.findall(rb"(?<=\0)cudnn[A-Z]\w+(?=\0)", providers[0].read_bytes())}
    source = Path(__file__).with_name("stand_in.c")
    written = source.read_text() + "cudaGetDeviceProperties_v2("  # CUDA 12's headers rename it
    aliases = [f"-Wl,--defsym={name}=dry_{_role(name)}" for name in sorted(names) if f"{name}(" not in written]
    flags = ["-shared", "-fPIC", "-O1", *(f"-I{path}" for path in includes)]
    subprocess.check_call(["gcc", *flags, source, *aliases, "-o", folder / "stand_in.so"])
    needed = re.findall(r"\[(lib(?:cu|nv)\S+)\]", subprocess.check_output(["readelf", "-d", *providers], text=True))
    for name in {*needed, "libcuda.so.1", "libcudnn.so.9", "libcudnn.so"}:
        (folder / name).symlink_to("stand_in.so")


def _role(name: str) -> str:
    if _LAUNCHING.search(name):
        return "launch"
    return "create" if name.startswith("cudnnCreate") else "nothing"

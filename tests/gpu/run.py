"""Run the GPU providers' tests on a Linux machine with no GPU. Needs uv, and the first time a network.

    python tests/gpu/run.py webgpu     real shaders on software Vulkan. Needs libvulkan1 and micromamba
    python tests/gpu/run.py cuda       the CUDA provider over stand-in libraries. Needs gcc and binutils
    python tests/gpu/run.py cuda12     the same, with the ONNX Runtime of the extra gpu-cuda12

Further arguments go to pytest. After `--`, they are instead a command to run in that setting, such as `python` or
`dark2onnx`. What is downloaded stays in ~/.cache/dark2onnx-tests.
"""

import ctypes.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import dry_cuda

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dark2onnx-tests"
UV = [sys.executable, "-m", "uv", "--no-config", "--quiet"]

# ONNX Runtime with NVIDIA's bindings, and the wheels that hold CUDA's headers.
CUDA_PACKAGES = {
    "cuda": (["onnxruntime-gpu==1.32.0", "cuda-bindings"], ["nvidia-cuda-runtime~=13.0.0", "nvidia-cuda-crt~=13.0.0"]),
    "cuda12": (
        ["onnxruntime-gpu==1.26.0", "cuda-bindings==12.9.0"],
        ["nvidia-cuda-runtime-cu12~=12.8.0", "nvidia-cuda-nvcc-cu12~=12.8.0"],
    ),
}


def webgpu_variables() -> dict[str, str]:
    """Debian 12's own Mesa is too old for WebGPU, so the adapter comes from conda-forge."""
    if not ctypes.util.find_library("vulkan"):
        sys.exit("Vulkan's loader is missing: apt-get install libvulkan1")
    mesa = CACHE / "lavapipe"
    if not any(mesa.glob("share/vulkan/icd.d/lvp_icd*.json")):
        if not shutil.which("micromamba"):
            sys.exit("install micromamba, which fetches the software adapter")
        subprocess.check_call(["micromamba", "create", "-y", "-q", "-p", mesa, "-c", "conda-forge", "mesa-lavapipe"])
    (adapter,) = mesa.glob("share/vulkan/icd.d/lvp_icd*.json")
    return {"VK_ICD_FILENAMES": str(adapter), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}


def dry_cuda_variables(name: str, scratch: Path) -> tuple[Path, dict[str, str]]:
    """onnxruntime-gpu cannot stand beside onnxruntime, so it gets an environment of its own. Gives its programs."""
    runtime, header_wheels = CUDA_PACKAGES[name]
    home, headers = CACHE / f"dry-{name}-{sys.implementation.cache_tag}", CACHE / f"dry-{name}-headers"
    subprocess.check_call([*UV, "venv", "--allow-existing", "--python", Path(sys.executable).resolve(), home])
    install = [*UV, "pip", "install", "--python", home / "bin" / "python"]
    subprocess.check_call([*install, *runtime, "pytest", "hypothesis", "--editable", f"{HERE.parents[1]}[opencv]"])
    # Apart, or ONNX Runtime would load the real library that comes with them.
    subprocess.check_call([*install, "--no-deps", "--target", headers, *header_wheels])
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
    dry_cuda.build(scratch, packages / "onnxruntime", sorted(headers.glob("nvidia/*/include")))
    return home / "bin", {
        "LD_LIBRARY_PATH": str(scratch),
        "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parents[1])]),
        "DARK2ONNX_SKIP_CPU_CHECK": "1",  # kernels compute nothing here
    }


def main(name: str = "", *arguments: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        if name == "webgpu":
            programs, variables = Path(sys.executable).parent, webgpu_variables()
            tests = ["test_numbers.py", "test_every_layer.py", "test_feeding.py", "test_trained_model.py"]
        elif name in CUDA_PACKAGES:
            programs, variables = dry_cuda_variables(name, Path(scratch))
            tests = ["test_dry_cuda.py", "test_feeding.py"]
        else:
            sys.exit(__doc__)
        variables |= {"DARK2ONNX_CACHE": scratch}
        variables |= {"ORT_DISABLE_TELEMETRY": "1", "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        command = (
            arguments[1:]
            if arguments[:1] == ("--",)
            else ["python", "-m", "pytest", "-q", *(HERE / test for test in tests), *arguments]
        )
        return subprocess.call(command, env=os.environ | variables)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

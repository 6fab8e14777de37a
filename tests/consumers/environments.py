"""An environment for each consumer, made on first use and kept outside the repository."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RUNNERS = Path(__file__).resolve().parent / "runners"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dark2onnx-tests"

_NUMPY, _RUNTIME = "numpy==2.4.6", "onnxruntime==1.32.0"
_OLD_NUMPY = "numpy==1.26.4"
_REQUIREMENTS = {
    "opencv-4.5.5": ["opencv-python-headless==4.5.5.64", _OLD_NUMPY],
    "opencv-4.6": ["opencv-python-headless==4.6.0.66", _OLD_NUMPY],  # as in Debian 12
    "opencv-4.8": ["opencv-python-headless==4.8.1.78", _OLD_NUMPY],
    "opencv-4": ["opencv-python-headless==4.14.0.94", _NUMPY],
    "opencv-5": ["opencv-python-headless==5.1.0.95", _NUMPY],
    "openvino": ["openvino==2026.5.1", "pillow==13.0.0", _NUMPY],
    # With the YAML parser, this is what Frigate runs.
    "onnxruntime-1.22": ["onnxruntime==1.22.1", "ruamel.yaml~=0.18.0", "pillow==13.0.0", _NUMPY],
    "triton": ["nvidia-pytriton==0.7.0", "tritonclient[all]==2.76.0", "pillow==13.0.0", _RUNTIME],
    "ultralytics": ["ultralytics-opencv-headless==8.4.190", "tritonclient[all]==2.76.0", "onnx==1.24.0", _RUNTIME],
    # What YOLOv5's code imports besides PyTorch and Ultralytics, with whose Python it runs.
    "yolov5": ["pandas", "seaborn", "scipy", "tqdm", "setuptools<80", "huggingface-hub<0.25", _NUMPY],
    "onnxruntime-1.0": ["onnxruntime==1.0.0", "numpy==1.21.6"],  # the first with opset 11
    "ncnn": ["pnnx==20261020", "ncnn==1.0.20261020", "pillow==13.0.0", _NUMPY],
    "rknn": [
        *("onnx==1.18.0", "onnxruntime==1.22.1", "protobuf==4.25.4", "setuptools<80", _OLD_NUMPY),
        *("opencv-python-headless==4.11.0.86", "fast-histogram", "psutil", "ruamel.yaml", "scipy", "tqdm"),
    ],
    "litert": ["onnx2tf==2.6.9"],
    "detector": ["--editable", f"{ROOT}[cpu]", "opencv-python-headless==4.14.0.94"],
    "guides": [
        "--editable",
        f"{ROOT}[cpu,opencv,video]",
        "supervision==0.34.4",
        "fastapi==0.170.9",
        "uvicorn==0.58.0",
    ],
    "labelling": ["datumaro==1.13.12", "label-studio-sdk==2.1.2"],  # CVAT imports through Datumaro
    "ray": ["--editable", f"{ROOT}[cpu,ray]", "ray==2.61.0"],
}
# Large. These go through pip, because uv does not look in the local wheel folders that pip is set to use.
_THROUGH_PIP = {
    "ultralytics": ["torch==2.14.1", "torchvision==0.29.1"],
    "ncnn": ["torch==2.13.0"],
    "rknn": ["torch==2.13.0"],
}
_WITHOUT_DEPENDENCIES = {
    # It asks for an old PyTorch, whose only build is gigabytes of CUDA, and it works beside the new one.
    "rknn": ["rknn-toolkit2==2.5.0"],
    "yolov5": ["yolov5==7.0.14"],  # it asks for the clients of several online services, and works without them
    "guides": ["trackers==2.6.1"],  # as the guide installs it
}
# From conda-forge.
_OTHER_PYTHON = {"onnxruntime-1.0": "3.7", "litert": "3.12"}
_NODE_PACKAGE = "onnxruntime-web@1.31.1"

# Nothing may report home, install, or listen beyond loopback.
QUIET = {
    "CI": "true",  # OpenVINO's telemetry
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # one machine only, so Ray binds to 127.0.0.1
}


@cache
def python_of(consumer: str) -> Path:
    requirements, heavy = _REQUIREMENTS[consumer], _THROUGH_PIP.get(consumer, [])
    project = (ROOT / "pyproject.toml").read_text() if "--editable" in requirements else ""
    alone, version = _WITHOUT_DEPENDENCIES.get(consumer, []), _OTHER_PYTHON.get(consumer)
    base = Path(sys.executable).resolve()
    with kept(consumer, requirements + alone, heavy, project, str(base), version or sys.version) as (folder, is_new):
        python = folder / "bin" / "python"
        if is_new and version:
            assert shutil.which("micromamba"), f"{consumer} needs Python {version}: install micromamba to get it"
            folder.rmdir()
            install("micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", f"python={version}", "pip")
            install(python, "-m", "pip", "install", "--no-compile", *requirements)
        elif is_new:
            uv = [sys.executable, "-m", "uv", "--no-config"]
            install(*uv, "venv", "--allow-existing", "--python", base, folder)
            if heavy:
                install(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *heavy)
            install(*uv, "pip", "install", "--python", python, *requirements)
            if alone:
                install(*uv, "pip", "install", "--python", python, "--no-deps", *alone)
    return python


@cache
def node_modules() -> Path:
    assert shutil.which("node") and shutil.which("npm"), "onnxruntime-web is tested under Node.js: install it and npm"
    with kept("onnxruntime-web", _NODE_PACKAGE) as (folder, is_new):
        if is_new:
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            install("npm", "install", *quiet, "--prefix", folder, _NODE_PACKAGE)
    return folder / "node_modules"


def variables(home: Path) -> dict[str, str]:
    """For a consumer's process: no settings, proxies or keys of the user's, and a home of its own."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **QUIET}


def run(
    *command: object, cwd: Path, check: bool = True, more: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    environment = variables(cwd) | dict(more or {})
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
    )
    assert not check or done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


@contextmanager
def kept(name: str, *key: object) -> Iterator[tuple[Path, bool]]:
    """A folder, and whether it has to be filled. One that an interrupted run left half full starts again."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr((platform.machine(), key)).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        is_new = not (folder / ".ready").exists()
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        yield folder, is_new
        (folder / ".ready").touch()


def install(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}"

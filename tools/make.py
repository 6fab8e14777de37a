"""Set up a clone and use it, with nothing but Python. `make demo` and `make test` run this.

    python tools/make.py demo    converts and verifies the sample
    python tools/make.py test    runs the tests. Further arguments go to pytest
    python tools/make.py dev     only installs what the tests and the linters need

Everything is installed on first use, into .venv or the folder that VENV names.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / os.environ.get("VENV", ".venv")
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
TESTED_EXTRAS = ("cpu", "opencv", "openvino", "video", "plot", "coco")
_REQUIREMENTS = {
    "demo": ["--editable", ".[cpu,opencv]"],
    "dev": ["--editable", f".[{','.join(TESTED_EXTRAS)}]", "--group", "dev"],
}


def run(module: str, *arguments: str) -> None:
    variables = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    if status := subprocess.call([PYTHON, "-m", module, *arguments], cwd=ROOT, env=variables):
        sys.exit(status)


def install(kind: str) -> None:
    """Again whenever pyproject.toml has changed."""
    project = (ROOT / "pyproject.toml").read_bytes()
    stamp = VENV / f".{kind}"
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing into {VENV}", flush=True)
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=sys.platform != "win32")
    run("pip", "install", "--quiet", "pip>=25.1")  # the first with --group
    run("pip", "install", "--quiet", *_REQUIREMENTS[kind])
    stamp.write_bytes(project)


def main(task: str = "", *arguments: str) -> None:
    if task not in ("demo", "test", "dev"):
        sys.exit(__doc__)
    install("demo" if task == "demo" else "dev")
    if task == "demo":
        run("dark2onnx", "convert", "models/shapes.cfg", "-o", "shapes.onnx")
        run("dark2onnx", "verify", "shapes.onnx", "models/shapes.cfg")
    elif task == "test":
        run("pytest", "-q", "-n", "auto", "--maxprocesses", "4", *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])

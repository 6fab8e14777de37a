"""Run tests on other platforms, from a Debian machine on x86-64. Needs micromamba and uv, and the first time a network.

    python tests/platforms/run.py windows ARGUMENTS    Windows' Python under Wine
    python tests/platforms/run.py arm ARGUMENTS        the Python of 64-bit ARM Linux under QEMU
    python tests/platforms/run.py oldest               prints the path of the oldest Python that we allow
    python tests/platforms/run.py newest               prints the path of the newest

ARGUMENTS go to that Python, as in `-m pytest tests/cli`. What is downloaded stays in ~/.cache/dark2onnx-tests.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests" / "consumers"), str(ROOT / "tools")]

from environments import QUIET, install, kept  # noqa: E402
from make import TESTED_EXTRAS  # noqa: E402

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PYPROJECT["project"]["classifiers"]))

_ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
# A Raspberry Pi 5. ONNX Runtime crashes on import if it reads the host's /proc/cpuinfo.
_ARM_CPU = "cortex-a76"
_ARM_CPUINFO = """\
processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0b
CPU revision\t: 1

"""


def need(found: object, what: str) -> None:
    if not found:
        sys.exit(f"this needs {what}")


def conda_package(package: str, platform: str = "linux-64") -> Path:
    with kept(f"{package.replace('=', '-')}-{platform}") as (folder, is_new):
        if is_new:
            need(shutil.which("micromamba"), f"micromamba, which fetches {package}")
            folder.rmdir()
            install("micromamba", "create", "-y", "-p", folder, "--platform", platform, "-c", "conda-forge", package)
    return folder


def native_python(version: str) -> Path:
    if sys.version.startswith(f"{version}."):
        return Path(sys.executable).resolve()
    return conda_package(f"python={version}") / "bin" / "python"


def wheels(platform: str, *limits: str) -> Path:
    """A folder with what the tests need, for another platform's oldest Python."""
    project = PYPROJECT["project"]
    requirements = [*PYPROJECT["dependency-groups"]["test"], *limits]
    key = (project["dependencies"], project["optional-dependencies"], requirements, PYTHONS[0])
    with kept(f"wheels-{platform}", key) as (folder, is_new):
        if is_new:
            uv = [sys.executable, "-m", "uv", "--no-config", "--no-python-downloads"]
            target = [
                "--python",
                sys.executable,
                "--python-platform",
                platform,
                "--python-version",
                PYTHONS[0],
                "--target",
                folder,
            ]
            ours = ["--requirements", ROOT / "pyproject.toml", *(f"--extra={extra}" for extra in TESTED_EXTRAS)]
            install(*uv, "pip", "install", "--only-binary", ":all:", *target, *ours, *requirements)
    return folder


def on_windows(arguments: list[str]) -> int:
    """Wine 8 lacks calls that Python 3.12 makes, and cannot load pydantic-core, which a newer typer needs."""
    need(shutil.which("wine"), "Debian's wine and wine64")
    home = conda_package(f"python={PYTHONS[0]}", "win-64")
    packages = wheels("x86_64-pc-windows-msvc", "typer<0.21")
    # NumPy needs the real C runtime, which comes with this Python. The debugger would wait for a click.
    wine = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe,mscoree,mshtml=d"}
    with kept("wine") as (prefix, is_new):
        wine["WINEPREFIX"] = str(prefix)
        if is_new:
            subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | wine, capture_output=True, check=True)
    variables = os.environ | QUIET | wine | {"PYTHONPATH": f"Z:{ROOT};Z:{packages}"}
    # Python under Wine starts only if its standard streams are pipes.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", home / "python.exe", *arguments], env=variables, **streams) as process:
        process.stdin.close()
        for line in process.stdout:
            print(line.decode("cp1252", "replace").rstrip(), flush=True)
    return process.returncode


def on_arm(arguments: list[str]) -> int:
    need(shutil.which("qemu-aarch64"), "Debian's qemu-user")
    need((_ARM_LIBRARIES / "libstdc++.so.6").exists(), "Debian's libc6-arm64-cross and libstdc++6-arm64-cross")
    python = conda_package(f"python={PYTHONS[0]}", "linux-aarch64") / "bin" / "python"
    packages = wheels("aarch64-manylinux_2_35")
    with kept("arm-root", _ARM_CPUINFO, os.cpu_count()) as (root, is_new):
        if is_new:
            (root / "lib").symlink_to(_ARM_LIBRARIES)
            (root / "proc").mkdir()
            (root / "proc" / "cpuinfo").write_text("".join(map(_ARM_CPUINFO.format, range(os.cpu_count()))))
    variables = os.environ | QUIET | {"PYTHONPATH": f"{ROOT}:{packages}"}
    return subprocess.call(["qemu-aarch64", "-cpu", _ARM_CPU, "-L", root, python, *arguments], env=variables)


def main(name: str = "", *arguments: str) -> int:
    if name in ("oldest", "newest"):
        print(native_python(PYTHONS[0 if name == "oldest" else -1]))
        return 0
    if name not in ("windows", "arm"):
        sys.exit(__doc__)
    return (on_windows if name == "windows" else on_arm)(list(arguments))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

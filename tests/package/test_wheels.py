"""Every extra has wheels on every platform of docs/platforms.md, unless its table says otherwise."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT
from platforms.run import PYPROJECT, PYTHONS

from dark2onnx.runtime.extras import PLATFORMS

# As uv names each, and then as Python does.
TARGETS = {
    "Linux, x86-64": ("x86_64-manylinux_2_28", "linux", "x86_64"),
    "Linux, 64-bit ARM": ("aarch64-manylinux_2_35", "linux", "aarch64"),
    "Windows, x86-64": ("x86_64-pc-windows-msvc", "win32", "AMD64"),
    "Windows, ARM": ("aarch64-pc-windows-msvc", "win32", "ARM64"),
    "macOS 14, Apple silicon": ("aarch64-apple-darwin", "darwin", "arm64"),
}
PAGE = (ROOT / "docs" / "platforms.md").read_text(encoding="utf-8")
ROWS = re.findall(r"(?m)^\| ([^|]+) \| (3\.\d+) to (3\.\d+) \|([^|]*)\|", PAGE)
EXTRAS = PYPROJECT["project"]["optional-dependencies"]


def requirements_of(extra):
    for requirement in EXTRAS[extra]:
        if own := re.fullmatch(r"dark2onnx\[(.*)\]", requirement):
            yield from requirements_of(own[1])
        elif not requirement.startswith("tensorrt-cu"):  # a stub that downloads from NVIDIA as it is built
            yield requirement


def installs(extra, target, python):
    """A requirement that a marker leaves out resolves, but gives the user nothing."""
    requirements = list(requirements_of(extra))
    uv = [sys.executable, "-m", "uv", "--no-config", "--no-python-downloads", "pip", "compile", "-"]
    where = ["--python", sys.executable, "--python-platform", target, "--python-version", python]
    done = subprocess.run(
        [*uv, *where, "--only-binary", ":all:"],
        input="\n".join([*PYPROJECT["project"]["dependencies"], *requirements]),
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 or "No solution found" in done.stderr, done.stderr
    packages = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    return all(f"\n{package}==" in done.stdout for package in packages)


def test_the_table_has_every_platform_and_python():
    assert [row[0] for row in ROWS] == list(TARGETS)
    assert ROWS[0][1:3] == (PYTHONS[0], PYTHONS[-1])
    assert PYPROJECT["project"]["requires-python"] == f">={PYTHONS[0]},<3.{int(PYTHONS[-1][2:]) + 1}"


@pytest.mark.parametrize(("platform", "oldest", "newest", "lacks"), ROWS, ids=[row[0] for row in ROWS])
def test_extras_resolve_or_are_marked(platform, oldest, newest, lacks):
    cases = [(extra, TARGETS[platform][0], python) for extra in EXTRAS for python in (oldest, newest)]
    with ThreadPoolExecutor(4) as pool:
        works = list(pool.map(lambda case: installs(*case), cases))
    missing = {(extra, python) for (extra, _, python), done in zip(cases, works, strict=True) if not done}
    marked = set(re.findall("`(.*?)`", lacks))
    if platform == "Linux, 64-bit ARM":  # it resolves, but that wheel of ONNX Runtime has no TensorRT provider
        missing |= {("tensorrt", oldest), ("tensorrt", newest)}
    assert missing == {(extra, python) for extra in marked for python in (oldest, newest)}
    advised = {extra for extra, platforms in PLATFORMS.items() if TARGETS[platform][1:] in platforms}
    assert advised == PLATFORMS.keys() - marked

"""What the sdist and the wheel hold, and that the wheel works by itself."""

import subprocess
import sys
import tarfile
import zipfile

import pytest
from helpers import PICTURES, ROOT, SAMPLE

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([*UV, "build", "--out-dir", folder, ROOT], check=True)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_sdist_holds_the_project_and_nothing_else(built):
    with tarfile.open(built[0]) as archive:
        members = archive.getmembers()
    assert all(member.isfile() for member in members)
    assert {member.name.split("/")[1] for member in members} == {
        *("dark2onnx", "docs", "models", "tests", "tools"),
        *(".gitignore", "CHANGELOG.md", "LICENSE", "Makefile", "PKG-INFO", "README.md", "pyproject.toml"),
    }


def test_the_wheel_holds_the_package_and_its_types(built):
    files = {name for name in zipfile.ZipFile(built[1]).namelist() if ".dist-info/" not in name}
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / "dark2onnx").rglob("*.py")}
    assert files == modules | {"dark2onnx/py.typed", "dark2onnx/__init__.pyi"}


def test_the_wheel_works_with_only_the_cpu_extra(built, tmp_path):
    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path], check=True)
    subprocess.run([*UV, "pip", "install", "--python", tmp_path, f"{built[1]}[cpu]"], check=True)

    def dark2onnx(*arguments):
        return subprocess.run(
            [tmp_path / "bin" / "dark2onnx", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    for arguments in (["convert", SAMPLE, "--verify"], ["detect", "shapes.onnx", PICTURES, "-o", "found"]):
        assert dark2onnx(*arguments).returncode == 0
    (tmp_path / "clip.mp4").write_bytes(b"\0")
    for extra, arguments in {
        "coco": ["eval", "shapes.onnx", PICTURES, "--coco"],
        "plot": ["eval", "shapes.onnx", PICTURES, "-o", "plots"],
        "video": ["detect", "shapes.onnx", "clip.mp4"],
        "openvino": ["bench", "shapes.onnx", "--provider", "openvino"],
        "webgpu": ["bench", "shapes.onnx", "--provider", "webgpu"],
    }.items():
        done = dark2onnx(*arguments)
        assert done.returncode == 2 and f"[{extra}]" in done.stderr, done.stderr

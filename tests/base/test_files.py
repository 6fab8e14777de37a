import subprocess
import sys

import pytest

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import find_written_path, writing


def write(path):
    with writing(path) as file:
        file.write(b"new")


def test_a_link_is_followed_and_the_mode_is_kept(tmp_path):
    (tmp_path / "v1.onnx").write_text("old")
    (tmp_path / "v1.onnx").chmod(0o600)
    (tmp_path / "latest.ONNX").symlink_to("v1.onnx")
    write(tmp_path / "latest.ONNX")
    assert (tmp_path / "latest.ONNX").is_symlink() and (tmp_path / "v1.onnx").read_text() == "new"
    assert (tmp_path / "v1.onnx").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("locked.txt", "read-only"),
        ("link.onnx", "another kind of file"),
        ("loop", "links form a loop"),
        ("loop/inside.txt", "links form a loop"),
        ("notes.txt/inside.txt", "Not a directory"),
        ("n" * 300, "too long"),
        (".", "not a regular file"),
    ],
)
def test_what_is_left_alone(tmp_path, name, cause):
    for file in ("locked.txt", "notes.txt"):
        (tmp_path / file).write_text("old")
    (tmp_path / "locked.txt").chmod(0o444)
    (tmp_path / "link.onnx").symlink_to("notes.txt")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(FileError, match=cause):
        write(tmp_path / name)
    assert [path.read_text() for path in tmp_path.glob("*.txt")] == ["old", "old"]
    assert len(list(tmp_path.iterdir())) == 4


def test_a_short_write_by_a_library_fails_and_keeps_the_earlier_file(tmp_path):
    program = """
import pathlib, resource
from PIL import Image
from dark2onnx.base.files import writing
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
with writing(pathlib.Path("a.jpg")) as file:
    Image.effect_noise((200, 200), 50).save(file, "JPEG")
"""
    (tmp_path / "a.jpg").write_text("old")
    done = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "a.jpg: cannot be written: File too large" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_path_from_another_machine_is_found_by_its_last_parts(tmp_path):
    for folder in ("cfg", "data", "backup"):
        (tmp_path / folder).mkdir()
    (tmp_path / "data" / "obj.names").touch()
    holder = tmp_path / "cfg" / "obj.data"
    assert find_written_path(r"C:\darknet\data\obj.names", holder) == tmp_path / "data" / "obj.names"
    assert find_written_path("/drive/yolo/backup/", holder, folder=True) == tmp_path / "backup"
    assert find_written_path("/drive/yolo/backup", holder) is None

import subprocess
import sys

import pytest

from dark2onnx.base.errors import FileError
from dark2onnx.base.files import writing
from dark2onnx.base.written_paths import find_written_path


def write(path):
    with writing(path) as file:
        file.write(b"new")


@pytest.mark.posix("needs symbolic links and file modes")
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
        ("notes.txt/inside.txt", "cannot be written"),
        ("n" * 300, "cannot be written"),
        (".", "not a regular file"),
    ],
)
def test_what_is_left_alone(tmp_path, name, cause):
    for file in ("locked.txt", "notes.txt"):
        (tmp_path / file).write_text("old")
    (tmp_path / "locked.txt").chmod(0o444)
    with pytest.raises(FileError, match=cause):
        write(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"]


@pytest.mark.posix("needs symbolic links")
@pytest.mark.parametrize(
    ("name", "cause"),
    [("link.onnx", "another kind of file"), ("loop", "links form a loop"), ("loop/inside.txt", "links form a loop")],
)
def test_links_that_are_left_alone(tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("old")
    (tmp_path / "link.onnx").symlink_to("notes.txt")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(FileError, match=cause):
        write(tmp_path / name)
    assert (tmp_path / "notes.txt").read_text() == "old" and len(list(tmp_path.iterdir())) == 3


def test_a_finished_file_is_kept_when_a_player_holds_the_old_one(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    if sys.platform != "win32":  # where an open file can be replaced
        monkeypatch.setattr("pathlib.Path.replace", refuse)
    (tmp_path / "out.mp4").write_text("old")
    (tmp_path / "out-new.mp4").write_text("mine")
    with (tmp_path / "out.mp4").open("rb"), pytest.raises(FileError, match=r"saved as .*out-new1\.mp4"):
        write(tmp_path / "out.mp4")
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"out.mp4": "old", "out-new.mp4": "mine", "out-new1.mp4": "new"}


@pytest.mark.posix("needs a limit on the size of files")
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

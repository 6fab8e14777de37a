import shutil
from pathlib import Path

import pytest
from helpers import PICTURES
from PIL import Image

from dark2onnx import Dark2OnnxError
from dark2onnx.vision.pictures.arrays import read_picture
from dark2onnx.vision.pictures.finding import find_files, find_pictures, read_list


def make(top, *names):
    for name in names:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()


def found(path, top):
    return [picture.relative_to(top).as_posix() for picture in find_pictures([path])]


def listing(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def test_a_folder_is_searched_in_natural_order(tmp_path):
    names = ["2.jpg", "10.jpg", "a9.png", "A10.JPG", "z.jpg", "cam2/1.jpg", "cam2/in/1.jpg", "cam10/1.jpg"]
    make(tmp_path, *names, ".hidden.jpg", ".git/1.jpg", "1.txt", "notes", "model.h5", "clip.mpg")
    assert [file.relative.as_posix() for file in find_files([tmp_path])] == found(tmp_path, tmp_path) == names


def test_no_picture_is_passed_over(tmp_path):
    image = Image.open(PICTURES / "scene-3.jpg").resize((32, 32))
    suffixes = [".jfif", ".jpe", ".pnm", ".tga", ".jp2", ".avif"]
    for suffix in suffixes:
        image.save(tmp_path / f"a{suffix}")
    for name in ("no-suffix", "a.jpg_large"):
        image.save(tmp_path / name, "JPEG")
    assert [read_picture(path, 3).shape for path in find_pictures([tmp_path])] == [(32, 32, 3)] * (len(suffixes) + 2)
    make(tmp_path, "phone/a.HEIC")
    with pytest.raises(Dark2OnnxError, match=r"a\.HEIC: not a picture"):
        read_picture(*find_pictures([tmp_path / "phone"]), 3)


def test_linked_folders_are_followed_once(tmp_path):
    (tmp_path / "linked").symlink_to(PICTURES)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(found(tmp_path, tmp_path)) == 4


def test_a_list_as_people_save_it(tmp_path):
    make(tmp_path, "data/obj/é 1.jpg", "data/obj/in/2.jpg")
    lines = '\ufeffdata\\obj\\é 1.jpg \r\n\r\n"obj/in/2.jpg"\r\n./obj/é 1.jpg'
    (tmp_path / "data" / "valid.TXT").write_bytes(lines.encode())
    files = list(find_files([tmp_path / "data" / "valid.TXT"]))
    assert [file.relative.as_posix() for file in files] == ["é 1.jpg", "in/2.jpg", "é 1.jpg"]
    assert all(file.path.is_file() for file in files)


@pytest.mark.parametrize(
    "root", ["/content/darknet/data", "C:\\Users\\me\\data", "../../build/data", "/home/x/renamed"]
)
def test_another_machines_paths(tmp_path, root):
    make(tmp_path, "data/train/1.jpg", "data/val/1.jpg", "data/1.jpg")
    path = listing(tmp_path / "data" / "all.txt", f"{root}/val/1.jpg", f"{root}/train/1.jpg")
    assert found(path, tmp_path) == ["data/val/1.jpg", "data/train/1.jpg"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["/old/a/1.jpg", "/old/b/1.jpg"], "would both be"),
        (["/old/val/2.jpg"], "could be"),
        (["/old/obj/3.jpg", "/old/obj/1.jpg"], "line 2: no such picture"),  # and not the one beside the list
        (["classes = 1"], "line 1: no such picture"),
        (["1.jpg", "rtsp://me:secret@camera/1"], r"line 2: no such picture: rtsp://\*\*\*@"),
        ([""], "lists no pictures"),
    ],
)
def test_a_doubtful_list_is_refused(tmp_path, lines, message):
    make(tmp_path, "data/1.jpg", "data/val/2.jpg", "val/2.jpg", "data/obj/3.jpg")
    with pytest.raises(Dark2OnnxError, match=message):
        found(listing(tmp_path / "data" / "list.txt", *lines), tmp_path)


def test_a_list_may_be_larger_than_other_text_files(tmp_path):
    picture = Path(shutil.copy(PICTURES / "scene-3.jpg", tmp_path))
    assert len(read_list(listing(tmp_path / "a.txt", *[f"{picture}{' ' * 9000}"] * 1000))) == 1000


@pytest.mark.parametrize("name", ["valid", "valid.csv", "5k.2017"])
def test_a_list_may_have_any_name(tmp_path, name):
    make(tmp_path, "obj/a.jpg", "obj/b.png")
    assert found(listing(tmp_path / name, "obj\\a.jpg\r", "obj/b.png"), tmp_path) == ["obj/a.jpg", "obj/b.png"]


def test_a_relative_list_gives_relative_paths_also_through_a_link(tmp_path, monkeypatch):
    make(tmp_path, "project/data/obj/a.jpg")
    listing(tmp_path / "project/data/valid.txt", "data/obj/a.jpg")
    monkeypatch.chdir(tmp_path)
    assert list(find_pictures(["project/data/valid.txt"])) == [Path("project/data/obj/a.jpg")]
    Path("link").symlink_to("project/data")
    assert list(find_pictures(["link/valid.txt"])) == [tmp_path.resolve() / "project/data/obj/a.jpg"]


def test_a_data_file_is_not_taken_for_a_picture(tmp_path):
    with pytest.raises(Dark2OnnxError, match="the list file that its valid= or train= line names"):
        found(listing(tmp_path / "obj.data", "valid=valid.txt"), tmp_path)

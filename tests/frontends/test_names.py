"""Class names are the model's own, or the error says why they cannot be had."""

import pytest
from helpers import cfg_text, head, write_model

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends.data_file import read_data_file

OWN, OTHER = "a\nb\nc\n", "x\ny\nz\n"


@pytest.fixture
def cfg(tmp_path):
    (tmp_path / "project" / "cfg").mkdir(parents=True)
    return write_model(tmp_path / "project" / "cfg", cfg_text(head(3)))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("written", "place"),
    [
        ("data/obj.names", "data/obj.names"),
        ("..\\data\\obj.names  # ours", "data/obj.names"),
        ("/content/darknet/data/obj.names", "data/obj.names"),
        ('"C:\\my darknet\\obj.names"', "cfg/obj.names"),
        ("C#/obj.names", "cfg/C#/obj.names"),
    ],
)
def test_a_data_file_finds_its_names(cfg, written, place):
    names = write(cfg.parent.parent / place, OWN)
    network = dark2onnx.load(cfg, names=write(cfg.parent / "obj.data", f"classes = 3\r\nnames = {written}\r\n"))
    assert network.names == ("a", "b", "c") and names.samefile(network.names_file)


def test_the_paths_of_a_data_file_trouble_only_who_asks(tmp_path):
    valid, backup = write(tmp_path / "data" / "valid.txt", ""), write(tmp_path / "backup" / "w", "").parent
    data = read_data_file(
        write(tmp_path / "data" / "obj.data", "classes=2\ntrain=gone\nvalid=data/valid.txt\nbackup=backup/")
    )
    assert (data.classes, data.valid, data.backup, data.names) == (2, valid, backup, None)
    with pytest.raises(Dark2OnnxError, match="train=gone, which is not there"):
        assert data.train


@pytest.mark.parametrize("data", ["model.data", "obj.data"])
@pytest.mark.parametrize(
    ("content", "message"), [(None, "not there"), ("é\nb\nc".encode("cp1252"), "UTF-8"), ("a", "1 names")]
)
def test_no_other_file_stands_in_for_the_names_of_a_data_file(cfg, data, content, message):
    write(cfg.parent / data, "classes=3\nnames=labels.txt\n")
    write(cfg.parent / "other.names", OTHER)
    if content:
        write(cfg.parent / "labels.txt", content)
    with pytest.raises(Dark2OnnxError, match=message):
        dark2onnx.load(cfg)


def test_a_neighbouring_project_never_wins(cfg, tmp_path, monkeypatch):
    write(cfg.parent / "obj.names", OWN)
    write(cfg.parent.parent / "data" / "obj.names", OTHER)
    elsewhere = write(tmp_path / "data" / "obj.names", OTHER)
    monkeypatch.chdir(tmp_path)
    write(cfg.with_suffix(".data"), "names=data/obj.names")
    assert dark2onnx.load(cfg).names == ("a", "b", "c")
    write(cfg.with_suffix(".data"), f"names={elsewhere}")
    with pytest.raises(Dark2OnnxError, match="lies beside it and has other names"):
        dark2onnx.load(cfg)


@pytest.mark.parametrize(
    ("key", "written", "rival", "here"),
    [
        ("valid", "night/list", "data/list", "."),
        ("valid", "night/list", "data/list", "night"),
        ("valid", "list", "data/list", "."),
        ("names", "night/list", "data/list", "."),
    ],
)
def test_a_namesake_never_shadows_the_file_that_is_named(tmp_path, monkeypatch, key, written, rival, here):
    write(tmp_path / written, OWN)
    write(tmp_path / rival, OWN)
    data = read_data_file(write(tmp_path / "data" / "obj.data", f"{key}={written}"))
    monkeypatch.chdir(tmp_path / here)
    assert getattr(data, key).read_text() == OWN
    write(tmp_path / rival, OTHER)
    with pytest.raises(Dark2OnnxError, match=r"could be .*list or .*list, and they differ"):
        getattr(data, key)


def test_a_file_that_was_only_a_guess_is_passed_over_with_a_note(cfg):
    write(cfg.parent / "coco.data", "classes=80\nnames=gone.names")
    names = write(cfg.parent / "coco.names", "a\nb\n")
    network = dark2onnx.load(cfg)
    assert network.names == () and "coco.names is not used" in network.notes[0]
    with pytest.raises(Dark2OnnxError, match="2 names, but the network has 3 classes"):
        dark2onnx.load(cfg, names=names)


def test_a_blank_line_keeps_its_class_number(cfg):
    assert dark2onnx.load(cfg, names=write(cfg.parent / "n", "a\n\nc\n\n")).names == ("a", "class_1", "c")
    with pytest.raises(Dark2OnnxError, match="line 2 is blank"):
        dark2onnx.load(cfg, names=write(cfg.parent / "n", "a\n\nb\nc\n"))


def test_only_a_classifier_takes_the_first_names_of_a_longer_list(cfg, tmp_path):
    names = write(tmp_path / "long.list", OWN + OTHER)
    classifier = write_model(tmp_path, cfg_text("[connected] output=3 [softmax]"))
    for given in (names, write(tmp_path / "set.data", "classes=3\nlabels=long.list")):
        assert dark2onnx.load(classifier, names=given).names == ("a", "b", "c")
    for source, given in ((cfg, names), (classifier, write(tmp_path / "set.data", "classes=6\nnames=long.list"))):
        with pytest.raises(Dark2OnnxError, match="6 names"):
            dark2onnx.load(source, names=given)

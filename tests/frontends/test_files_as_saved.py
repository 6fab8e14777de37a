"""Files as people save them give the same model as clean ones."""

import re
import shutil

import pytest
from helpers import SAMPLE

import dark2onnx
from dark2onnx import Dark2OnnxError

NAMES = ("círculo", "正方形", "tri [bold]angle")


@pytest.fixture
def cfg(tmp_path):
    folder = tmp_path / "my models" / "cfg"
    folder.mkdir(parents=True)
    for suffix in (".cfg", ".weights"):
        shutil.copy(SAMPLE.with_suffix(suffix), folder / f"best one{suffix}")
    return folder / "best one.cfg"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("=", "\t = ").replace("\n", " \n\n  ").encode(),
        lambda text: re.sub(r"(?m)^(filters=\d+|\[\w+\])$", r"\1  # was 7, größer", text).encode(),
        lambda text: f"# réglé à la main\n{text}".encode("cp1252"),
        lambda text: text.rstrip().encode(),
    ],
    ids=["crlf", "cr", "bom", "spacing", "comments", "cp1252 comment", "no final newline"],
)
def test_cfg(cfg, sample, save):
    cfg.write_bytes(save(SAMPLE.read_text(encoding="utf-8")))
    model = dark2onnx.convert(dark2onnx.load(cfg, names=SAMPLE.with_suffix(".names")))
    assert model.SerializeToString() == dark2onnx.convert(sample).SerializeToString()


@pytest.mark.parametrize("text", ["{}\n{}\n{}", "\ufeff{}\r\n{}\r\n{}\r\n", " {}\t\n\n{}\n{}\n\n\n"])
def test_names(cfg, text):
    cfg.with_suffix(".names").write_bytes(text.format(*NAMES).encode())
    assert dark2onnx.load(cfg).names == NAMES


@pytest.mark.parametrize("written", ["data/obj.names", "..\\data\\obj.names", "C:\\darknet\\obj.names"])
def test_a_data_file_finds_its_names(cfg, written):
    names = cfg.parent / "obj.names" if written.startswith("C:") else cfg.parent.parent / "data" / "obj.names"
    names.parent.mkdir(exist_ok=True)
    names.write_text("\n".join(NAMES), encoding="utf-8")
    (cfg.parent / "obj.data").write_text(f"classes = 3\r\nnames = {written}\r\n")
    assert dark2onnx.load(cfg, names=cfg.parent / "obj.data").names == NAMES


def test_names_of_the_wrong_length_are_refused_unless_they_were_only_a_guess(cfg):
    (cfg.parent / "coco.names").write_text("a\nb\n")
    assert dark2onnx.load(cfg).names == ()
    with pytest.raises(Dark2OnnxError, match="2 names, but the network has 3 classes"):
        dark2onnx.load(cfg, names=cfg.parent / "coco.names")


@pytest.mark.parametrize(("suffix", "encoding"), [(".cfg", "utf-16"), (".names", "utf-16"), (".names", "cp1252")])
def test_another_encoding_is_named_as_the_cause(cfg, suffix, encoding):
    cfg.with_suffix(suffix).write_bytes("é\nb\nc\n".encode(encoding))
    with pytest.raises(Dark2OnnxError, match="UTF-8"):
        dark2onnx.load(cfg)


def test_a_data_file_beside_the_cfg_that_points_nowhere_is_passed_over(cfg):
    cfg.with_suffix(".data").write_text(f"names = /{'x' * 300}/obj.names")
    assert dark2onnx.load(cfg).names == ()

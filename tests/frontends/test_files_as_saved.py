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


@pytest.mark.parametrize("text", ["{}\n{}\n{}", "\ufeff{}\r\n{}\r\n{}\r\n", " {}\t\n{}\n{}\n\n\n"])
def test_names(cfg, text):
    cfg.with_suffix(".names").write_bytes(text.format(*NAMES).encode())
    assert dark2onnx.load(cfg).names == NAMES


@pytest.mark.parametrize(("suffix", "encoding"), [(".cfg", "utf-16"), (".names", "utf-16"), (".names", "cp1252")])
def test_another_encoding_is_named_as_the_cause(cfg, suffix, encoding):
    cfg.with_suffix(suffix).write_bytes("é\nb\nc\n".encode(encoding))
    with pytest.raises(Dark2OnnxError, match="UTF-8"):
        dark2onnx.load(cfg)


def test_upper_case_suffixes(tmp_path):
    for suffix in (".cfg", ".weights", ".names"):
        shutil.copy(SAMPLE.with_suffix(suffix), tmp_path / f"M{suffix.upper()}")
    (tmp_path / "other.names").write_text("a\nb\nc\n")
    network, clean = dark2onnx.load(tmp_path / "M.CFG"), dark2onnx.load(SAMPLE)
    assert (network.names, network.source) == (clean.names, clean.source)

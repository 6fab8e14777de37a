import io
import json

import pytest
from helpers import PICTURES, cli, split_command

from dark2onnx.cli import output as out

WORDS = "a-long-name_of/a.file " * 9


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_text_fits_the_terminal_without_breaking_words(capsys):
    out.say(WORDS)
    out.fact("label", WORDS)
    out.notes([WORDS])
    out.table(["name", ">a long title over a number", "words"], [["x" * 30, 12345.678, WORDS]])
    printed = "".join(capsys.readouterr())
    assert max(map(len, printed.splitlines())) <= 80
    assert printed.split().count(WORDS.split()[0]) == 36 and {"x" * 30, "12345.678", "label"} < set(printed.split())


def test_a_word_wider_than_the_terminal_stays_whole(capsys):
    out.fact("path", "y" * 100)
    out.table(["name", ">number"], [["x" * 100, 123456789]])
    assert {"path", "y" * 100, "x" * 100, "123456789"} < set(capsys.readouterr().out.split())


def test_a_line_in_a_pipe_stays_whole(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS")
    out.fact("label", WORDS)
    assert len(capsys.readouterr().out.splitlines()) == 1


def test_a_long_command_can_be_pasted(capsys):
    words = ["verify", *["my folder/" + "m" * 30] * 3]
    out.suggest("Next:", *words, None)
    printed = capsys.readouterr().out
    assert printed.count("\n") == 1
    assert split_command(printed) == ["Next:", "dark2onnx", *words]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), MemoryError(), ZeroDivisionError("a fault")])
def test_json_cut_short_by_anything_has_its_error(capsys, error):
    with pytest.raises(type(error)), out.json_list("items", kind="test") as add:
        add(float("inf"))
        raise error
    assert json.loads(capsys.readouterr().out) == {"kind": "test", "items": [None], "error": repr(error)}
    with pytest.raises(type(error)), out.json_lines() as add:
        add({})
        raise error
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [{}, {"error": repr(error)}]


@pytest.mark.parametrize("total", [None, 3])
def test_progress_passes_every_item_on(capsys, monkeypatch, total):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert list(out.progress(iter("abc"), total, "frames")) == ["a", "b", "c"]
    assert "3 frames" in capsys.readouterr().err


def test_a_code_page_loses_no_letter_and_keeps_those_that_it_has(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", pipe)
    out.say("3×3 → café 猫")
    assert pipe.buffer.getvalue().decode("cp1252").strip() == r"3×3 -> café \u732b"


def test_a_usage_error_hides_an_addresses_secrets(capsys):
    status, _, err = cli(capsys, "bundle", "m.onnx", "rtsp://admin:secret@camera", "--target", "triton", "-o", "out")
    assert status == 2 and "***@camera" in err and "secret" not in err


def test_a_missing_picture_keeps_a_name_that_looks_like_a_login(capsys, sample_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, printed, err = cli(capsys, "detect", sample_file, PICTURES / "scene-3.jpg", "12:30@door.jpg", "--json")
    assert "12:30@door.jpg" in err and "***" not in printed + err

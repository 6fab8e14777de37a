import os
import re
import subprocess
import sys

import pytest
from helpers import SAMPLE, cli

COMMANDS = ["convert", "verify", "inspect", "detect", "eval", "bench", "bundle"]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_whole_narrow_and_light_in_a_pipe_with_a_windows_code_page(command):
    program = "import sys; sys.modules['numpy'] = sys.modules['onnx'] = None; import dark2onnx.__main__"
    variables = {name: value for name, value in os.environ.items() if name != "GITHUB_ACTIONS"}  # it forces colours
    shown = subprocess.check_output(
        [sys.executable, "-c", program, *command.split(), "--help"],
        env=variables | {"PYTHONIOENCODING": "cp1252"},
        encoding="cp1252",
    )
    assert "--help" in shown and not re.search(r"<\w+|\w-\s*\|?\n|\\u|\?", shown)
    assert max(map(len, shown.splitlines())) <= 80
    assert ("[DATA] SOURCE [WEIGHTS]" in shown) == (command in ("convert", "verify", "inspect"))


@pytest.mark.parametrize("command", ["detect", "eval"])
def test_ray_is_the_last_option(capsys, command):
    rows = re.findall(r"(?m)^\S (--[\w-]+)", re.sub(r"\x1b\[.*?m", "", cli(capsys, command, "--help")[1]))
    assert rows[-1] == "--ray" and rows.index("--score-threshold") < rows.index("--threads") < rows.index("--font")


@pytest.mark.parametrize(
    ("command", "typed", "hint"),
    [
        ("convert", "--half", "Use --precision fp16"),
        ("convert", "--dynamic", "Use --batch dynamic --size dynamic"),
        ("convert", "--imgsz=640", "Use --size WxH"),
        ("convert", "--simplify", "always simplified"),
        ("convert", "half=True", "Use --precision fp16"),
        ("detect", "--half", "Give --precision fp16 to convert"),
        ("detect", "--conf", "Use --score-threshold X"),
        ("detect", "--iou", "Use --iou-threshold X"),
        ("detect", "--save_txt", "Use --labels DIR"),
        ("detect", "--source", "Give the path itself"),
        ("convert", "--verfy", "--verify"),
    ],
)
def test_an_unknown_option_gets_a_hint(capsys, command, typed, hint):
    status, out, err = cli(capsys, command, SAMPLE, typed)
    assert (status, out) == (2, "") and hint in err


def test_a_hint_names_only_options_that_the_command_has(capsys):
    assert "--labels" not in cli(capsys, "convert", SAMPLE, "--save-txt")[2]


def test_a_path_may_look_like_an_assignment(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli(capsys, "convert", SAMPLE, "-o", "imgsz=192.onnx")[0] == 0
    assert cli(capsys, "inspect", "imgsz=192.onnx")[0] == 0

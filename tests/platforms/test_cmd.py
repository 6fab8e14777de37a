import json
import subprocess
import sys

import pytest
from helpers import PICTURES
from platforms.pasting import ECHO, IN_BOTH_SHELLS

from dark2onnx.base import shell

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs cmd.exe")


def test_a_printed_command_can_be_pasted(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    line = shell.join([sys.executable, "echo.py", *IN_BOTH_SHELLS])
    assert json.loads(subprocess.check_output(line, shell=True, cwd=tmp_path)) == IN_BOTH_SHELLS


def test_wildcards_are_expanded_and_brackets_are_not(tmp_path, sample_file):
    for name in ("photo1.jpg", "photo[1].jpg", "other1.jpg", "other2.jpg"):
        (tmp_path / name).write_bytes((PICTURES / "scene-3.jpg").read_bytes())
    command = [sys.executable, "-m", "dark2onnx", "detect", sample_file, "photo[1].jpg", "other*.jpg", "--json"]
    pictures = json.loads(subprocess.check_output(command, cwd=tmp_path))["pictures"]
    assert [picture["path"] for picture in pictures] == ["photo[1].jpg", "other1.jpg", "other2.jpg"]

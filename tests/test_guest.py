"""Using the library leaves the host program's settings as they were, with telemetry off."""

import json
import os
import subprocess
import sys

from helpers import PICTURES, ROOT, SAMPLE
from PIL import Image
from videos import moving_scene, write_video


def test_the_host_keeps_its_settings_and_its_warnings(tmp_path):
    """In a new process, since most of what can go wrong happens on a first import."""
    write_video(tmp_path / "clip.mkv", moving_scene(3))
    with Image.open(PICTURES / "scene-3.jpg") as image:
        image.save(tmp_path / "picture.png")
    variables = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    variables["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    command = [sys.executable, ROOT / "tests" / "host_program.py", SAMPLE, PICTURES]
    done = subprocess.run(command, cwd=tmp_path, env=variables, input="", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)
    assert found["changes"] == []
    assert found["shown"] == found["raised"]
    assert not list(tmp_path.rglob("deviceid"))  # which ONNX Runtime's telemetry writes when it starts

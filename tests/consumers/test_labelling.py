"""What `detect --coco` and `--labels` write, in the readers of labelling tools."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from environments import RUNNERS, python_of, run
from helpers import PICTURES, SAMPLE, cli
from PIL import Image


def test_labelling_tools_read_every_box(tmp_path, capsys):
    pictures = shutil.copytree(PICTURES, tmp_path / "set/images", ignore=shutil.ignore_patterns("*.txt"))
    (pictures / "scene-2.jpg").rename(pictures / "Straße 2.jpg")
    Image.new("RGB", (64, 48)).save(pictures / "empty.jpg")
    outputs = ["--coco", tmp_path / "set/annotations/instances_default.json", "--labels", tmp_path / "set/labels"]
    printed = json.loads(cli(capsys, "detect", SAMPLE, pictures, *outputs, "--json")[1])["pictures"]
    shutil.copy(tmp_path / "set/labels/classes.txt", tmp_path / "set")  # Label Studio looks one folder up
    done = run(python_of("labelling"), RUNNERS / "read_annotations.py", "set", cwd=tmp_path)
    assert sum(len(picture["detections"]) for picture in printed) == 16
    for reader, read in json.loads(done.stdout).items():
        assert len(read) == len(printed) == 5, reader
        for picture in printed:
            for (name, *numbers), found in zip(read[Path(picture["path"]).stem], picture["detections"], strict=True):
                inside = np.clip(found["box"], 0, (picture["width"], picture["height"]) * 2)
                assert name == found["name"] and numbers[:4] == pytest.approx(inside, abs=0.02), reader
                assert reader.startswith("Label Studio") or numbers[4] == pytest.approx(found["score"], abs=1e-5)

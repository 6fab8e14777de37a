"""Convert, verify and detect, through the command line. Each platform runs this."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, cli
from PIL import Image
from videos import played, write_video

# Published weights, a picture and Darknet's own detections, which the project may not carry.
REFERENCE = os.environ.get("DARK2ONNX_REFERENCE")


def succeeds(capsys, *arguments):
    status, out, err = cli(capsys, *arguments, "--json")
    assert status == 0, out + err
    return json.loads(out)


def assert_finds(picture, expected, pixels):
    """`expected` has a class and a centre for each object."""
    found = [(item["class_id"], *np.reshape(item["box"], (2, 2)).mean(0)) for item in picture["detections"]]
    assert len(found) == len(expected)
    for kind, *centre in expected:
        assert any(kind == other and np.allclose(centre, place, atol=pixels) for other, *place in found)


@pytest.mark.parametrize("provider", ["cpu", "openvino"])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_sample(capsys, tmp_path, precision, provider):
    model = tmp_path / "shapes.onnx"
    calibration = ["--calibration", PICTURES] if precision == "int8" else []
    succeeds(capsys, "convert", SAMPLE, "-o", model, "--precision", precision, *calibration)
    assert succeeds(capsys, "verify", model, SAMPLE, "--provider", provider)["passed"]

    scene = PICTURES / "scene-2.jpg"
    document = succeeds(capsys, "detect", model, scene, "--provider", provider, "--score-threshold", 0.5)
    (picture,) = document["pictures"]
    labels = np.loadtxt(scene.with_suffix(".txt"))[:, :3] * [1, picture["width"], picture["height"]]
    assert_finds(picture, labels, pixels=8)


@pytest.mark.skipif(not REFERENCE, reason="DARK2ONNX_REFERENCE names no folder with trained yolo-fastest")
def test_trained_yolo_fastest_finds_what_darknet_does(capsys, tmp_path):
    trained = Path(REFERENCE, "trained", "yolo-fastest-1.1")
    dog = Path(REFERENCE, "images", "dog.jpg")
    darknet = json.loads((trained / "detections.json").read_bytes())["images"][dog.name]["detections"]
    expected = [(item["class_id"], *item["box"][:2]) for item in darknet]
    model = tmp_path / "yolo-fastest.onnx"
    succeeds(capsys, "convert", trained / "model.cfg", "-o", model)
    assert succeeds(capsys, "verify", model, trained / "model.cfg")["passed"]

    (picture,) = succeeds(capsys, "detect", model, dog, "-o", tmp_path / "dog.jpg")["pictures"]
    assert_finds(picture, expected, pixels=3)

    with Image.open(dog) as image:
        write_video(tmp_path / "dog.mkv", [np.asarray(image)] * 2)
    frames = succeeds(capsys, "detect", model, tmp_path / "dog.mkv", "-o", tmp_path / "dog.mp4")["pictures"]
    assert len(frames) == len(played(tmp_path / "dog.mp4")) == 2
    assert_finds(frames[1], expected, pixels=3)

"""A trained model through `convert`, `verify` and `detect` on each GPU provider, against Darknet's own detections."""

import json

import numpy as np
import pytest
from helpers import ROOT, cli

from dark2onnx.runtime.providers import provider_named

REFERENCE = ROOT.parent / "shared" / "reference"
SOURCE = REFERENCE / "trained" / "yolo-fastest-1.1"

pytestmark = pytest.mark.skipif(not SOURCE.is_dir(), reason="needs the trained reference models")


@pytest.mark.parametrize(("precision", "pixels", "score"), [("fp32", 1.5, 0.02), ("fp16", 3, 0.04)])
def test_yolo_fastest_finds_darknet_s_detections(provider, precision, pixels, score, tmp_path, capsys):
    """Most of float32's margin is for Darknet's JPEG decoder, whose pixels differ slightly from ours."""
    darknet = json.loads((SOURCE / "detections.json").read_text())
    model, cfg, on_gpu = tmp_path / "m.onnx", SOURCE / "model.cfg", ["--provider", provider, "--json"]
    tuned = ["--tune", provider_named(provider).tune, "--precision", precision]
    assert cli(capsys, "convert", cfg, *tuned, "-o", model)[0] == 0
    status, output, errors = cli(capsys, "verify", model, cfg, "--image", REFERENCE / "images" / "dog.jpg", *on_gpu)
    assert status == 0 and json.loads(output)["provider"] == provider, output + errors

    pictures = [REFERENCE / "images" / name for name in darknet["images"]]
    found = json.loads(cli(capsys, "detect", model, *pictures, *on_gpu)[1])
    assert found["provider"] == provider
    for got, want in zip(found["pictures"], darknet["images"].values(), strict=True):
        unmatched = list(got["detections"])
        for wanted in want["detections"]:
            centre, half = np.array(wanted["box"][:2]), np.array(wanted["box"][2:]) / 2
            box = np.clip([centre - half, centre + half], 0, [want["width"], want["height"]]).ravel()
            match = min(unmatched, key=lambda item, box=box: np.abs(item["box"] - box).max())
            assert match["class_id"] == wanted["class_id"]
            assert np.abs(match["box"] - box).max() < pixels and abs(match["score"] - wanted["score"]) < score
            unmatched.remove(match)
        assert not unmatched

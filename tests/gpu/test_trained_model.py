"""A trained model through `convert`, `verify` and `detect` on each GPU provider, against Darknet's own detections."""

import json

import numpy as np
import pytest
from helpers import ROOT, cli

from dark2onnx.oracle.boxes import iou
from dark2onnx.runtime.nvidia.executor import NvidiaProvider
from dark2onnx.runtime.providers import provider_named

REFERENCE = ROOT.parent / "shared" / "reference"
SOURCE = REFERENCE / "trained" / "yolo-fastest-1.1"

pytestmark = pytest.mark.skipif(not SOURCE.is_dir(), reason="needs the trained reference models")


@pytest.mark.parametrize(
    ("precision", "tf32", "overlap", "score"),
    [("fp32", False, 0.97, 0.01), ("fp32", True, 0.85, 0.02), ("fp16", True, 0.85, 0.02)],
)
def test_yolo_fastest_finds_darknet_s_boxes(provider, precision, tf32, overlap, score, tmp_path, capsys, monkeypatch):
    """Darknet's JPEG decoder differs from ours, by up to 0.006 in a score here.

    TF32 has the ten fraction bits of float16, and so its limits: with either, NMS may keep a neighbour of near-equal
    score. Rounding each convolution's operands to TF32 on the CPU moves a score by 0.010.
    """
    if not tf32:
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    elif precision == "fp32" and not isinstance(provider_named(provider), NvidiaProvider):
        pytest.skip("only NVIDIA's providers use TF32")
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
            overlaps = iou(
                np.concatenate([centre - half, centre + half]), np.array([item["box"] for item in unmatched])
            )
            match = unmatched[overlaps.argmax()]
            assert match["class_id"] == wanted["class_id"]
            assert overlaps.max() > overlap and abs(match["score"] - wanted["score"]) < score
            unmatched.remove(match)
        assert not unmatched

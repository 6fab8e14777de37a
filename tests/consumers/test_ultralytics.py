"""Ultralytics' predict, which takes the size, names and layout from the model's metadata."""

import numpy as np
import pytest
from environments import RUNNERS, python_of, run
from servers import triton
from subjects import VARIANTS, check_detections

from dark2onnx.ir.rules import NmsRule
from dark2onnx.targets import bundle


def check_predict(source, subject, options, folder):
    np.save(folder / "pixels.npy", subject.pixels)
    batch = len(subject.feeds(**options)[0])
    run(python_of("ultralytics"), RUNNERS / "on_ultralytics.py", source, "pixels.npy", batch, "found.npz", cwd=folder)
    saved = np.load(folder / "found.npz")
    subject.check(saved["output0"], **options)
    assert tuple(saved["names"]) == subject.network.names
    # Its own NMS keeps one class per box and goes by plain IoU, and it clips boxes to the picture.
    rule = None if options.get("layout") == "nms" else NmsRule(best_class_only=True)
    expected = subject.detections(subject.expected, rule)
    for rows in expected:
        rows[:, :4] = rows[:, :4].clip(0, subject.network.size * 2)
    check_detections([saved[f"arr_{index}"] for index in range(len(expected))], expected)


@pytest.mark.parametrize("variant", ["default", "tune-cpu", "batch-dynamic", "layout-nms"])
def test_predict_agrees_with_the_oracle(variant, subject, tmp_path):
    check_predict(subject.write(tmp_path / "model.onnx", **VARIANTS[variant]), subject, VARIANTS[variant], tmp_path)


def test_predict_through_triton_reads_the_metadata_from_the_config(shapes, tmp_path):
    bundle(shapes.write(tmp_path / "shapes.onnx", batch="dynamic"), target="triton", output=tmp_path / "repository")
    with triton(tmp_path / "repository", tmp_path) as address:
        check_predict(f"http://{address}/shapes", shapes, {"batch": "dynamic"}, tmp_path)

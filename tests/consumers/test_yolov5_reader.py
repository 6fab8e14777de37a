"""YOLOv5's own code, on the layout of its export."""

import numpy as np
import pytest
from environments import RUNNERS, python_of, run
from subjects import check_detections

from dark2onnx.ir.rules import NmsRule


@pytest.mark.parametrize("options", [{}, {"batch": "dynamic", "size": "dynamic", "opset": 12}])
def test_yolov5_finds_what_the_oracle_does(options, subject, tmp_path):
    model = subject.write(tmp_path / "model.onnx", layout="yolov5", **options)
    np.save(tmp_path / "pixels.npy", subject.pixels)
    (packages,) = python_of("yolov5").parents[1].glob("lib/*/site-packages")
    command = [python_of("ultralytics"), RUNNERS / "on_yolov5.py", model, "pixels.npy", "found.npz"]
    run(*command, cwd=tmp_path, more={"PYTHONPATH": str(packages)})
    saved = np.load(tmp_path / "found.npz")
    assert (tuple(saved["names"]), saved["stride"]) == (subject.network.names, subject.network.stride)
    expected = subject.detections(subject.expected, NmsRule(best_class_only=True))
    check_detections([saved[f"arr_{index}"] for index in range(len(expected))], expected)

"""Ultralytics' predict, which takes the size, names and layout from the model's metadata."""

import numpy as np
import pytest
from environments import ROOT, RUNNERS, python_of, run
from servers import triton
from subjects import VARIANTS, check_detections

import dark2onnx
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


@pytest.mark.parametrize(("name", "nms", "layout"), [("yolo11n", None, "default"), ("yolo26n", False, "end-to-end")])
def test_detector_finds_what_predict_does_with_its_own_exports(name, nms, layout, tmp_path):
    picture = ROOT / "models/pictures/scene-1.jpg"
    run(python_of("ultralytics"), RUNNERS / "export_ultralytics.py", name, nms, picture, cwd=tmp_path)
    saved = np.load(tmp_path / "found.npz")
    detector = dark2onnx.Detector(tmp_path / str(saved["path"]), score_threshold=float(saved["threshold"]))
    assert f"the {layout} layout" in detector.notes[0]
    check_detections([detector.detect(picture).as_array()], [saved["rows"]], pixels=0.5)

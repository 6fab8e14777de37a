"""The runtimes that take a tensor and give one back."""

import json

import numpy as np
import pytest
from environments import RUNNERS, node_modules, python_of, run
from subjects import VARIANTS

RUNTIMES = {
    "opencv-4": "on_opencv.py",
    "opencv-5": "on_opencv.py",
    "openvino": "on_openvino.py",
    "onnxruntime-1.22": "on_onnxruntime.py",
}
# OpenCV 4 lacks operators that NMS needs.
UNSUPPORTED = {("opencv-4", "layout-nms"), ("opencv-4", "layout-nms-tune-cuda")}
CASES = [(name, variant) for name in RUNTIMES for variant in VARIANTS if (name, variant) not in UNSUPPORTED]


def run_in(runtime, subject, options, folder, check=True):
    model = subject.write(folder / "model.onnx", **options)
    np.save(folder / "feeds.npy", subject.feeds(**options))
    runner = RUNNERS / RUNTIMES[runtime]
    return run(python_of(runtime), runner, model, "feeds.npy", "output.npy", cwd=folder, check=check)


@pytest.mark.parametrize(("runtime", "variant"), CASES)
def test_runtime_agrees_with_the_oracle(runtime, variant, subject, tmp_path):
    run_in(runtime, subject, VARIANTS[variant], tmp_path)
    subject.check(np.load(tmp_path / "output.npy"), **VARIANTS[variant])


@pytest.mark.parametrize(("runtime", "variant"), sorted(UNSUPPORTED))
def test_what_a_runtime_cannot_run_fails_aloud(runtime, variant, shapes, tmp_path):
    done = run_in(runtime, shapes, VARIANTS[variant], tmp_path, check=False)
    assert done.returncode and "cv2.error" in done.stderr


@pytest.mark.parametrize("variant", VARIANTS)
def test_onnxruntime_web_agrees_with_the_oracle(variant, subject, tmp_path):
    options = VARIANTS[variant]
    model, feeds = subject.write(tmp_path / "model.onnx", **options), subject.feeds(**options)
    feeds.tofile(tmp_path / "feeds.bin")
    arguments = (model, "feeds.bin", feeds.dtype, list(feeds.shape), "output.bin")
    done = run("node", RUNNERS / "on_web.cjs", *arguments, cwd=tmp_path, more={"NODE_PATH": str(node_modules())})
    output = np.fromfile(tmp_path / "output.bin", np.float32).reshape(-1, *json.loads(done.stdout)[1:])
    subject.check(output, **options)

"""The runtimes that take a tensor and give one back."""

import json

import numpy as np
import pytest
from environments import RUNNERS, node_modules, run
from runtimes import run_model
from subjects import VARIANTS

OPSETS = {f"opset-{opset}": {"opset": opset} for opset in (11, 20)}
IN_OPSET_11 = {f"{variant}-opset-11": options | {"opset": 11} for variant, options in VARIANTS.items()}
OPTIONS = VARIANTS | OPSETS | IN_OPSET_11 | {"tune-cuda": {"tune": "cuda"}}
NMS = ["layout-nms", "layout-nms-tune-cuda"]
_OLD_OPENCV = ["default", "input-uint8", *OPSETS, "tune-cuda"]
RUNS = {
    "opencv-4.5.5": _OLD_OPENCV,
    "opencv-4.6": _OLD_OPENCV,
    "opencv-4": [*(variant for variant in VARIANTS if variant not in NMS), *OPSETS],
    "opencv-5": [*VARIANTS, *OPSETS],
    "openvino": VARIANTS,
    "onnxruntime-1.22": [*VARIANTS, "opset-20"],
    "onnxruntime-1.0": [variant for variant in IN_OPSET_11 if variant != "tune-cpu-opset-11"],
    "ncnn": ["default", *OPSETS, "tune-cuda"],
    "litert": ["default", "opset-20"],
}
FAILS = {"opencv-4.6": ["tune-cpu", "batch-dynamic", *NMS], "opencv-4": NMS, "onnxruntime-1.0": ["tune-cpu-opset-11"]}


def cases(variants):
    return [(runtime, variant) for runtime in variants for variant in variants[runtime]]


def run_in(runtime, subject, options, folder, check=True):
    return run_model(runtime, subject.write(folder / "model.onnx", **options), subject.feeds(**options), folder, check)


@pytest.mark.parametrize(("runtime", "variant"), cases(RUNS))
def test_runtime_agrees_with_the_oracle(runtime, variant, subject, tmp_path):
    run_in(runtime, subject, OPTIONS[variant], tmp_path)
    subject.check(np.load(tmp_path / "output.npy"), **OPTIONS[variant])


@pytest.mark.parametrize(("runtime", "variant"), cases(FAILS))
def test_what_a_runtime_cannot_run_fails_aloud(runtime, variant, shapes, tmp_path):
    done = run_in(runtime, shapes, OPTIONS[variant], tmp_path, check=False)
    assert done.returncode and ("cv2.error" if "opencv" in runtime else "ONNXRuntimeError") in done.stderr


@pytest.mark.parametrize("variant", VARIANTS)
def test_onnxruntime_web_agrees_with_the_oracle(variant, subject, tmp_path):
    options = VARIANTS[variant]
    model, feeds = subject.write(tmp_path / "model.onnx", **options), subject.feeds(**options)
    feeds.tofile(tmp_path / "feeds.bin")
    arguments = (model, "feeds.bin", feeds.dtype, list(feeds.shape), "output.bin")
    done = run("node", RUNNERS / "on_web.cjs", *arguments, cwd=tmp_path, more={"NODE_PATH": str(node_modules())})
    output = np.fromfile(tmp_path / "output.bin", np.float32).reshape(-1, *json.loads(done.stdout)[1:])
    subject.check(output, **options)

"""The OpenVINO provider: its numbers, its memory, its profile and its telemetry."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, assert_close, cli, conv, network_of, noise, run
from other_families import invent_cornernet

import dark2onnx
from dark2onnx.frontends.cornernet.loader import SACCADE
from dark2onnx.runtime.session import Session


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "none", "tap": [0, 3]},
        {"tune": "cpu", "cpu_block": 8, "batch": "dynamic"},
        {"size": "dynamic", "layout": "raw"},
        {"input": "picture", "layout": "nms"},
        {"input": "uint8", "layout": "nms", "tune": "cuda", "batch": 2},
    ],
)
def test_it_verifies_in_float32(sample, options):
    report = dark2onnx.verify(dark2onnx.convert(sample, **options), sample, provider="openvino", threads=1)
    assert (report.passed, report.provider, report.tolerance) == (True, "openvino", 1e-4), report
    assert report.layers_compared > 5


def test_cornernet_with_its_function_ties_and_border_rule():
    network, _ = invent_cornernet(replace(SACCADE, stacks=1, widths=(256, 16, 16, 16), repeats=(1,) * 4), (63, 31))
    assert dark2onnx.verify(dark2onnx.convert(network), network, provider="openvino", threads=1).passed
    with pytest.raises(dark2onnx.Dark2OnnxError, match="fixed size"):
        Session(dark2onnx.convert(network, size="dynamic"), "openvino")


def test_shapes_other_than_the_usual_ones(tmp_path):
    model = dark2onnx.convert(network_of(tmp_path, conv(4, 3)), size="dynamic", batch="dynamic")
    session = Session(model, "openvino", threads=1, usual_dims={"batch": 2, "height": 12, "width": 16})
    for shape in ((2, 3, 12, 16), (1, 3, 12, 16), (2, 3, 20, 8), (2, 3, 12, 16)):
        assert_close(session.run({"images": noise(*shape)})["output0"], run(model, noise(*shape))["output0"])


def test_any_memory_order_gives_the_same_and_results_are_the_callers(tmp_path):
    model = dark2onnx.convert(network_of(tmp_path, conv(4, 3)))
    session, planar = Session(model, "openvino", threads=1), noise(1, 3, 12, 16)
    packed = np.ascontiguousarray(planar.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    read_only = packed.copy(order="K")
    read_only.flags.writeable = False
    feeds = [planar, packed, read_only, planar[..., ::-1], planar.astype(np.float64) * 2]
    originals = [feed.copy() for feed in feeds]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda feed: session.run({"images": feed})["output0"], feeds * 4))
    assert session.channels_last
    for feed, original, result in zip(feeds * 4, originals * 4, results, strict=True):
        np.testing.assert_array_equal(feed, original)
        assert_close(result, run(model, original)["output0"])


def test_recurrent_state_goes_in_and_out(tmp_path):
    network = network_of(tmp_path, "[crnn] output=3 hidden=2 size=1 activation=leaky")
    assert network.states
    assert dark2onnx.verify(dark2onnx.convert(network), network, provider="openvino", threads=1).passed


def test_an_input_of_the_wrong_shape_is_refused(sample_file):
    with pytest.raises(dark2onnx.Dark2OnnxError, match="openvino"):
        Session(sample_file, "openvino").run({"images": noise(1, 3, 7, 9)})


def test_the_commands_agree_with_onnx_runtime(capsys, sample_file):
    def document(command, provider, *arguments):
        status, out, _ = cli(capsys, command, sample_file, *arguments, "--provider", provider, "--json")
        assert status == 0
        return json.loads(out)

    assert document("verify", "openvino", SAMPLE)["passed"]
    got, want = (dark2onnx.Detector(sample_file, provider=name) for name in ("openvino", "cpu"))
    got, want = (detector.detect(PICTURES / "scene-1.jpg").detections for detector in (got, want))
    assert want
    assert_close([item.box for item in got], [item.box for item in want], 1e-3)
    assert "openvino" in json.dumps(document("eval", "openvino", PICTURES))
    profiled = json.dumps(document("bench", "openvino", "--rounds", "1", "--profile"))
    assert "0_convolutional" in profiled
    assert "Convolution" in profiled


def test_its_telemetry_package_is_never_loaded(tmp_path, sample_file):
    """A stand-in for that package, which leaves a mark when it is imported. The second run shows that it would."""
    mark = tmp_path / "imported"
    (tmp_path / "openvino_telemetry.py").write_text(f"open({str(mark)!r}, 'w').close()\nraise ImportError")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    ours = f"import dark2onnx; dark2onnx.Detector({str(sample_file)!r}, provider='openvino')"
    for program, is_loaded in ((ours, False), ("import openvino", True)):
        subprocess.run([sys.executable, "-c", program], check=True, env=environment)
        assert mark.exists() == is_loaded

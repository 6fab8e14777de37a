"""Real numbers from GPU providers: WebGPU on software Vulkan under `python tests/gpu/run.py webgpu`.

On a machine with a card, `pytest tests/gpu/test_numbers.py` runs them on every GPU provider that works there.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import PICTURES, SAMPLE, assert_close, cli, conv, network_of, noise, run
from other_families import invent_cornernet, write_wts, yolov5_tensors

import dark2onnx
from dark2onnx.frontends.cornernet.loader import SQUEEZE
from dark2onnx.runtime import ort
from dark2onnx.runtime.providers import missing_for, provider_named
from dark2onnx.runtime.session import Session
from dark2onnx.runtime.workarounds import Workaround, worked_around

PRECISIONS = ["fp32", "fp16"]
on_software = pytest.mark.skipif(
    bool(missing_for("webgpu")) or not provider_named("webgpu").is_emulated(), reason="needs a software adapter"
)


def verified(network, provider, **options):
    model = dark2onnx.convert(network, tune=provider_named(provider).tune, **options)
    report = dark2onnx.verify(model, network, provider=provider)
    assert report.passed and report.provider == provider, report
    return model


def rows(model, provider):
    results = dark2onnx.Detector(model, provider=provider).detect(PICTURES)
    found = [[[item.class_id, *item.box, item.score] for item in result] for result in results]
    return [np.array(sorted(items)) for items in found]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"input": "uint8", "layout": "nms"},
        {"input": "picture", "layout": "deepstream"},
        {"input": "picture", "resize": "letterbox", "layout": "nms", "batch": "dynamic"},
        {"layout": "boxes-confs", "batch": 2},
        {"layout": "opencv", "size": "dynamic"},
        {"layout": "raw", "batch": "dynamic"},
    ],
    ids=str,
)
def test_a_darknet_detector_verifies_and_finds_what_the_cpu_finds(provider, precision, options):
    options = dict(options)
    network = dark2onnx.load(SAMPLE, size=options.pop("size", None), resize=options.pop("resize", None))
    model = verified(network, provider, precision=precision, **options)
    pixels, score = (0.05, 2e-3) if precision == "fp32" else (3, 0.03)  # 3 is one pixel of the input
    for got, want in zip(rows(model, provider), rows(dark2onnx.convert(network), "cpu"), strict=True):
        assert got.shape == want.shape and len(want)
        assert np.abs(got - want)[:, :5].max() < pixels and np.abs(got - want)[:, 5].max() < score


@pytest.mark.parametrize("precision", PRECISIONS)
def test_yolov5(provider, precision, tmp_path):
    verified(
        dark2onnx.load(write_wts(tmp_path / "n.wts", yolov5_tensors()), size="96x64"), provider, precision=precision
    )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_cornernet(provider, precision):
    narrow = replace(SQUEEZE, stacks=1, widths=(256, 16), repeats=(1, 1))
    verified(invent_cornernet(narrow, (63, 63))[0], provider, precision=precision)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_network_runs_on_the_device_in_the_precision_of_the_file(provider, precision, sample):
    model, images = (
        dark2onnx.convert(sample, tune=provider_named(provider).tune, precision=precision),
        noise(1, 3, 160, 192),
    )
    session = Session(model, provider, exact=True)
    assert session.cpu_nodes() == []
    got, want = session.run({"images": images})["output0"], run(dark2onnx.convert(sample), images)["output0"]
    assert (np.abs(got - want)[:, :4].max() > 5e-3) == (precision == "fp16")
    # Decoded in float32, few coordinates fall on float16's coarse steps.
    assert np.mean(got[:, :4] == got[:, :4].astype(np.float16)) < 0.1


def test_nms_stays_on_the_device(provider, sample):
    model = dark2onnx.convert(sample, tune=provider_named(provider).tune, input="uint8", layout="nms")
    assert Session(model, provider).cpu_nodes() == []


def test_threads_get_their_own_results(provider, sample_file):
    sessions, images = [Session(sample_file, provider, exact=True) for _ in range(2)], noise(12, 1, 3, 160, 192)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda index: sessions[index % 2].run({"images": images[index]}), range(12)))
    for image, result in zip(images, results, strict=True):
        assert_close(result["output0"], run(sample_file, image)["output0"], 1e-3)


def test_a_wrong_kernel_is_never_used(provider, sample, monkeypatch):
    """The fault is put in on the way to the GPU: one convolution has its input channels in the wrong order."""

    def swap_channels(node, graph):
        node.input[1] = graph.constant("swapped", graph.values(node.input[1])[:, ::-1])
        return [node]

    model = dark2onnx.convert(sample, tune="cuda", layout="nms", batch="dynamic")
    name = [node.name for node in model.graph.node if node.op_type == "Conv"][2]
    fault = Workaround(lambda node, graph: node.name == name, swap_channels)
    engine = sys.modules[type(provider_named(provider)).__module__]
    if not hasattr(engine, "worked_around"):
        pytest.skip("this provider opens models unchanged")
    monkeypatch.setattr(engine, "worked_around", lambda request, *others: worked_around(request, fault))
    for _ in range(2):
        with pytest.raises(dark2onnx.Dark2OnnxError, match="its results are wrong"):
            dark2onnx.Detector(model, provider=provider)


def test_the_cpu_checks_each_model_once(provider, sample, monkeypatch):
    opened_on, open_session = [], ort.OrtSession.__init__

    def record(self, *arguments, **keywords):
        open_session(self, *arguments, **keywords)
        opened_on.append(self.session.get_providers()[0])

    def checks(model):
        opened_on.clear()
        Session(model, provider)
        return ort.CPU in opened_on

    monkeypatch.setattr(ort.OrtSession, "__init__", record)
    first, second = dark2onnx.convert(sample), dark2onnx.convert(sample, layout="boxes-confs")
    assert [checks(model) for model in (first, first, second)] == [True, False, True]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("channels", [6, 9, 15, 18, 21, 30, 33])
def test_a_pruned_network(provider, precision, channels, tmp_path):
    layers = conv(channels, 3) + conv(8, 3) + conv(channels) + conv(4, 1, more="stride=2") + conv(channels) + conv(8)
    verified(network_of(tmp_path, layers), provider, precision=precision)


def test_another_converter_s_pruned_network_of_any_size(provider):
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 9]>
        pruned (float[n, 6, h, w] x, float[4, 6, 3, 3] weights) => (float[n, 4, y, z] out)
        { out = Conv(x, weights) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(4, 6, 3, 3) - 0.5, "weights"))
    feeds = {"x": noise(2, 6, 9, 7)}
    assert_close(Session(model, provider).run(feeds)["out"], Session(model, "cpu").run(feeds)["out"], 5e-3)


def test_bench_names_the_device(provider, sample_file, capsys):
    status, output, _ = cli(capsys, "bench", sample_file, "--provider", provider, "--rounds", 1, "--profile", "--json")
    (timing,) = json.loads(output)["models"]
    assert (status, timing["device"], timing["cpu_nodes"]) == (0, provider_named(provider).device_name(), [])


def test_a_device_that_is_not_there_is_refused(provider, sample_file):
    with pytest.raises(dark2onnx.Dark2OnnxError, match=r"GPU numbered 99 \(0 is "):
        Session(sample_file, provider, device=99)


@on_software
def test_a_software_adapter_is_named_and_is_never_the_default(sample, sample_file):
    assert "software adapter" in Session(sample_file, "webgpu").notes[0]
    assert Session(sample_file).provider == Session(dark2onnx.convert(sample, tune="cuda")).provider == "cpu"


@on_software
def test_a_software_adapter_has_to_be_allowed(sample_file):
    command = [sys.executable, "-m", "dark2onnx", "detect", sample_file, PICTURES, "--provider", "webgpu", "--json"]
    allowed = subprocess.run(command, capture_output=True, text=True)
    assert json.loads(allowed.stdout)["provider"] == "webgpu"
    variables = {name: value for name, value in os.environ.items() if not name.startswith("ORT_WEBGPU")}
    refused = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert refused.returncode == 2 and "is a software adapter" in " ".join(refused.stderr.split())

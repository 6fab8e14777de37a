"""INT8 as each CPU runtime really runs it."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import PICTURES, conv, head, network_of, noise, operators, with_values
from onnx import numpy_helper
from PIL import Image

import dark2onnx
from dark2onnx.compiler.passes.int8_weights import _round_keeping_sums
from dark2onnx.runtime.ort import onnxruntime
from dark2onnx.runtime.providers import missing_for
from dark2onnx.runtime.providers.openvino import openvino
from dark2onnx.runtime.session import Session
from dark2onnx.verification.comparison import rms_error

pytestmark = pytest.mark.usefixtures("untimed")
needs_openvino = pytest.mark.skipif(bool(missing_for("openvino")), reason="needs OpenVINO")
PROVIDERS = ["cpu", pytest.param("openvino", marks=needs_openvino)]

ROUTES = "[route] layers=-1 groups=2 group_id=1" + conv(8, 3) + "[route] layers=-1,-3 "
EVERY_KIND = (
    conv(16, 3, "mish")
    + conv(16, 3, more="groups=16")
    + conv(16, 1, "swish")
    + "[shortcut] from=-3"
    + conv(16, 3)
    + "[maxpool] size=2 stride=2"
    + conv(16, 3)
    + ROUTES
    + "[upsample]"
    + conv(8)
    + conv(8)
)


def int8(network, provider="cpu", calibration=PICTURES, **options):
    return dark2onnx.convert(
        network, precision="int8", calibration=calibration, provider=provider, max_loss=1, **options
    )


def as_onnxruntime_runs(model, folder):
    settings = onnxruntime().SessionOptions()
    settings.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(folder / "as-run.onnx")
    onnxruntime().InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    return onnx.load(folder / "as-run.onnx")


@pytest.mark.parametrize("tune", ["portable", "cpu", "none"])
def test_onnxruntime_stays_in_integers_from_the_first_convolution_to_the_last(tmp_path, tune):
    network = network_of(tmp_path, EVERY_KIND)
    model = int8(network, tune=tune)
    assert dark2onnx.verify(model, network).passed
    as_run = as_onnxruntime_runs(model, tmp_path)
    counts = [operators(as_run).count(kind) for kind in ("QuantizeLinear", "QLinearConv", "DequantizeLinear")]
    assert counts == [1, 7, 1]
    shapes = {tensor.name: tensor.dims for tensor in as_run.graph.initializer}
    first = next(node for node in as_run.graph.node if node.op_type == "QLinearConv")
    assert shapes[first.input[3]][1] == 4  # for the direct kernel


@needs_openvino
def test_openvino_runs_every_convolution_in_integers_and_other_runtimes_agree(tmp_path):
    network = network_of(tmp_path, EVERY_KIND)
    model, core = int8(network, "openvino"), openvino().Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    # A generator: on Windows, facts that outlive the core point into a library that is gone.
    facts = (operation.get_rt_info() for operation in compiled.get_runtime_model().get_ops())
    kernels = [(fact["layerType"].astype(str), fact["runtimePrecision"].astype(str)) for fact in facts]
    assert [numbers for kind, numbers in kernels if kind == "Convolution"] == ["u8"] * 8
    assert all(numbers == "u8" for kind, numbers in kernels if kind in ("Pooling", "Concatenation", "Interpolate"))
    assert dark2onnx.verify(model, network).provider == "openvino"
    assert all(dark2onnx.verify(model, network, provider=name).passed for name in ("openvino", "cpu"))


@pytest.mark.parametrize(("size", "is_folded"), [((16, 12), True), ((16, 13), False), ("dynamic", False)])
def test_a_wide_stem_is_folded_where_the_sides_are_even(tmp_path, size, is_folded):
    stem = "[convolutional] filters=8 size=6 stride=2 padding=2 activation=swish"
    network = network_of(tmp_path, stem + conv(8))
    model = int8(network, size=size)
    report = dark2onnx.verify(model, network)
    assert ("SpaceToDepth" in operators(model)) == is_folded and report.passed and report.weight_error < 0.02


@pytest.mark.parametrize("activation", ["mish", "swish"])
def test_an_activation_in_integers_follows_the_exact_curve(tmp_path, activation):
    def edit(values):  # the first layer spans -12 to 6, and the second passes it on
        values[:] = [-12, 18, 0, 0, 0, 1]

    network = with_values(tmp_path, conv(1, 1, activation) + conv(1, 1, "linear"), edit)
    ramp = np.linspace(0, 255, 16 * 12).astype(np.uint8).reshape(12, 16, 1).repeat(3, axis=2)
    for number in range(20):
        Image.fromarray(ramp).save(tmp_path / f"{number}.png")
    images = ramp.transpose(2, 0, 1)[None] / np.float32(255)
    got = Session(int8(network, calibration=tmp_path), "cpu").run({"images": images})["output0"]
    np.testing.assert_allclose(got, dark2onnx.evaluate(network, images)["output0"], atol=0.07)


@needs_openvino
def test_a_quiet_channel_of_a_depthwise_input_keeps_its_detail(tmp_path):
    def edit(values):
        values[1], values[5:8] = values[1] / 15, values[5:8] / 15
        values[19:28] *= 15

    layers = conv(2, 1, "linear") + conv(2, 3, "linear", "groups=2")
    network, images = with_values(tmp_path, layers, edit), noise(1, 3, 12, 16)
    got = Session(int8(network, "openvino")).run({"images": images})["output0"]
    assert rms_error(got[:, 1], dark2onnx.evaluate(network, images)["output0"][:, 1]) < 0.03


@pytest.mark.parametrize("provider", PROVIDERS)
def test_no_two_products_can_overflow_16_bits(tmp_path, provider):
    model = int8(network_of(tmp_path, EVERY_KIND), provider)
    kernels = [numpy_helper.to_array(x) for x in model.graph.initializer if len(x.dims) == 4 and x.dims[1] > 1]
    largest = max(int(np.abs(kernel).max()) for kernel in kernels if kernel.dtype == np.int8)
    assert largest * 255 * 2 <= np.iinfo(np.int16).max


@needs_openvino
def test_openvino_is_right_without_vnni(tmp_path):
    def edit(values):  # the largest products that there can be
        values[:] = 0.1

    layers = conv(32, 3) + conv(32, 3, more="groups=32") + conv(32, 3) + conv(8)
    dark2onnx.save(int8(with_values(tmp_path, layers, edit), "openvino"), tmp_path / "model.onnx")
    command = [sys.executable, "-m", "dark2onnx", "verify", "model.onnx", "model.cfg", "--tolerance", "0.1"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, capture_output=True)
    assert done.returncode == 0, done


def test_rounding_keeps_the_sum_of_each_kernel():
    exact = np.random.default_rng(0).uniform(-60, 60, (8, 8, 3, 3)).astype(np.float32)
    whole, errors = _round_keeping_sums(exact.copy(), 64)
    np.testing.assert_allclose((whole - exact).sum(axis=(2, 3)).ravel(), errors, atol=1e-3)
    assert np.abs(errors).max() <= 0.5 and np.abs(whole - exact).max() < 1


def test_ranges_from_one_dark_picture_hold_on_livelier_ones(sample, tmp_path):
    Image.open(PICTURES / "scene-1.jpg").point(lambda value: value // 8).save(tmp_path / "dark.png")
    model = int8(sample, calibration=tmp_path / "dark.png")
    assert dark2onnx.verify(model, sample).passed
    assert dark2onnx.verify(model, sample, image=PICTURES / "scene-2.jpg").passed


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("factor", [1 / 8, 256])
def test_verify_catches_a_wrong_range(tmp_path, provider, factor):
    network = network_of(tmp_path, conv(8, 3) + conv(8, 3) + conv(8, 3) + head())
    model = int8(network, provider)
    quantiser = [node for node in model.graph.node if node.op_type == "QuantizeLinear"][2]
    scale = next(tensor for tensor in model.graph.initializer if tensor.name == quantiser.input[1])
    scale.raw_data = (numpy_helper.to_array(scale) * np.float32(factor)).tobytes()
    report = dark2onnx.verify(model, network)
    assert not report.passed and report.single_layer_error > 0.3

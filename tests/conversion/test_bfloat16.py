import numpy as np
import pytest
from helpers import PICTURES, checked, conv, head, network_of, with_values
from onnx import TensorProto, numpy_helper

import dark2onnx
from dark2onnx.base.errors import AccuracyError, OptionError
from dark2onnx.conversion.converter import build
from dark2onnx.runtime.providers import missing_for, provider_named
from dark2onnx.runtime.providers.openvino import openvino
from dark2onnx.runtime.providers.openvino_bfloat16 import use_bfloat16

pytestmark = pytest.mark.usefixtures("untimed")
IS_NATIVE = not missing_for("openvino") and provider_named("openvino").computes_in("bf16")
native = pytest.mark.skipif(not IS_NATIVE, reason="needs OpenVINO and a CPU with bfloat16")

LAYERS = (
    conv(8, 3, "mish")
    + conv(8, 3, more="groups=8")
    + "[shortcut] from=-2 [maxpool] size=2 stride=2 [upsample] [route] layers=-1,0"
    + conv(8, 1, "swish")
    + head()
)


def offset_network(folder):
    """Layer 1 adds an offset that swamps its signal in 8 bits of mantissa, and layer 2 removes it."""

    def edit(values):
        values[16:20] = 200
        values[36:40] = -200 * values[40:56].reshape(4, 4).sum(axis=1)

    return with_values(folder, conv(4) * 5, edit)


def kernels_in_openvino(model):
    """The kind and the element type of each kernel."""
    core = openvino().Core()
    typed = core.read_model(model.SerializeToString())
    assert use_bfloat16(core, typed)
    compiled = core.compile_model(typed, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    # A generator: on Windows, facts that outlive the core point into a library that is gone.
    facts = (operation.get_rt_info() for operation in compiled.get_runtime_model().get_ordered_ops())
    return [(fact["layerType"].astype(str), fact["runtimePrecision"].astype(str)) for fact in facts]


@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "nms", "input": "picture"}, {"size": "dynamic", "batch": "dynamic", "tap": [1]}, {"opset": 13}],
)
def test_the_file_runs_right_with_and_without_openvino(tmp_path, options):
    network = network_of(tmp_path, LAYERS)
    model = checked(network, precision="bf16", **options)
    assert [tensor.data_type for tensor in model.graph.initializer].count(TensorProto.BFLOAT16) == 4
    assert dark2onnx.verify(model, network).passed


@native
def test_openvino_computes_the_layers_in_bfloat16_and_decodes_in_float32(tmp_path):
    network = network_of(tmp_path, LAYERS)
    model = dark2onnx.convert(network, precision="bf16")
    assert [numbers for kind, numbers in kernels_in_openvino(model) if kind == "Convolution"] == ["bf16"] * 4
    report = dark2onnx.verify(model, network)
    assert report.provider == "openvino" and report.decoding_error < 1e-5 < report.single_layer_error


@native
def test_openvino_keeps_damaging_layers_in_float32(tmp_path):
    network = offset_network(tmp_path)
    model = dark2onnx.convert(network, precision="bf16")
    types = [numbers for kind, numbers in kernels_in_openvino(model) if kind == "Convolution"]
    assert types == ["bf16", "f32", "f32", "bf16", "bf16"]
    assert dark2onnx.verify(model, network).passed


def test_a_cpu_without_bfloat16_finds_the_damaging_layers_too(tmp_path, monkeypatch):
    monkeypatch.setattr(type(provider_named("openvino")), "computes_in", lambda self, precision: False)
    network = offset_network(tmp_path)
    assert build(network, precision="bf16").findings["float32"].startswith("layers 1, 2,")
    assert build(network, precision="bf16", max_loss=1).findings["float32"] == "only the decoding"
    with pytest.raises(AccuracyError, match="max_loss"):
        build(network, precision="bf16", max_loss=0)


def test_the_detections_hold(sample, sample_file):
    conversion = build(sample, precision="bf16", calibration=PICTURES)
    assert conversion.loss <= 0.05 and "4 pictures" in conversion.findings["checked"]
    exact, reduced = (dark2onnx.Detector(model).detect(PICTURES) for model in (sample_file, conversion.model))
    for want, got in zip(exact, reduced, strict=True):
        assert sorted(item.score for item in got) == pytest.approx(sorted(item.score for item in want), abs=0.03)


def test_verify_names_a_layer_whose_weights_are_a_tenth_off(tmp_path):
    network = network_of(tmp_path, LAYERS)
    model = dark2onnx.convert(network, precision="bf16")
    kernel = next(tensor for tensor in model.graph.initializer if list(tensor.dims) == [8, 16, 1, 1])
    right = numpy_helper.to_array(kernel)
    kernel.raw_data = (right.astype(np.float32) * 0.9).astype(right.dtype).tobytes()
    report = dark2onnx.verify(model, network)
    assert not report.passed and report.first_difference.layer == 6


@pytest.mark.parametrize(("options", "cause"), [({"tune": "cuda"}, "no bf16"), ({"opset": 12}, "13")])
def test_what_cannot_work_is_refused(sample, options, cause):
    with pytest.raises(OptionError, match=cause):
        dark2onnx.convert(sample, precision="bf16", **options)

import numpy as np
import onnx
import pytest
from helpers import PICTURES, checked, conv, head, network_of, operators, with_values
from onnx import TensorProto, numpy_helper

import dark2onnx
from dark2onnx.base.errors import AccuracyError, OptionError
from dark2onnx.conversion.converter import build
from dark2onnx.conversion.precision.calibration import Calibration
from dark2onnx.detection.evaluation import measure_accuracy
from dark2onnx.model.tensors import inputs_of, outputs_of

pytestmark = pytest.mark.usefixtures("untimed")


def input_types(model, operator):
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*inferred.value_info, *inferred.input)}
    return [types[node.input[0]] for node in model.graph.node if node.op_type == operator]


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "none"},
        {"tune": "cpu", "tap": [3]},
        {"tune": "cuda", "batch": 2},
        {"layout": "nms", "input": "picture"},
        {"size": "dynamic", "batch": "dynamic"},
    ],
)
def test_float16_keeps_the_ends_and_the_decoding_in_float32(sample, options):
    model = checked(sample, precision="fp16", **options)
    assert set(input_types(model, "Conv")) == {TensorProto.FLOAT16}
    assert set(input_types(model, "Exp")) == {TensorProto.FLOAT}
    assert np.float16 not in [tensor.dtype for tensor in (*inputs_of(model), *outputs_of(model))]


def test_float16_keeps_the_detections(sample, sample_file):
    exact, half = (
        dark2onnx.Detector(model).detect(PICTURES)
        for model in (sample_file, dark2onnx.convert(sample, precision="fp16"))
    )
    for want, got in zip(exact, half, strict=True):
        assert sorted(item.score for item in got) == pytest.approx(sorted(item.score for item in want), abs=0.02)


def test_a_variance_beyond_float16_is_folded_first(tmp_path):
    def edit(values):
        values[12:16], values[16:28] = 2.7e6, values[16:28] * 1600

    network = with_values(tmp_path, conv(4, more="batch_normalize=1") + head(), edit)
    assert set(input_types(checked(network, precision="fp16", tune="none"), "Conv")) == {TensorProto.FLOAT16}


def test_layers_that_would_overflow_stay_float32(tmp_path):
    def edit(values):
        values[4:16], values[20:36] = values[4:16] * 3e4, values[20:36] / 3e4

    model = checked(with_values(tmp_path, conv(4) + conv(4) + head(), edit), precision="fp16")
    assert input_types(model, "Conv") == [TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.FLOAT16]


def test_layers_whose_rounding_matters_stay_float32(tmp_path):
    """A large offset that the next layer removes loses the signal in float16, which the CPU provider would not show."""

    def edit(values):
        values[:4] = 4000
        values[16:20] = -4000 * values[20:36].reshape(4, 4).sum(axis=1)

    network = with_values(tmp_path, conv(4) + conv(4) + conv(4) + conv(4), edit)
    assert build(network, precision="fp16").findings["float32"].startswith("layers 0, 1,")


@pytest.mark.parametrize(("tune", "activations"), [("cpu", TensorProto.UINT8), ("tensorrt", TensorProto.INT8)])
def test_int8_keeps_the_accuracy(sample, sample_file, fresh_pictures, tune, activations):
    model = checked(sample, precision="int8", calibration=PICTURES, tune=tune)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    zeros = [constants[node.input[2]] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert {zero.data_type for zero in zeros} == {activations}
    assert tune == "cpu" or not any(numpy_helper.to_array(zero) for zero in zeros)
    kernels = [node for node in model.graph.node if node.op_type == "DequantizeLinear" and node.input[0] in constants]
    assert len(kernels) >= 10 and all(
        constants[node.input[1]].dims[0] == constants[node.input[0]].dims[0] for node in kernels
    )
    assert measure_accuracy(model, fresh_pictures).map50 > measure_accuracy(sample_file, fresh_pictures).map50 - 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "raw"},
        {"layout": "nms", "input": "picture"},
        {"batch": "dynamic", "size": "dynamic"},
        {"batch": 2, "input": "uint8", "tap": [1]},
    ],
)
def test_int8_with_other_options(sample, options):
    assert "QuantizeLinear" in operators(checked(sample, precision="int8", calibration=PICTURES, **options))


def test_int8_says_when_no_layer_qualifies(tmp_path):
    with pytest.raises(OptionError, match="only convolutions that feed another"):
        dark2onnx.convert(network_of(tmp_path, head()), precision="int8", calibration=PICTURES)


def test_the_most_damaging_layer_returns_to_float(tmp_path):
    def edit(values):
        values[32], values[40:104] = 3000, values[40:104] * (np.arange(64) % 8 > 0)
        values[112:176] *= np.arange(64) % 8 > 0  # so one huge channel of layer 1 is never read

    network = with_values(tmp_path, conv(8) + conv(8) + conv(8) + conv(8) + conv(8), edit)
    options = {"precision": "int8", "calibration": PICTURES}
    assert build(network, **options, max_loss=1).findings["float32"].startswith("layer 4,")
    assert build(network, **options).findings["float32"].startswith("layers 1, 2, 4,")
    with pytest.raises(AccuracyError, match="max_loss"):
        build(network, **options, max_loss=0)


def test_a_list_file_gives_the_same_bytes_as_its_folder(tmp_path):
    network = network_of(tmp_path, conv(8, 3) + conv(8) + head())
    (tmp_path / "train.txt").write_text("".join(f"{path}\r\n" for path in sorted(PICTURES.glob("*.jpg"))))
    models = [
        dark2onnx.convert(network, precision="int8", calibration=source, threads=threads)
        for source, threads in ((PICTURES, 1), (tmp_path / "train.txt", 2))
    ]
    assert models[0].SerializeToString() == models[1].SerializeToString()


def test_all_candidates_of_a_search_share_one_calibration(tmp_path, monkeypatch):
    runs = []
    statistics = Calibration.statistics
    monkeypatch.setattr(Calibration, "statistics", lambda *arguments: runs.append(1) or statistics(*arguments))
    network = network_of(tmp_path, conv(8, 3) + conv(8) + head())
    conversion = build(network, tune="auto", precision="auto", calibration=PICTURES, provider="cpu")
    assert "int8" in {candidate.precision for candidate in conversion.candidates} and len(runs) == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "auto", "calibration": PICTURES}, 'tune="auto"'),
        ({"precision": "auto", "tune": "auto"}, "needs calibration"),
        ({"precision": "fp16", "max_loss": 0.1}, "no effect"),
    ],
)
def test_options_that_do_not_go_together_are_refused(sample, options, cause):
    with pytest.raises(OptionError, match=cause):
        build(sample, **options)


@pytest.mark.parametrize("log_size", [-30, 30])
def test_boxes_are_compared_as_detect_gives_them(tmp_path, log_size):
    """The rounding changes these sizes, but they stay under a pixel or beyond the picture."""

    def edit(values):
        bias, kernel = values[-70:-56].reshape(2, 7), values[-56:].reshape(2, 7, 4)
        bias[:, 2:4], bias[:, 4:] = log_size, 9
        kernel[:, :2], kernel[:, 2:4], kernel[:, 4:] = 0, kernel[:, 2:4] * 10, 0

    network = with_values(tmp_path, conv(4, 3, "linear") + head(), edit)
    conversion = build(network, precision="bf16")
    assert (
        conversion.findings["float32"] == "only the decoding"
        and conversion.loss == 0
        and "found" in conversion.findings
    )

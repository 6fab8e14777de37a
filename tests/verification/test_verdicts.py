"""`verify` passes a right model of the source that it was given, and no other."""

import json
import struct
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import plant_faults
import psutil
import pytest
from helpers import DATA, PICTURES, SAMPLE, cli, conv, network_of
from onnx import numpy_helper

import dark2onnx
from dark2onnx.model.precisions import PRECISIONS
from dark2onnx.runtime.session import Session
from dark2onnx.verification import verifier

WEIGHTS = SAMPLE.with_suffix(".weights").read_bytes()
OTHER_HEADER = struct.pack("<iiiQ", 0, 2, 5, 1234)
# The table in docs/verification.md.
SMALLEST_FAULTS = {
    "float32": {"scaled": 0.001, "bias": 0.001, "slope": 0.001, "anchor": 0.001, "scale_x_y": 0.005},
    "float16": {"scaled": 0.001, "bias": 0.001, "slope": 0.1, "anchor": 0.001, "scale_x_y": 0.005},
    "bfloat16": {"scaled": 0.001, "bias": 0.001, "slope": 0.005, "anchor": 0.001, "scale_x_y": 0.005},
    "INT8": {"scaled": 0.001, "bias": 0.1, "slope": 0.005, "anchor": 0.001, "scale_x_y": 0.005},
}


@pytest.fixture(scope="module", params=plant_faults.FORMS)
def converted(request, sample):
    return request.param, plant_faults.convert(sample, request.param, PICTURES)


def saved(tmp_path, values):
    (tmp_path / "other.weights").write_bytes(OTHER_HEADER + values.astype("<f4").tobytes())
    return dark2onnx.load(SAMPLE, tmp_path / "other.weights")


def test_each_planted_fault_is_caught_at_its_documented_size(sample, converted):
    form, model = converted
    assert not plant_faults.is_caught(model, sample, "scaled", 0, seed=0)
    sizes = SMALLEST_FAULTS[form.split()[0]] | {"zeroed": 1, "swapped": 1}
    first_seed = 10 * list(plant_faults.FORMS).index(form)
    for seed, (fault, size) in enumerate(sizes.items(), first_seed):
        assert plant_faults.is_caught(model, sample, fault, size, seed), fault


def test_only_the_same_values_pass_whatever_their_header(tmp_path, converted):
    _, model = converted
    values = np.frombuffer(WEIGHTS[20:], "<f4").copy()
    report = dark2onnx.verify(model, saved(tmp_path, values), provider="cpu")
    assert report.passed and not report.notes
    values[5000] = np.nextafter(values[5000], np.float32(9))
    report = dark2onnx.verify(model, saved(tmp_path, values), provider="cpu")
    assert not report.passed and "converted from other weights" in report.causes[0]


@pytest.mark.parametrize("form", ["bfloat16", "INT8 for OpenVINO"])
def test_a_file_without_a_checksum_is_told_from_a_neighbour_by_its_weights(sample, tmp_path, form):
    model = plant_faults.convert(sample, form, PICTURES)
    (facts,) = (entry for entry in model.metadata_props if entry.key == "dark2onnx.network")
    facts.value = json.dumps(json.loads(facts.value) | {"weights_checksum": None})
    values = np.frombuffer(WEIGHTS[20:], "<f4")
    report = dark2onnx.verify(model, saved(tmp_path, values), provider="cpu")
    assert report.passed and report.kernels_compared == 14
    report = dark2onnx.verify(
        model, saved(tmp_path, values * np.random.default_rng(0).uniform(0.9999, 1.0001, len(values))), provider="cpu"
    )
    assert not report.passed and "weights are not the source's" in report.faults[0]


def test_one_edited_bias_of_an_int8_head_is_caught(sample):
    model = plant_faults.convert(sample, "INT8 for OpenVINO", PICTURES)
    head = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    tensor = next(item for item in model.graph.initializer if item.name == head.input[2])
    biases = numpy_helper.to_array(tensor).copy()
    biases[4] += 0.3
    tensor.raw_data = biases.tobytes()
    report = dark2onnx.verify(model, sample, provider="cpu")
    assert not report.passed and head.name.startswith(f"{report.first_difference.layer}_")


def test_a_runtime_that_is_wrong_only_when_it_fuses_layers_fails(sample, monkeypatch):
    model = plant_faults.convert(sample, "INT8 for TensorRT", PICTURES)

    def session(given, expose=(), **options):
        copy = onnx.ModelProto()
        copy.CopyFrom(given)
        if "7_convolutional/mish" not in expose:
            kernel = next(item for item in copy.graph.initializer if item.name[:2] == "7_" and len(item.dims) == 4)
            kernel.raw_data = (numpy_helper.to_array(kernel) * 0.7).astype(np.int8).tobytes()
        return Session(copy, expose=expose, **options)

    monkeypatch.setattr(verifier, "Session", session)
    report = dark2onnx.verify(model, sample)
    assert not report.passed and "computes them wrongly together" in report.faults[0]


def test_signed_int8_after_a_concat_is_right_on_openvino(sample):
    model = plant_faults.convert(sample, "INT8 for TensorRT", PICTURES)
    assert dark2onnx.verify(model, sample, provider="openvino").passed


@pytest.mark.parametrize("made_for", ["openvino", "cpu"])
@pytest.mark.parametrize("bias", ["as written", "zeros", "none"])
def test_int8_after_a_layer_without_a_bias_is_right_on_openvino(made_for, bias):
    network = dark2onnx.load(DATA / "layers" / "conv_antialiasing2" / "model.cfg", fork="alexeyab")
    options = {"batch": "dynamic", "input": "uint8", "calibration": PICTURES, "max_loss": 1}
    model = dark2onnx.convert(network, precision="int8", provider=made_for, **options)
    blur = [node for node in model.graph.node if node.op_type == "Conv"][1]
    for tensor in model.graph.initializer:
        if bias == "zeros" and tensor.name == blur.input[2]:  # as 0.2.0 wrote it
            tensor.raw_data = bytes(len(tensor.raw_data))
    if bias == "none":
        del blur.input[2]
    assert dark2onnx.verify(model, network, provider="openvino").passed


@pytest.mark.parametrize("layout", ["default", "deepstream"])
def test_bfloat16_is_allowed_the_rounding_that_the_oracle_shows(sample, monkeypatch, layout):
    model = dark2onnx.convert(sample, precision="bf16", calibration=PICTURES, max_loss=1, layout=layout)
    monkeypatch.setitem(PRECISIONS, "bf16", replace(PRECISIONS["bf16"], tolerance=1e-3))
    report = dark2onnx.verify(model, sample, provider="cpu")
    assert report.passed and 1e-3 < report.tolerance < 0.2 and "rounding each layer" in report.notes[-1]
    assert not dark2onnx.verify(model, sample, provider="cpu", tolerance=1e-3).passed


@pytest.mark.parametrize("layout", ["default", "raw"])
def test_a_network_that_amplifies_float32_rounding_is_judged_layer_by_layer(layout):
    network = dark2onnx.load(DATA / "yolov7" / "lite-c" / "model.pt", size=128)
    model = dark2onnx.convert(network, layout=layout)
    report = dark2onnx.verify(model, network, provider="cpu")
    assert report.passed and report.tolerance > 1e-3 and report.single_layer_error < 1e-5
    assert "last bit" in report.notes[-1]
    assert not dark2onnx.verify(model, network, provider="cpu", tolerance=1e-4).passed
    assert plant_faults.is_caught(model, network, "scaled", 0.001, seed=0)


def test_a_check_that_cannot_fit_is_refused_at_once(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**8))
    arguments = ("--size", "640", "--batch", "16", "--verify", "-o", tmp_path / "m.onnx")
    status, _, err = cli(capsys, "convert", SAMPLE, *arguments)
    assert status == 2 and "GB of memory" in " ".join(err.split()) and not (tmp_path / "m.onnx").exists()
    network = network_of(tmp_path, conv(2))
    model = dark2onnx.convert(network, input="picture", batch=8)
    assert dark2onnx.verify(model, network).passed
    with pytest.raises(dark2onnx.Dark2OnnxError, match="GB of memory"):
        dark2onnx.verify(model, network, image=np.zeros((2000, 2000, 3), np.uint8))

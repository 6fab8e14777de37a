import ast
import subprocess
import sys

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE, assert_close, checked, conv, head, network_of, noise, run

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.model.metadata import info_of, properties_of
from dark2onnx.model.tensors import inputs_of, outputs_of
from dark2onnx.runtime.ort import onnxruntime


def shapes(tensors):
    return {tensor.name: tensor.shape for tensor in tensors}


@pytest.mark.parametrize(
    ("layout", "outputs"),
    [
        ("default", {"output0": (1, 7, 1800)}),
        ("nms", {"output0": (1, 300, 6), "truncated": (1, 1)}),
        ("opencv", {"yolo_0": (360, 8), "yolo_1": (1440, 8)}),
        ("raw", {"head0": (1, 24, 10, 12), "head1": (1, 24, 20, 24)}),
        ("boxes-confs", {"boxes": (1, 1800, 1, 4), "confs": (1, 1800, 3)}),
        ("deepstream", {"output": (1, 1800, 6)}),
    ],
)
@pytest.mark.parametrize("kind", ["float", "uint8", "picture"])
def test_every_layout_with_every_input(sample, layout, outputs, kind):
    model = checked(sample, layout=layout, input=kind)
    assert shapes(outputs_of(model)) == outputs
    assert (model.ir_version, [entry.version for entry in model.opset_import]) == (8, [17])


@pytest.mark.parametrize("tune", ["none", "portable", "cpu", "cuda", "tensorrt"])
@pytest.mark.parametrize(
    "options",
    [{"batch": 3, "tap": [2, 5]}, {"batch": "dynamic", "size": "dynamic", "layout": "nms", "max_candidates": 256}],
)
def test_tunings(sample, tune, options):
    checked(sample, tune=tune, **options)


def test_layouts_hold_the_same_boxes(sample):
    x = noise(1, 3, 160, 192)
    rows = run(dark2onnx.convert(sample), x)["output0"][0].T
    corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    assert_close(
        run(dark2onnx.convert(sample, layout="boxes-confs"), x)["boxes"][0, :, 0] * [192, 160, 192, 160], corners
    )
    best = np.column_stack([corners, rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)])
    assert_close(run(dark2onnx.convert(sample, layout="deepstream"), x)["output"][0], best)


def test_a_dynamic_size_equals_converting_at_that_size():
    x = noise(1, 3, 96, 320)
    dynamic, fixed = (dark2onnx.convert(dark2onnx.load(SAMPLE, size=size)) for size in ("dynamic", (320, 96)))
    assert_close(run(dynamic, x)["output0"], run(fixed, x)["output0"])


@pytest.mark.parametrize(
    "layers", ["[connected] output=2", "[crop] crop_width=4 crop_height=4", conv(4, more="coordconv=1")]
)
def test_a_dynamic_size_is_refused_where_a_layer_is_tied_to_one(tmp_path, layers):
    with pytest.raises(Dark2OnnxError, match="is not possible: layer 0"):
        network_of(tmp_path, layers, size="dynamic")


def test_dynamic_yolov2_and_classifier(tmp_path):
    region = conv(14, 1, "linear") + "[region] num=2 classes=2 softmax=1 anchors=1,2,3,1"
    for layers in (conv(4) + "[reorg] stride=2" + region, conv(5, 3) + "[avgpool] [softmax]"):
        checked(network_of(tmp_path, layers, size="dynamic"), tap=[2])


def test_a_dynamic_batch_is_unnamed_on_outputs(sample):
    model = dark2onnx.convert(sample, batch="dynamic")
    assert (inputs_of(model)[0].shape[0], outputs_of(model)[0].shape[0]) == ("batch", "?")
    assert onnxruntime().InferenceSession(model.SerializeToString()).get_outputs()[0].shape[0] != "batch"


def test_names_of_inputs_and_outputs(sample):
    model = checked(sample, layout="boxes-confs", input_name="frame", output_names=["confs", "boxes"])
    assert list(shapes(outputs_of(model)).items()) == [("confs", (1, 1800, 3)), ("boxes", (1, 1800, 1, 4))]
    assert list(shapes(outputs_of(checked(sample, output_names=["found"])))) == ["found"]


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "fast"},
        {"batch": 0},
        {"batch": 1.5},
        {"tap": [99]},
        {"tap": [-1]},
        {"size": "big"},
        {"size": (200, 170)},
        {"score_threshold": 25},
        {"score_threshold": float("nan")},
        {"precision": "int8"},
        {"precision": "int8", "tune": "cuda", "calibration": PICTURES},
        {"input": "picture", "size": "dynamic"},
        {"output_names": ["a", "b"]},
        {"output_names": ["images"]},
        {"layout": "boxes-confs", "output_names": ["confs", "other"]},
        {"input_name": ""},
        {"input_name": "0_convolutional/Conv"},
        {"cpu_block": 12},
    ],
)
def test_bad_options(sample, options):
    with pytest.raises(Dark2OnnxError):
        dark2onnx.convert(sample, **options)


def test_the_same_bytes_in_another_process_and_the_network_is_unchanged(sample, tmp_path):
    x = noise(1, 3, 160, 192)
    before = dark2onnx.evaluate(sample, x)["output0"]
    for name, options in {
        "a": {"tune": "cpu", "cpu_block": 8, "layout": "nms"},
        "b": {"precision": "int8", "calibration": PICTURES},
    }.items():
        flags = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", str(value))]
        subprocess.run(
            [sys.executable, "-m", "dark2onnx", "convert", SAMPLE, "-o", tmp_path / name, *flags], check=True
        )
        assert (tmp_path / name).read_bytes() == dark2onnx.convert(sample, **options).SerializeToString()
    assert_close(dark2onnx.evaluate(sample, x)["output0"], before, 0)


def test_an_interrupted_save_leaves_the_earlier_file(sample, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    target, model = tmp_path / "model.onnx", dark2onnx.convert(sample)
    target.write_bytes(b"earlier")
    monkeypatch.setattr("pathlib.Path.replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dark2onnx.save(model, target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_names_stay_text_in_the_metadata(tmp_path):
    names = ('it\'s "x" \\ {0}', "__import__('os') 猫")
    (tmp_path / "model.names").write_text("\n".join(names), encoding="utf-8")
    model = dark2onnx.convert(network_of(tmp_path, head()))
    properties = properties_of(model)
    assert tuple(ast.literal_eval(properties["names"]).values()) == info_of(model).names == names
    assert ast.literal_eval(properties["imgsz"]) == [12, 16]
    assert not any(str(tmp_path) in value for value in properties.values())


def test_the_oracle_refuses_input_that_it_would_misread(sample):
    for images in (np.zeros((1, 3, 160, 192), np.uint8), noise(3, 160, 192), noise(1, 3, 192, 160)):
        with pytest.raises(Dark2OnnxError, match="images must be"):
            dark2onnx.evaluate(sample, images)

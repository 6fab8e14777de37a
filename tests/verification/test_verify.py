from functools import partial

import numpy as np
import onnx
import pytest
from helpers import PICTURES, SAMPLE, conv, head, network_of, with_values
from onnx import numpy_helper

import dark2onnx
from dark2onnx.model.plan import BuildPlan
from dark2onnx.verification import layers
from dark2onnx.verification.comparison import detections_error, error
from dark2onnx.verification.feeds import make_feeds


def change(model, chosen, edit):
    inner = [item for node in model.graph.node for attribute in node.attribute for item in attribute.g.initializer]
    tensor = max(filter(chosen, [*model.graph.initializer, *inner]), key=lambda item: np.prod(item.dims))
    tensor.raw_data = edit(numpy_helper.to_array(tensor)).astype(np.float32).tobytes()
    return model


def of_layer(index):
    return lambda tensor: tensor.name.startswith(f"{index}_") and tensor.data_type == onnx.TensorProto.FLOAT


@pytest.mark.parametrize(
    "options", [{}, {"tune": "cpu", "cpu_block": 8}, {"tune": "none"}, {"layout": "raw"}, {"layout": "nms", "batch": 2}]
)
def test_a_kernel_changed_by_2_percent_is_traced_to_its_layer(sample, options):
    convolutions = [layer for layer in sample.layers if layer.kind == "convolutional"]
    for layer in convolutions if not options else convolutions[1::3] + convolutions[-1:]:
        report = dark2onnx.verify(
            change(dark2onnx.convert(sample, **options), of_layer(layer.index), lambda x: x * 1.02), sample
        )
        assert not report.passed
        assert (report.first_difference.layer, report.first_difference.line) == (layer.index, layer.line)


def test_a_wrong_layer_is_caught_behind_a_softmax_that_hides_it(tmp_path):
    network = network_of(tmp_path, conv(8) + "[avgpool]" + conv(4000, 1, "linear") + "[softmax]")
    report = dark2onnx.verify(change(dark2onnx.convert(network), of_layer(0), lambda x: x * 1.02), network)
    assert report.errors["output0"] < report.tolerance
    assert not report.passed and report.first_difference.layer == 0


def test_a_wrong_epsilon_is_caught(sample):
    model = dark2onnx.convert(sample, tune="none")
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            node.attribute[0].f = 1e-6
    assert not dark2onnx.verify(model, sample).passed


def test_nan_never_passes(sample):
    model = change(dark2onnx.convert(sample), of_layer(0), lambda x: x * np.nan)
    assert not dark2onnx.verify(model, sample, tolerance=1e30).passed
    assert error(np.array([np.inf]), np.array([np.inf])) == np.inf


@pytest.mark.parametrize("tune", ["portable", "tensorrt"])
def test_a_wrong_nms_tail_is_caught_on_a_picture_with_nothing_in_it(sample, tune):
    model = dark2onnx.convert(sample, layout="nms", tune=tune, max_candidates=256, tap=[0])
    blank = np.full((50, 50, 3), 128, np.uint8)
    assert dark2onnx.verify(model, sample, image=blank).passed
    change(model, lambda tensor: tensor.raw_data == np.float32(0.45).tobytes(), lambda x: x + 0.1)
    assert not dark2onnx.verify(model, sample, image=blank).passed


def test_detections_are_compared_as_sets():
    rows = np.array([[[0, 0, 5, 5, 0.9, 78], [9, 9, 20, 20, 0.9, 2], [0] * 6]], np.float32)
    relabelled = rows + np.array([0, 0, 0, 0, 0, 1]) * (rows[..., 5:] == 78)
    assert detections_error(rows[:, [1, 0, 2]], rows, (32, 32)) == 0
    assert detections_error(rows[:, [0, 0, 2]], rows, (32, 32)) > 0.1
    assert detections_error(relabelled, rows, (32, 32)) > 0.1


def test_the_items_of_a_batch_differ(sample):
    for pictures in ([], [PICTURES / "scene-1.jpg"]):
        images = next(make_feeds(sample, BuildPlan(batch=3), pictures))["images"]
        assert len({item.tobytes() for item in images}) == 3


def test_the_network_follows_the_size_and_resize_rule_of_the_model(sample):
    model = dark2onnx.convert(sample, size=(96, 64), resize="letterbox", input="picture")
    assert dark2onnx.verify(model, sample, image=PICTURES).inputs == 4
    assert dark2onnx.verify(model, sample).passed


def test_another_network_is_refused_or_fails(sample, tmp_path):
    with pytest.raises(dark2onnx.Dark2OnnxError, match="not made from this network"):
        dark2onnx.verify(dark2onnx.convert(sample), network_of(tmp_path, conv(2)))
    report = dark2onnx.verify(dark2onnx.convert(network_of(tmp_path, conv(3))), network_of(tmp_path, conv(2)))
    assert not report.passed and "another cfg" in report.notes[0]


@pytest.mark.parametrize(
    "options", [{"precision": "fp16"}, {"precision": "int8", "calibration": PICTURES, "layout": "nms"}]
)
def test_wrong_decoding_is_caught_at_reduced_precision(sample, tmp_path, options):
    (tmp_path / "m.cfg").write_text(SAMPLE.read_text().replace("scale_x_y=1.5", "scale_x_y=1.3"))
    model = dark2onnx.convert(dark2onnx.load(tmp_path / "m.cfg", SAMPLE.with_suffix(".weights")), **options)
    report = dark2onnx.verify(model, sample)
    assert report.errors["output0"] < report.tolerance and not report.passed


@pytest.mark.parametrize("options", [{}, {"tune": "tensorrt", "batch": 2, "input": "uint8"}])
def test_wrong_int8_weights_are_traced_to_their_layer(sample, options, monkeypatch):
    model = dark2onnx.convert(sample, precision="int8", calibration=PICTURES, **options)
    kernels = [tensor for tensor in model.graph.initializer if len(tensor.dims) == 4 and tensor.dims[0] > 1]
    assert {tensor.data_type for tensor in kernels} == {onnx.TensorProto.INT8, onnx.TensorProto.FLOAT}
    for kernel in kernels[::2] + kernels[-1:]:
        right = numpy_helper.to_array(kernel)
        kernel.raw_data = (right * 0.6).astype(right.dtype).tobytes()
        report = dark2onnx.verify(model, sample)
        assert not report.passed and kernel.name.startswith(f"{report.first_difference.layer}_")
        kernel.raw_data = right.tobytes()
    monkeypatch.setattr(layers, "in_groups", partial(layers.in_groups, most_bytes=100_000))
    report = dark2onnx.verify(model, sample)
    assert report.passed and 0 < report.weight_error < 0.03


def test_an_int8_pair_with_two_scales_is_caught(sample):
    model = dark2onnx.convert(sample, precision="int8", calibration=PICTURES)
    last = [node for node in model.graph.node if node.op_type == "QuantizeLinear"][-1]
    scale = next(numpy_helper.to_array(tensor) for tensor in model.graph.initializer if tensor.name == last.input[1])
    model.graph.initializer.append(numpy_helper.from_array(scale * np.float32(1.25), "other"))
    last.input[1] = "other"
    report = dark2onnx.verify(model, sample)
    assert not report.passed and last.name.startswith(f"{report.first_difference.layer}_")


@pytest.mark.parametrize("layout", ["default", "boxes-confs", "nms"])
@pytest.mark.parametrize(("objectness", "passes"), [(-30, True), (0, False)])
def test_int8_may_move_only_the_boxes_that_nobody_sees(tmp_path, layout, objectness, passes):
    def edit(values):
        bias, kernel = values[-70:-56].reshape(2, 7), values[-56:].reshape(2, 7, 4)
        bias[:, 4], kernel[:, 2:4] = objectness, kernel[:, 2:4] * 16

    network = with_values(tmp_path, conv(4, 3, "linear") + head(), edit)
    model = dark2onnx.convert(network, precision="int8", calibration=PICTURES, max_loss=1, layout=layout)
    assert dark2onnx.verify(model, network).passed == passes


def test_one_picture_still_tries_two_sizes(sample):
    model = dark2onnx.convert(sample, size="dynamic")
    for dim, length in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], (160, 192), strict=True):
        dim.dim_value = length
    with pytest.raises(dark2onnx.Dark2OnnxError, match="could not run"):
        dark2onnx.verify(model, sample, image=PICTURES / "scene-1.jpg")


def test_external_weights_come_from_beside_the_model(sample, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    onnx.save(dark2onnx.convert(sample), tmp_path / "sub" / "m.onnx", save_as_external_data=True, location="w")
    assert dark2onnx.verify(tmp_path / "sub" / "m.onnx", sample).passed
    good = (tmp_path / "sub" / "w").rename(tmp_path / "w")
    (tmp_path / "sub" / "w").write_bytes(bytes(good.stat().st_size))
    monkeypatch.chdir(tmp_path)
    assert not dark2onnx.verify(tmp_path / "sub" / "m.onnx", sample).passed


def test_a_model_that_no_longer_matches_its_metadata(sample):
    model = dark2onnx.convert(sample)
    model.graph.input[0].name = model.graph.node[0].input[0] = "renamed"
    with pytest.raises(dark2onnx.Dark2OnnxError, match="no longer has images"):
        dark2onnx.verify(model, sample)

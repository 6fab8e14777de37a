"""`verify` covers what decides the detections besides the numbers."""

import numpy as np
import pytest
from helpers import PICTURES, cli, conv, head, network_of
from onnx import numpy_helper

import dark2onnx


@pytest.mark.parametrize(
    ("layers", "fault"),
    [
        ("letter_box=1" + head(), "resize rule has fit = stretch, but the source's has letterbox"),
        (head(more="nms_kind=greedynms"), "NMS rule has distance_power = None, but the source's has 0.6"),
    ],
)
def test_a_rule_unlike_the_source_s_fails(capsys, tmp_path, layers, fault):
    dark2onnx.save(dark2onnx.convert(network_of(tmp_path, head())), tmp_path / "m.onnx")
    report = dark2onnx.verify(tmp_path / "m.onnx", network_of(tmp_path, layers))
    assert not report.passed and report.faults == [f"the model's {fault}"]
    status, out, _ = cli(capsys, "verify", tmp_path / "m.onnx", tmp_path / "model.cfg")
    assert status == 1 and fault in " ".join(out.split())


def test_a_fit_that_the_user_chose_passes(tmp_path):
    network = network_of(tmp_path, head())
    assert dark2onnx.verify(dark2onnx.convert(network, resize="letterbox", input="picture"), network).passed


def test_a_raw_file_with_other_anchors_fails(tmp_path):
    model = dark2onnx.convert(network_of(tmp_path, head()), layout="raw")
    report = dark2onnx.verify(model, network_of(tmp_path, head().replace("3,4", "3,5")))
    assert not report.passed and "anchors" in report.faults[0] and report.decoding_error > 1e-3


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"max_candidates": 3}, "max_candidates"),
        ({"tune": "cuda", "nms_rounds": 1}, "nms_rounds"),
        ({"score_threshold": 0.0}, "max_detections"),
    ],
)
def test_a_cut_list_fails_on_the_user_s_pictures_and_is_noted_on_ours(sample, options, flag):
    model = dark2onnx.convert(sample, layout="nms", **options)
    report = dark2onnx.verify(model, sample, image=PICTURES / "scene-1.jpg")
    assert not report.passed and flag in report.faults[0] and max(report.errors.values()) < 1e-4
    report = dark2onnx.verify(model, sample)
    assert report.passed and flag in report.notes[-1]


def test_a_limit_that_was_asked_for_is_no_cut(sample):
    report = dark2onnx.verify(dark2onnx.convert(sample, layout="nms", max_detections=2), sample, image=PICTURES)
    assert report.passed and not report.notes


def test_a_model_cannot_excuse_missing_rows_with_a_cut_that_did_not_happen(sample):
    model, small = (dark2onnx.convert(sample, layout="nms", max_candidates=room) for room in (1000, 2))
    model.graph.CopyFrom(small.graph)
    assert not dark2onnx.verify(model, sample).passed


@pytest.mark.parametrize("filters", [2, 74], ids=["objectness", "classes"])
def test_both_convolutions_of_a_gated_head_are_checked_where_nothing_is_found(tmp_path, filters):
    network = network_of(tmp_path, conv(8, 3) + head(32))
    model = dark2onnx.convert(network, layout="nms", score_threshold=0.99)
    assert dark2onnx.verify(model, network).passed
    (kernel,) = (tensor for tensor in model.graph.initializer if tensor.dims == [filters, 8, 1, 1])
    kernel.raw_data = (numpy_helper.to_array(kernel) * np.float32(1.05)).tobytes()
    assert not dark2onnx.verify(model, network).passed


@pytest.mark.parametrize("tune", ["portable", "cuda"])
@pytest.mark.parametrize(
    "other", [{"iou_threshold": 0.44}, {"iou_threshold": 0.46}, {"score_threshold": 0.945}, {"score_threshold": 0.955}]
)
def test_nms_with_other_thresholds_than_it_records_fails(tmp_path, tune, other):
    network = network_of(tmp_path, head(more="nms_kind=greedynms"))
    options = {"layout": "nms", "tune": tune, "score_threshold": 0.95}
    model = dark2onnx.convert(network, **options)
    assert dark2onnx.verify(model, network).passed
    model.graph.CopyFrom(dark2onnx.convert(network, **options | other).graph)
    assert not dark2onnx.verify(model, network).passed


def test_nms_for_other_classes_fails_with_the_cause(tmp_path):
    model = dark2onnx.convert(network_of(tmp_path, head(2)), layout="nms")
    report = dark2onnx.verify(model, network_of(tmp_path, head(3)))
    assert not report.passed and "the source has 3 classes" in report.faults[0]

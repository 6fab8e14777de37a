import json
from typing import get_args

import numpy as np
import onnx
import pytest
from helpers import PICTURES, assert_close, checked, conv, head, network_of, noise, run, with_values

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.compiler.lowering.layouts import BUILDERS
from dark2onnx.model.layouts import LAYOUTS, LayoutName
from dark2onnx.model.metadata import info_of, properties_of
from dark2onnx.model.readable import readable
from dark2onnx.oracle.layouts import REFERENCES
from dark2onnx.verification.comparison import MEASURES

DETECTOR_LAYOUTS = [name for kind, name in LAYOUTS if kind == "candidates"]


def test_no_layout_is_missing_a_part(sample):
    assert sorted(DETECTOR_LAYOUTS) == sorted(get_args(LayoutName))
    assert BUILDERS.keys() == REFERENCES.keys() == {key for key, layout in LAYOUTS.items() if layout.outputs}
    for layout in LAYOUTS.values():
        assert layout.outputs or layout.passes_on
        assert all(output.shape and output.meaning and output.measure in MEASURES for output in layout.outputs)
    for name in DETECTOR_LAYOUTS:
        assert info_of(readable(dark2onnx.convert(sample, layout=name))).layout.read


@pytest.mark.parametrize("layout", DETECTOR_LAYOUTS)
@pytest.mark.parametrize("options", [{}, {"input": "picture", "batch": 2}, {"size": "dynamic", "batch": "dynamic"}])
def test_every_layout_gives_the_same_detections(tmp_path, layout, options):
    """Here most boxes keep both their classes, which the deepstream layout's own output cannot hold."""
    network, picture = network_of(tmp_path, conv(4, 3) + head()), PICTURES / "scene-1.jpg"
    want = dark2onnx.Detector(dark2onnx.convert(network, score_threshold=0.3)).detect(picture).as_array()
    assert len(np.unique(want[:, :4], axis=0)) < len(want)
    model = checked(network, layout=layout, score_threshold=0.3, **options)
    assert_close(dark2onnx.Detector(model).detect(picture).as_array(), want, 1e-3)


@pytest.mark.parametrize(
    "layers",
    [
        conv(22, 1, "linear") + "[Gaussian_yolo] num=2 anchors=3,4,8,6 classes=2 yolo_point=left_top",
        conv(14, 1, "linear") + "[region] num=2 anchors=3,4,8,6 classes=2 softmax=1",
        "[connected] output=48 activation=linear [detection] classes=2 coords=4 side=2 num=2 sqrt=1",
        "[crnn] output=4 hidden=4 size=3 pad=1 activation=leaky" + head(),
    ],
)
def test_a_raw_file_decodes_itself_whatever_its_head(tmp_path, layers):
    network, picture = network_of(tmp_path, layers), PICTURES / "scene-1.jpg"
    want, got = (
        dark2onnx.Detector(checked(network, layout=layout), score_threshold=0.01).detect(picture).as_array()
        for layout in ("default", "raw")
    )
    assert len(want)
    assert_close(got, want, 1e-3)


def test_verify_holds_a_raw_file_s_decoder_against_the_source(sample):
    model, other = (dark2onnx.convert(sample, layout="raw", size=size) for size in ((192, 160), (160, 192)))
    for decoder in (properties_of(other)["dark2onnx.decoder"], "AAAA"):
        onnx.helper.set_model_props(model, properties_of(model) | {"dark2onnx.decoder": decoder})
        try:
            assert not dark2onnx.verify(model, sample).passed
        except Dark2OnnxError as error:
            assert "damaged" in str(error)


def test_opencv_rows_run_over_row_column_and_anchor(sample):
    x = noise(1, 3, 160, 192)
    rows = run(dark2onnx.convert(sample, layout="opencv"), x)["yolo_1"].reshape(20, 24, 3, 8)
    candidates = dark2onnx.evaluate(sample, x)["output0"][0, :, 360:].reshape(7, 3, 20, 24)
    assert_close(rows[7, 5, 2, :4] * [192, 160, 192, 160], candidates[:4, 2, 7, 5])
    assert_close(rows[..., 5:], candidates[4:].transpose(2, 3, 1, 0))
    assert_close(rows[7, 5, 2, 4], 1 / (1 + np.exp(-dark2onnx.evaluate(sample, x)["head1"][0, 2 * 8 + 4, 7, 5])))


@pytest.mark.parametrize("layout", ["nms", "boxes-confs", "deepstream", "raw"])
def test_a_tree_s_objectness_is_held_against_the_threshold_in_use(tmp_path, layout):
    (tmp_path / "labels.tree").write_text("a -1\nb -1\nc 0\nd 0\n")
    layers = conv(18, 3, "linear") + "[region] num=2 anchors=3,4,8,6 classes=4 softmax=1 tree=labels.tree"
    network, picture = network_of(tmp_path, layers), PICTURES / "scene-1.jpg"
    want, got = (
        dark2onnx.Detector(checked(network, layout=name, score_threshold=0.45)) for name in ("default", layout)
    )
    for threshold in (0.1, 0.45, 0.55):
        expected = want.detect(picture, score_threshold=threshold).as_array()
        assert_close(got.detect(picture, score_threshold=threshold).as_array(), expected, 1e-3)


def decoded_as_documented(values, head):
    """[4 + classes, N] from one picture's map, by the table in docs/model.md."""
    t = values.reshape(len(head["anchors"]), -1, *values.shape[1:]).swapaxes(0, 1)
    form, s, certainty = head["form"], head["scale_x_y"], 1
    p = t if form == "squared-no-sigmoid" else 1 / (1 + np.exp(-t))
    if form == "gaussian":
        certainty = 1 - p[1:8:2].mean(axis=0)
        t, p = (np.delete(x, [1, 3, 5, 7], axis=0) for x in (t, p))
    row, column = np.indices(t.shape[2:])
    x = (column + s * p[0] - (s - 1) / 2) * head["stride"]
    y = (row + s * p[1] - (s - 1) / 2) * (head["stride_y"] or head["stride"])
    factors = (2 * p[2:4]) ** 2 if form.startswith("squared") else np.exp(t[2:4])
    sizes = factors * np.transpose(head["anchors"])[..., None, None]
    classes = np.exp(t[5:]) / np.exp(t[5:]).sum(axis=0) if form == "softmax" else p[5:]
    return np.stack([x, y, *sizes, *(p[4] * classes * certainty)]).reshape(len(t) - 1, -1)


@pytest.mark.parametrize(
    "layers",
    [
        head(more="scale_x_y=1.2"),
        conv(14, 1, "logistic") + "[yolo] num=2 anchors=3,4,8,6 classes=2 new_coords=1 scale_x_y=2",
        conv(22, 1, "linear") + "[Gaussian_yolo] num=2 anchors=3,4,8,6 classes=2 scale_x_y=1.1",
        conv(14, 1, "linear") + "[region] num=2 anchors=3,4,8,6 classes=2 softmax=1",
    ],
)
@pytest.mark.parametrize(("strides", "shown"), [("stride=2", "stride 2,"), ("stride_x=2 stride_y=3", "stride 2×3,")])
def test_the_metadata_is_enough_to_decode_a_raw_head(tmp_path, layers, strides, shown):
    network, x = network_of(tmp_path, conv(4, 3, more=strides) + layers), noise(1, 3, 12, 16)
    model = dark2onnx.convert(network, layout="raw")
    (stored,) = json.loads(properties_of(model)["dark2onnx.heads"])
    got = decoded_as_documented(run(model, x)["head0"][0], stored)
    assert_close(got, dark2onnx.evaluate(network, x)["output0"][0])
    assert shown in info_of(model).meaning_of("head0")


def test_yolov5_rows_keep_objectness_and_class_probabilities_apart(sample):
    x = noise(1, 3, 160, 192)
    rows = run(dark2onnx.convert(sample, layout="yolov5"), x)["output0"][0]
    values = dark2onnx.evaluate(sample, x)
    assert_close(rows[:, :4], values["output0"][0, :4].T, 1e-3)
    logits = values["head1"][0].reshape(3, 8, -1)[:, 4:].transpose(0, 2, 1).reshape(-1, 4)
    assert_close(rows[360:, 4:], 1 / (1 + np.exp(-logits)))


@pytest.mark.parametrize("layout", ["yolov5", "opencv"])
@pytest.mark.parametrize(("objectness", "passes"), [(-30, True), (0, False)])
def test_int8_may_move_only_the_rows_that_hold_no_object(tmp_path, layout, objectness, passes):
    def edit(values):
        values[-70:-56].reshape(2, 7)[:, 4] = objectness
        values[-56:].reshape(2, 7, 4)[:, 2:4] *= 16

    network = with_values(tmp_path, conv(4, 3, "linear") + head(), edit)
    model = dark2onnx.convert(network, precision="int8", calibration=PICTURES, max_loss=1, layout=layout)
    assert dark2onnx.verify(model, network).passed == passes

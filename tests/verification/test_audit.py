"""Verdicts on other converters' files, whatever their layout."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from foreign_files import (
    LAYERS,
    NORM,
    Surgeon,
    as_classes_boxes,
    as_keras,
    edit_constant,
    foreign,
    nodes_of,
    small_network,
)
from helpers import PICTURES, SAMPLE, cli, conv, head, split_command

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.model.precisions import PRECISIONS
from dark2onnx.model.tensors import inputs_of, outputs_of

FLOAT = onnx.TensorProto.FLOAT


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return small_network(tmp_path_factory.mktemp("source"))


def assert_right(model, source, layout):
    report = dark2onnx.verify(model, source)
    assert report.passed and report.causes == [] and report.first_difference is None and report.remedy is None
    assert f"read as the {layout} layout" in report.notes[-1]
    return report


@pytest.mark.parametrize("layout", ["default", "boxes-confs", "deepstream", "yolov5", "raw"])
@pytest.mark.parametrize(
    "options", [{"tune": "none"}, {"batch": "dynamic", "size": "dynamic"}, {"precision": "fp16", "batch": 2}]
)
def test_each_layout_is_recognised(source, layout, options):
    assert assert_right(foreign(source, layout=layout, **options), source, layout).layers_compared == 6


@pytest.mark.parametrize("options", [{"tune": "cpu", "cpu_block": 16}, {"tune": "cuda"}, {"input": "uint8"}])
def test_an_optimised_graph_is_right(sample, options):
    assert_right(foreign(sample, **options), sample, "default")


def test_layouts_that_convert_does_not_write(source):
    assert_right(as_classes_boxes(source), source, "classes-boxes")
    assert_right(as_keras(source), source, "keras")


@pytest.mark.parametrize(("classes", "layout"), [(1, "yolov5"), (1, "deepstream"), (4, "classes-boxes")])
def test_the_numbers_decide_between_layouts_of_one_shape(tmp_path, classes, layout):
    layers = LAYERS.replace("classes=3", f"classes={classes}")
    source = small_network(tmp_path, layers.replace(conv(16, 1, "linear"), conv(10 + 2 * classes, 1, "linear")))
    assert_right(as_classes_boxes(source) if classes == 4 else foreign(source, layout=layout), source, layout)


def test_outputs_heads_and_anchors_may_come_in_any_order(source):
    add = Surgeon(foreign(source, layout="raw"))
    assert_right(add.with_outputs(*reversed(add.outputs)), source, "raw")
    add = Surgeon(foreign(source, layout="boxes-confs"))
    coarse, fine = np.arange(96).reshape(2, -1), 96 + np.arange(384).reshape(2, -1)
    for order in (np.r_[fine.ravel(), coarse.ravel()], np.r_[coarse.T.ravel(), fine.T.ravel()]):
        outputs = [add("Gather", name, order, axis=1) for name in reversed(add.outputs)]
        assert_right(add.with_outputs(*outputs), source, "boxes-confs")


@pytest.mark.parametrize(
    "change",
    [
        ([1, 3, 48, 64], onnx.TensorProto.FLOAT16, "Cast", {"to": FLOAT}),
        ([3, 48, 64], FLOAT, "Unsqueeze", [0], {}),
        ([1, 3, 48, 64], FLOAT, "Div", 255.0, {}),
    ],
)
def test_other_forms_of_input(source, change):
    *arguments, attributes = change
    assert_right(Surgeon(foreign(source)).with_input(*arguments, **attributes), source, "default")


def test_wrongly_declared_shapes_are_passed_over(source):
    model = foreign(source, layout="raw")
    model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 99
    assert_right(model, source, "raw")


def _in_pixels(add):
    return add("Mul", add.outputs[0], [64.0, 48, 64, 48]), add.outputs[1]


def _y_first(add):
    return add("Gather", add.outputs[0], [1, 0, 3, 2], axis=3), add.outputs[1]


def _from_top_left(add):
    rows = add.outputs[0]
    corner = add("Sub", add.columns(rows, 0, 2), add("Mul", add.columns(rows, 2, 4), 0.5))
    return [add("Concat", corner, add.columns(rows, 2, 8), axis=2)]


def _multiplied(add):
    rows = add.outputs[0]
    return [
        add("Concat", add.columns(rows, 0, 5), add("Mul", add.columns(rows, 5, 8), add.columns(rows, 4, 5)), axis=2)
    ]


@pytest.mark.parametrize(
    ("layout", "outputs"),
    [
        ("boxes-confs", _in_pixels),
        ("boxes-confs", _y_first),
        ("boxes-confs", lambda add: [add.outputs[1]]),
        ("yolov5", _from_top_left),
        ("yolov5", _multiplied),
        ("yolov5", lambda add: [add("Div", add.outputs[0], [64.0, 48, 64, 48, 1, 1, 1, 1])]),
        ("deepstream", lambda add: [add.columns(add.outputs[0], 0, 100, axis=1)]),
        ("raw", lambda add: [add("Sigmoid", name) for name in add.outputs]),
    ],
)
def test_a_right_file_in_an_unknown_layout_is_refused_and_not_called_wrong(source, layout, outputs):
    add = Surgeon(foreign(source, layout=layout))
    with pytest.raises(Dark2OnnxError, match="known layouts") as refusal:
        dark2onnx.verify(add.with_outputs(*outputs(add)), source)
    for name in ("boxes-confs", "classes-boxes", "deepstream", "yolov5", "raw", "keras"):
        assert f"{name}: " in str(refusal.value)


def test_another_network_s_file(source, tmp_path):
    with pytest.raises(Dark2OnnxError, match="shares no convolution with the source"):
        dark2onnx.verify(foreign(small_network(tmp_path, conv(5) + head(3))), source)
    report = dark2onnx.verify(
        foreign(
            small_network(
                tmp_path, conv(3) + LAYERS.replace("=7", "=8").replace(",5", ",6").replace("from=1", "from=2")
            )
        ),
        source,
    )
    assert not report.passed and report.first_difference.layer == 0


def test_the_tolerance_widens_only_where_every_step_is_right(source, monkeypatch):
    monkeypatch.setitem(PRECISIONS, "fp32", replace(PRECISIONS["fp32"], tolerance=1e-9))
    report = dark2onnx.verify(foreign(source), source)
    assert report.passed and 1e-9 < report.tolerance < 1e-5 and "widened" in report.notes[-1]
    model = foreign(source)
    edit_constant(model, nodes_of(model, "Conv")[1].input[1], lambda kernel: kernel * 1.001)
    assert not dark2onnx.verify(model, source).passed


def test_a_quantised_file_is_refused(sample):
    with pytest.raises(Dark2OnnxError, match="INT8"):
        dark2onnx.verify(foreign(sample, precision="int8", calibration=PICTURES, max_loss=1), sample)


def test_a_classifier(tmp_path):
    source = small_network(tmp_path, conv(8) + "[avgpool]" + conv(4000, 1, "linear") + "[softmax]")
    model = foreign(source)
    assert dark2onnx.verify(model, source).passed
    edit_constant(model, nodes_of(model, "Conv")[0].input[1], lambda kernel: kernel * 1.02)
    report = dark2onnx.verify(model, source, image=PICTURES)
    assert max(report.errors.values()) < report.tolerance and not report.passed
    assert "other weights" in report.causes[0] and "of 4 pictures" in report.cost


def test_a_batch_that_is_only_declared_as_free(source):
    add = Surgeon(foreign(source, batch="dynamic"))
    output = add.outputs[0]
    first_for_all = add("Add", add("Mul", output, 0.0), add.columns(output, 0, 1, axis=0))
    report = dark2onnx.verify(add.with_outputs(first_for_all), source)
    assert not report.passed and "a batch of 2" in report.faults[0]


def test_a_given_tolerance_decides(source, tmp_path):
    model = foreign(small_network(tmp_path, LAYERS.replace("scale_x_y=1.1", "scale_x_y=1.11")))
    assert not dark2onnx.verify(model, source).passed
    assert dark2onnx.verify(model, source, tolerance=0.01).passed
    assert not dark2onnx.verify(foreign(source), source, tolerance=1e-9).passed


def test_the_cost_counts_detections(sample, tmp_path):
    found = sum(len(dark2onnx.Detector(sample).detect(path)) for path in sorted(PICTURES.glob("*.jpg")))
    right = dark2onnx.verify(foreign(sample, layout="raw"), sample, image=PICTURES)
    assert right.cost.startswith(f"0 of the source's {found} detections in 4 pictures change")
    add = Surgeon(foreign(sample, layout="boxes-confs"))
    swapped = add.with_outputs(add.outputs[0], add("Gather", add.outputs[1], [1, 2, 0], axis=2))
    assert (
        f"{found} lost, 0 moved or rescored, and {found} added"
        in dark2onnx.verify(swapped, sample, image=PICTURES).cost
    )
    assert dark2onnx.verify(swapped, sample).cost is None


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "boxes-confs", "input_name": "frame", "output_names": ["confs", "boxes"], "opset": 11},
        {"layout": "raw", "batch": "dynamic", "output_names": ["a b", "c"], "size": (96, 64)},
        {"layout": "yolov5", "size": "dynamic"},
    ],
)
def test_the_printed_line_gives_a_right_file_with_the_same_inputs_and_outputs(capsys, tmp_path, options):
    model = dark2onnx.convert(dark2onnx.load(SAMPLE), **options)
    del model.metadata_props[:]
    edit_constant(model, nodes_of(model, "Conv")[1].input[1], lambda kernel: kernel * 1.02)
    onnx.save(model, tmp_path / "their file.onnx")
    status, out, _ = cli(capsys, "verify", tmp_path / "their file.onnx", SAMPLE, "--json")
    report = json.loads(out)
    assert status == 1 and len(report["causes"]) == 1
    printed = cli(capsys, "verify", tmp_path / "their file.onnx", SAMPLE)[1]
    assert report["remedy"] in printed and re.search(r"cause +In layer 1 ", printed)
    assert cli(capsys, *split_command(report["remedy"])[1:])[0] == 0
    right = onnx.load(tmp_path / "their file-right.onnx")
    assert (inputs_of(right), outputs_of(right)) == (inputs_of(model), outputs_of(model))
    assert cli(capsys, "verify", tmp_path / "their file-right.onnx", SAMPLE)[0] == 0


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_parallel_branches_that_were_merged_are_right(tmp_path, precision):
    branches = conv(8, 3, "linear", NORM) + "[route] layers=-2" + conv(8, 1, "linear", NORM)
    source = small_network(tmp_path, conv(8) + branches + "[shortcut] from=-3 activation=leaky" + head())
    model = foreign(source, precision=precision)
    assert len(nodes_of(model, "Conv")) == 3
    assert assert_right(model, source, "default").layer_error < 2e-3


def test_a_note_says_where_the_printed_line_s_file_would_differ(source):
    model = foreign(source, layout="raw")
    edit_constant(model, nodes_of(model, "Conv")[1].input[1], lambda kernel: kernel * 1.1)
    assert "convert line" not in str(dark2onnx.verify(model, source).notes)
    add = Surgeon(model)
    add.with_outputs(*reversed(add.outputs))
    add.with_input([1, 3, 48, 64], onnx.TensorProto.FLOAT16, "Cast", to=FLOAT)
    types, order = dark2onnx.verify(model, source).notes[-2:]
    assert "has float32" in types and f"{', '.join(add.outputs)}, in that order" in order

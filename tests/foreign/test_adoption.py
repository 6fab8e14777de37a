"""Detector, detect and eval on other converters' files."""

import json
import pickle

import numpy as np
import onnx
import pytest
from foreign_files import (
    LAYERS,
    ONE_CLASS,
    Surgeon,
    as_classes_boxes,
    as_keras,
    edit_constant,
    foreign,
    nodes_of,
    small_network,
)
from helpers import PICTURES, SAMPLE, assert_close, cfg_text, cli, conv, head

import dark2onnx
from dark2onnx import Dark2OnnxError, Detector

PICTURE = PICTURES / "scene-1.jpg"
NAMES = "{0: 'a', 1: 'b', 2: 'café sign'}"
FLOAT = onnx.TensorProto.FLOAT


@pytest.fixture(scope="module")
def expected(sample):
    rows = Detector(sample).detect(PICTURE).as_array()
    assert len(rows) > 1
    return rows


def found(model, **options):
    return Detector(model, **options).detect(PICTURE).as_array()


def with_metadata(model, **keys):
    onnx.helper.set_model_props(model, {"stride": "16", "names": NAMES, **keys})
    return model


@pytest.mark.parametrize("layout", ["default", "boxes-confs", "deepstream", "yolov5"])
@pytest.mark.parametrize("options", [{}, {"batch": "dynamic"}, {"batch": 2, "opset": 11}])
def test_decoded_layouts_give_the_source_s_detections(sample, expected, layout, options):
    detector = Detector(foreign(sample, layout=layout, **options), resize="stretch")
    assert_close(detector.detect(PICTURE).as_array(), expected, 1e-3)
    assert detector.names == ("class_0", "class_1", "class_2") and f"the {layout} layout" in detector.notes[0]


def test_outputs_with_no_batch_axis(sample, expected):
    assert_close(found(as_classes_boxes(sample), resize="stretch"), expected, 1e-3)


def test_raw_heads_need_the_cfg(sample, expected):
    add = Surgeon(foreign(sample, layout="raw", opset=11))
    for model in (add.with_outputs(*reversed(add.outputs)), as_keras(sample)):
        with pytest.raises(Dark2OnnxError, match="Give its cfg as cfg"):
            Detector(model, resize="stretch")
        detector = pickle.loads(pickle.dumps(Detector(model, cfg=SAMPLE)))
        assert_close(detector.detect(PICTURE).as_array(), expected, 1e-3)
        assert detector.names == sample.names


def test_another_network_s_cfg_is_refused(sample, tmp_path):
    small_network(tmp_path)
    with pytest.raises(Dark2OnnxError, match="not those of the heads"):
        Detector(foreign(sample, layout="raw"), cfg=tmp_path / "model.cfg")


@pytest.mark.parametrize(
    "change",
    [
        ([1, 3, 160, 192], onnx.TensorProto.FLOAT16, "Cast", {"to": FLOAT}),
        ([1, 160, 192, 3], FLOAT, "Transpose", {"perm": [0, 3, 1, 2]}),
        ([3, 160, 192], FLOAT, "Unsqueeze", [0], {}),
        ([1, 3, 160, 192], FLOAT, "Div", 255.0, {}),
    ],
)
def test_other_forms_of_input(sample, expected, change):
    *arguments, attributes = change
    assert_close(found(Surgeon(foreign(sample)).with_input(*arguments, **attributes), resize="stretch"), expected, 2e-3)


def test_bytes_as_input(sample):
    model = dark2onnx.convert(sample, input="uint8")
    assert_close(found(foreign(sample, input="uint8"), resize="stretch"), found(model), 1e-3)


@pytest.mark.parametrize(("classes", "layout"), [(1, "yolov5"), (1, "deepstream"), (4, "classes-boxes")])
def test_the_numbers_decide_between_layouts_of_one_shape(tmp_path, classes, layout):
    layers = LAYERS.replace("classes=3", f"classes={classes}")
    source = small_network(tmp_path, layers.replace(conv(16, 1, "linear"), conv(10 + 2 * classes, 1, "linear")))
    model = as_classes_boxes(source) if classes == 4 else foreign(source, layout=layout)
    assert_close(found(model, resize="stretch", score_threshold=0.1), found(source, score_threshold=0.1), 1e-3)


@pytest.mark.parametrize(
    ("layout", "outputs"),
    [
        ("boxes-confs", lambda add: [add("Mul", add.outputs[0], 192.0), add.outputs[1]]),
        ("boxes-confs", lambda add: [add("Squeeze", add.outputs[0], [2]), add.outputs[1]]),
        ("boxes-confs", lambda add: [add.outputs[0], add("Log", add.outputs[1])]),
        ("yolov5", lambda add: [add("Div", add.outputs[0], [192.0, 160, 192, 160, 1, 1, 1, 1])]),
    ],
)
def test_a_known_shape_with_another_meaning_is_refused(sample, layout, outputs):
    add = Surgeon(foreign(sample, layout=layout))
    with pytest.raises(Dark2OnnxError, match="known layouts"):
        Detector(add.with_outputs(*outputs(add)), resize="stretch")


def test_what_the_file_does_not_say_is_asked_for(sample):
    with pytest.raises(Dark2OnnxError, match='resize="stretch"'):
        Detector(foreign(sample))
    with pytest.raises(Dark2OnnxError, match="size"):
        Detector(foreign(sample, size="dynamic"), resize="stretch")
    # Our own files carry Ultralytics' keys too, and they do not all letterbox.
    with pytest.raises(Dark2OnnxError, match='resize="stretch"'):
        Detector(with_metadata(foreign(sample), task="detect"))


def test_ultralytics_metadata_gives_names_size_and_resize_rule(sample):
    model = with_metadata(foreign(sample, size="dynamic"), author="Ultralytics", task="detect", imgsz="[96, 128]")
    detector = Detector(model)
    assert (detector.names[2], detector.info.size, detector.info.resize.fit) == ("café sign", (128, 96), "letterbox")
    assert Detector(model, size=(192, 160), resize="stretch").info.resize == sample.resize
    for keys, text in (({"task": "pose"}, "pose"), ({"names": "{0: "}, "damaged"), ({"names": "['a']"}, "names 1")):
        with pytest.raises(Dark2OnnxError, match=text):
            Detector(with_metadata(foreign(sample), **keys), resize="stretch")


def test_end_to_end_detections_get_no_nms(sample):
    add = Surgeon(foreign(sample))
    rows = np.array([[[10, 10, 50, 50, 0.9, 2], [11, 10, 50, 50, 0.8, 2], [0, 0, 9, 9, 0.1, 1]]])
    model = add.with_outputs(add("Add", add("Mul", add("ReduceMax", add.outputs[0]), 0.0), rows))
    detector = Detector(with_metadata(model, author="Ultralytics", task="detect", end2end="True"))
    assert_close(detector.detect(np.zeros((160, 192, 3), np.uint8)).as_array(), rows[0, :2])


def test_these_options_cannot_change_one_of_our_files(sample):
    for options in ({"resize": "letterbox"}, {"cfg": SAMPLE}):
        with pytest.raises(Dark2OnnxError, match="records"):
            Detector(dark2onnx.convert(sample), **options)
    assert Detector(SAMPLE, resize="letterbox").info.resize.fit == "letterbox"


def test_the_commands(capsys, sample, tmp_path):
    theirs, ours = tmp_path / "theirs.onnx", tmp_path / "ours.onnx"
    onnx.save(foreign(sample, layout="yolov5"), theirs)
    onnx.save(dark2onnx.convert(sample), ours)
    status, _, error = cli(capsys, "detect", theirs, PICTURE)
    assert status == 2 and "--resize stretch" in error
    status, out, _ = cli(
        capsys, "detect", theirs, PICTURE, "--resize", "stretch", "--names", SAMPLE.with_suffix(".names")
    )
    assert status == 0 and sample.names[0] in out
    assert cli(capsys, "eval", theirs, ours, PICTURES)[0] == 2
    status, out, _ = cli(capsys, "eval", theirs, ours, PICTURES, "--resize", "stretch", "--json")
    assert status == 0 and len(json.loads(out)["models"]) == 2
    first, second = (model.accuracy for model in dark2onnx.compare_models([theirs, ours], PICTURES, cfg=SAMPLE).models)
    assert first.map == pytest.approx(second.map) and first.map > 0.5
    assert cli(capsys, "eval", ours, PICTURES, "--cfg", SAMPLE)[0] == 2
    assert cli(capsys, "bench", theirs, ours, "--rounds", "1")[0] == 0
    status, _, error = cli(capsys, "bench", theirs, "--rounds", "1", "--resize", "stretch")
    assert status == 0 and "--resize plays no part" in error


def test_names_written_as_json(sample):
    model = with_metadata(foreign(sample), names='{"0": "a", "1": "b", "2": "c"}')
    assert Detector(model, resize="stretch").names == ("a", "b", "c")


def test_raw_heads_in_an_opset_before_ours(tmp_path):
    source = small_network(tmp_path, conv(4, 3) + head())
    model = foreign(source, layout="raw", opset=11)
    model.opset_import[0].version = 9
    options = {"score_threshold": 0.3}
    assert_close(found(model, cfg=tmp_path / "model.cfg", **options), found(source, **options), 1e-3)


def test_maps_beside_yolov5_s_rows_are_passed_over(sample, expected):
    add = Surgeon(foreign(sample, layout="yolov5"))
    model = add.with_outputs(add.outputs[0], add("Reshape", add.outputs[0], [1, 3, 20, 30, 8]))
    assert_close(found(model, resize="stretch"), expected, 1e-3)
    assert dark2onnx.verify(model, sample).passed


def test_an_untrained_class_is_left_out_of_the_score(tmp_path):
    source = small_network(tmp_path, ONE_CLASS, one_class="objectness")
    add = Surgeon(foreign(source, layout="yolov5"))
    as_yolov7 = add.with_outputs(add("Mul", add.outputs[0], [1.0, 1, 1, 1, 1, 0.51]))
    assert_close(found(as_yolov7, resize="stretch", score_threshold=0.1), found(source, score_threshold=0.1), 1e-3)


@pytest.mark.parametrize(("pixels", "step"), [("rgb-255", 1), ("bgr-255", -1)])
def test_a_file_that_takes_other_pixels_is_asked_about(sample, expected, pixels, step):
    model = foreign(sample, tune="none")
    edit_constant(model, nodes_of(model, "Conv")[0].input[1], lambda kernel: kernel[:, ::step] / 255)
    with pytest.raises(Dark2OnnxError, match='pixels="rgb-255"'):
        Detector(model, resize="stretch")
    assert_close(found(model, resize="stretch", pixels=pixels), expected, 1e-3)
    assert dark2onnx.compare_models([model], PICTURES, cfg=SAMPLE, pixels=pixels).models[0].accuracy.map > 0.5
    with pytest.raises(Dark2OnnxError, match="pixels is for another converter's file"):
        Detector(SAMPLE, pixels=pixels)


def test_a_cfg_that_needs_a_fork_does_not_ask_for_an_option_that_is_not_there(sample, tmp_path):
    cfg = tmp_path / "region.cfg"
    cfg.write_text(cfg_text(conv(7, 1, "linear") + "[region] classes=2 num=1 coords=4 anchors=1,1", 64, 48))
    with pytest.raises(Dark2OnnxError, match="Give resize in place of cfg"):
        Detector(foreign(sample), cfg=cfg)

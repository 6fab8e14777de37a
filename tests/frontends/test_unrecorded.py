"""What files do not record is read on evidence or asked about, and a model that was converted keeps its reading."""

import json
import struct

import numpy as np
import pytest
from checkpoints import child, open_model, save, walk
from helpers import DATA, assert_close, cfg_text, checked, cli, conv, noise, run, write_model
from other_families import write_wts, yolov5_tensors

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends import read_source
from dark2onnx.frontends.torch.checkpoint import read_checkpoint
from dark2onnx.model.options.source import SourceOptions

YOLOV3 = "10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326"
YOLOV4 = "12,16,19,36,40,28,36,75,76,55,72,146,142,110,192,243,459,401"
TINY = "10,14,23,27,37,58,81,82,135,169,344,319"
X = noise(1, 3, 12, 16)


def sigmoid(logit):
    return 1 / (1 + np.exp(-logit))


def yolo(classes, anchors):
    return conv(5 + classes, 1, "linear", "stride=1") + f"[yolo] mask=0 anchors={anchors} classes={classes} num=9"


def with_header(tmp_path, revision, seen, classes, anchors):
    return write_model(tmp_path, cfg_text(yolo(classes, anchors)), header=struct.pack("<iiiQ", 0, 2, revision, seen))


def convert_as_before(tmp_path, source, **options):
    """A model as the releases that asked no such question wrote it."""
    network = read_source(source, SourceOptions(**options), was_converted=True)
    dark2onnx.save(dark2onnx.convert(network), tmp_path / "old.onnx")
    assert "again" in network.notes[0].lower()
    return tmp_path / "old.onnx"


@pytest.mark.parametrize(
    "file",
    [
        (0, 32013312, 80, YOLOV3),
        (0, 32013312, 80, TINY),
        (0, 32013312, 601, YOLOV3),
        (5, 32032000, 80, YOLOV4),
        (0, 64, 2, TINY),
    ],
)
def test_published_and_darknet_trained_files_need_no_option(tmp_path, file):
    network = dark2onnx.load(with_header(tmp_path, *file))
    assert network.readings[0].startswith(f"AlexeyAB's Darknet: the weights count {file[1]:,} training pictures")


@pytest.mark.parametrize(
    "file", [(0, 0, 80, YOLOV3), (0, 32013312, 2, YOLOV3), (5, 32013312, 80, YOLOV4), (5, 32032000, 2, YOLOV4)]
)
def test_a_header_that_a_port_kept_is_asked_about(tmp_path, capsys, file):
    cfg = with_header(tmp_path, *file)
    with pytest.raises(Dark2OnnxError, match=r"(?s)PyTorch port.*alexeyab.*ultralytics.*wongkinyiu"):
        dark2onnx.load(cfg)
    assert cli(capsys, "verify", convert_as_before(tmp_path, cfg), cfg)[0] == 0


def port_toy(tmp_path, class_bias, class_weight=0.1):
    """One class, whose objectness is σ(3) everywhere, after a batch norm."""
    cfg = tmp_path / "m.cfg"
    cfg.write_text(cfg_text(conv(4, 1, more="stride=1 batch_normalize=1") + yolo(1, "4,6")), encoding="utf-8")
    norm = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
    tensors = {f"module_list.0.BatchNorm2d.{name}": np.full(4, value) for name, value in norm.items()}
    tensors["module_list.0.Conv2d.weight"] = np.zeros(12)
    tensors["module_list.1.Conv2d.weight"] = np.full(24, class_weight)
    tensors["module_list.1.Conv2d.bias"] = np.array([0, 0, 0, 0, 3.0, class_bias])
    return cfg, write_wts(tmp_path / "m.wts", tensors)


@pytest.mark.parametrize(
    ("bias", "weight", "options", "factor", "epsilon"),
    [
        (-4, 0.1, {}, 1, 1e-5),
        (-4, 2, {}, 1, 1e-5),
        (0.1, 0.1, {}, 1, 1e-5),
        (0.1, 2, {}, sigmoid(0.1), 1e-4),
        (4.1, 0.1, {}, sigmoid(4.1), 1e-4),
        (4.1, 0.1, {"one_class": "objectness"}, 1, 1e-4),
        (-4, 0.1, {"one_class": "product", "epsilon": 1e-3}, sigmoid(-4), 1e-3),
    ],
)
def test_a_port_s_one_class_scores_as_its_weights_show(tmp_path, capsys, bias, weight, options, factor, epsilon):
    files = port_toy(tmp_path, bias, weight)
    network = dark2onnx.load(*files, fork="ultralytics", **options)
    assert ("objectness alone" in network.readings[-1]) == (factor == 1)
    assert f"epsilon is {epsilon:g}" in network.readings[1] and network.nodes[1].op.epsilon == epsilon
    model = dark2onnx.convert(network)
    assert_close(run(model, X)["output0"][0, 4], np.full(192, sigmoid(3) * factor))
    dark2onnx.save(model, tmp_path / "m.onnx")
    assert cli(capsys, "verify", tmp_path / "m.onnx", *files)[0] == 0


def test_the_summaries_give_each_reading_with_its_evidence(tmp_path, capsys):
    files = port_toy(tmp_path, -4)
    for command in (["inspect"], ["convert", "-o", tmp_path / "m.onnx"]):
        text = " ".join(cli(capsys, *command, *files, "--fork", "ultralytics")[1].split())
        assert "read as ultralytics/yolov3: --fork says so" in text
        assert "objectness alone: its class output was never trained" in text
        assert len(json.loads(cli(capsys, *command, *files, "--fork", "ultralytics", "--json")[1])["readings"]) == 3


def test_whoever_decodes_the_raw_map_also_gets_the_objectness(tmp_path):
    network = dark2onnx.load(*port_toy(tmp_path, -4), fork="ultralytics")
    assert (sigmoid(run(checked(network, layout="raw"), X)["head0"][0, 5]) == 1).all()


def test_a_one_class_model_from_before_still_verifies(tmp_path, capsys):
    cfg, weights = port_toy(tmp_path, -4)
    old = convert_as_before(tmp_path, cfg, weights=weights, fork="ultralytics")
    assert cli(capsys, "verify", old, cfg, weights)[0] == 0


def with_first_class_only(case):
    model = open_model(DATA / "yolov7" / case / "model.pt")
    head = list(child(model, "model").state["_modules"].values())[-1]
    head.state["nc"] = 1
    kept = np.arange(24) % 8 < 6
    for part in (part for name in head.state["_modules"].keys() - {"ia"} for part in walk(child(head, name))):
        part.state["out_channels"] = 18
        parameters = part.state["_parameters"]
        parameters |= {key: value.compress(kept, axis=int(key == "implicit")) for key, value in parameters.items()}
    return model


@pytest.mark.parametrize(("case", "by_objectness"), [("yolov7", True), ("yolov7-fused", True), ("lite-e", False)])
def test_yolov7_scores_one_class_by_objectness_and_its_relatives_multiply(tmp_path, case, by_objectness):
    model = with_first_class_only(case)
    x = noise(1, 3, 64, 64)
    before = dark2onnx.evaluate(dark2onnx.load(DATA / "yolov7" / case / "model.pt", size=64), x)
    objectness = sigmoid(np.concatenate([before[f"head{level}"][0, 4::8].ravel() for level in range(3)]))
    got = run(checked(dark2onnx.load(save(model, tmp_path / "m.pt"), size=64)), x)["output0"]
    assert_close(got[0, 4], objectness if by_objectness else before["output0"][0, 4])
    assert_close(got[0, :4], before["output0"][0, :4], 1e-3)


def test_code_that_always_multiplies_does_so_for_a_head_that_was_cut_down_to_a_rare_class(tmp_path):
    model = with_first_class_only("lite-e")
    head = list(child(model, "model").state["_modules"].values())[-1]
    for level in range(3):
        child(head, f"m.{level}").state["_parameters"]["bias"][5::6] = -4
    tensors = yolov5_tensors(classes=1) | {f"model.24.m.{level}.bias": np.full(18, -4.0) for level in range(3)}
    for network in (
        dark2onnx.load(save(model, tmp_path / "lite.pt")),
        dark2onnx.load(write_wts(tmp_path / "v5.wts", tensors)),
        dark2onnx.load(*port_toy(tmp_path, -4), fork="wongkinyiu"),
    ):
        assert "objectness × class" in network.readings[-1]


def test_one_class_under_yolov7_s_blocks_alone_is_asked_about(tmp_path):
    model = with_first_class_only("yolov7")
    del model.state["traced"]
    path = save(model, tmp_path / "m.pt")
    with pytest.raises(Dark2OnnxError, match=r"one class.*YOLOv7 or a relative.*one_class="):
        dark2onnx.load(path)
    assert "objectness alone" in dark2onnx.load(path, one_class="objectness").readings[-1]


def test_a_fused_state_dict_asks_for_its_activation(tmp_path, capsys):
    path = write_wts(tmp_path / "m.wts", read_checkpoint(DATA / "pytorch" / "v7.0-leaky-fused" / "model.pt").tensors)
    with pytest.raises(Dark2OnnxError, match=r"it is fused.*activation="):
        dark2onnx.load(path)
    assert cli(capsys, "verify", convert_as_before(tmp_path, path, size=64), path)[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 1e-5}, "no batch norms"),
        ({"epsilon": 0}, "must be a number"),
        ({"one_class": "product"}, "one class"),
    ],
)
def test_options_without_a_meaning_are_refused(tmp_path, options, message):
    with pytest.raises(Dark2OnnxError, match=message):
        dark2onnx.load(with_header(tmp_path, 5, 64, 2, TINY), **options)

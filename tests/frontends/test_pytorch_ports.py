"""Cfgs that a PyTorch port trained: what the ports computed, and when the user is asked which it was."""

import re
import struct

import numpy as np
import pytest
from helpers import DATA, HEADER, PICTURES, assert_close, cfg_text, checked, cli, conv, noise, write_model
from other_families import assert_equals_upstream, with_pickle, write_wts

import dark2onnx
from dark2onnx import Dark2OnnxError
from dark2onnx.frontends.torch.checkpoint import read_checkpoint

V3, SCALED, YOLOR = (DATA / "pytorch" / name for name in ("cfg-yolov3", "cfg-scaled-v4", "cfg-yolor"))
PORT_HEADER = struct.pack("<iiiQ", 0, 2, 5, 0)
STRIDE = "stride=1"
HEAD = conv(6, 1, "linear", STRIDE) + "[yolo] mask=0 anchors=4,6 classes=1 num=1 scale_x_y=1.05 "
X = noise(1, 3, 12, 16) - 0.5


def refusal(*arguments, **options):
    with pytest.raises(Dark2OnnxError) as caught:
        dark2onnx.load(*arguments, **options)
    return str(caught.value)


def offered(*arguments):
    return re.findall(r'fork="(\w+)"', refusal(*arguments))


@pytest.mark.parametrize(("case", "fork"), [(V3, "ultralytics"), (SCALED, "wongkinyiu"), (YOLOR, "wongkinyiu")])
def test_each_kind_of_weights_file_equals_upstream(tmp_path, case, fork):
    wts = write_wts(tmp_path / "m.wts", read_checkpoint(case / "model.pt").tensors)
    for weights in (case / "model.pt", wts, *case.glob("*.weights")):
        assert_equals_upstream(dark2onnx.load(case / "model.cfg", weights, fork=fork), case)


@pytest.mark.parametrize("weights", ["model.pt", "model.weights"])
def test_where_nothing_tells_the_readings_are_offered(weights):
    assert offered(V3 / "model.cfg", V3 / weights) == ["alexeyab", "ultralytics", "wongkinyiu"]


def test_a_state_dict_can_hold_what_darknet_trained():
    results = [
        dark2onnx.evaluate(dark2onnx.load(V3 / "model.cfg", V3 / name, fork="alexeyab"), noise(1, 3, 64, 160))
        for name in ("model.pt", "model.weights")
    ]
    assert_close(results[0]["output0"], results[1]["output0"], 0)


def test_the_cfg_or_the_checkpoint_can_tell(tmp_path):
    network = dark2onnx.load(YOLOR / "model.cfg")
    assert "wongkinyiu" in network.readings[0]
    assert_equals_upstream(network, YOLOR)
    key = b"best_fitness_ap50"
    marked = with_pickle(SCALED / "model.pt", tmp_path / "m.pt", lambda data: data[:-1] + b"U\x11" + key + b"Ns.")
    assert_equals_upstream(dark2onnx.load(SCALED / "model.cfg", marked), SCALED)


def test_early_keys_tell_the_port_and_its_epsilon(tmp_path):
    tensors = {
        re.sub(r"(\d+)\.BatchNorm2d", r"\1.batch_norm_\1", re.sub(r"(\d+)\.Conv2d", r"\1.conv_\1", key)): value
        for key, value in read_checkpoint(V3 / "model.pt").tensors.items()
    }
    network = dark2onnx.load(V3 / "model.cfg", write_wts(tmp_path / "m.wts", tensors | {"total_ops": np.ones(1)}))
    assert (network.nodes[1].op.epsilon, network.heads[0].form) == (1e-5, "exp")


@pytest.mark.parametrize(
    ("layers", "header"),
    [(HEAD, HEADER), (HEAD + "max_delta=5", PORT_HEADER), (HEAD.replace("mask=0", ""), PORT_HEADER)],
    ids=["it counted pictures", "a key that ports refuse", "no key that ports need"],
)
def test_darknet_models_need_no_option(tmp_path, layers, header):
    network = dark2onnx.load(write_model(tmp_path, cfg_text(layers), header=header))
    assert (network.heads[0].scale_x_y, network.notes) == (1.05, ())


def test_a_model_that_was_converted_as_darknet_s_still_verifies(tmp_path, capsys):
    cfg = write_model(tmp_path, cfg_text(HEAD))
    dark2onnx.save(dark2onnx.convert(dark2onnx.load(cfg)), tmp_path / "m.onnx")
    write_model(tmp_path, cfg_text(HEAD), header=PORT_HEADER)
    assert offered(cfg) and cli(capsys, "verify", tmp_path / "m.onnx", cfg)[0] == 0


def test_silu_brings_the_squared_boxes_with_it(tmp_path):
    same_in_darknet = conv(4, 1, "swish") + HEAD.replace("linear", "logistic").replace("1.05", "2 new_coords=1")
    want = dark2onnx.evaluate(dark2onnx.load(write_model(tmp_path, cfg_text(same_in_darknet))), X)["output0"]
    cfg = write_model(tmp_path, cfg_text(conv(4, 1, "silu") + HEAD))
    assert_close(dark2onnx.evaluate(dark2onnx.load(cfg), X)["output0"], want)
    advice = refusal(write_model(tmp_path, cfg_text(conv(4, 1, "silu") + HEAD + "max_delta=5")))
    assert 'fork="wongkinyiu"' in advice and "swish" not in advice


def test_a_weights_file_that_cannot_hold_the_model_asks_for_the_pt(tmp_path):
    assert "Give the .pt" in refusal(YOLOR / "model.cfg", SCALED / "model.weights")
    layers = conv(3, more=STRIDE) * 2 + "[shortcut] from=-2 {}" + HEAD
    cfg = write_model(tmp_path, cfg_text(layers.format("")), header=PORT_HEADER)
    cfg.write_text(cfg_text(layers.format("weights_type=per_feature")))
    assert "Give the .pt" in refusal(cfg) and "Give the .pt" in refusal(cfg, fork="ultralytics")


def test_the_rarer_sections_follow_their_definitions(tmp_path):
    layers = (
        "[BatchNorm2d] [local_avgpool] size=3 stride=1 [shortcut] from=0 weights_type=per_feature activation=leaky"
        " [reorg] [route_lhalf] layers=-1 [maxpool] size=4 size=3 stride=2 [yolo] mask=0 anchors=4,6 classes=1"
    )
    (tmp_path / "m.cfg").write_text(cfg_text(layers))
    norm = {"weight": 2, "bias": 1, "running_mean": 0.5, "running_var": 3e-4}
    tensors = {f"module_list.0.{name}": np.full(3, value) for name, value in norm.items()}
    write_wts(tmp_path / "m.wts", tensors | {"module_list.2.w": np.log([3, 1 / 3])})
    network = dark2onnx.load(tmp_path / "m.cfg")
    got, normalised = dark2onnx.evaluate(network, X), (X - 0.5) / 0.02 * 2 + 1
    assert_close(got["layer_1"][..., 0, 0], normalised[..., :2, :2].sum(axis=(2, 3)) / 9)
    assert_close(got["layer_2"], 0.75 * got["layer_1"] + 0.25 * normalised)
    assert_close(got["layer_4"], np.concatenate([got["layer_2"][..., row::2, ::2] for row in (0, 1)], axis=1))
    assert_close(got["layer_5"][..., 1, 1], got["layer_4"][..., 1:4, 1:4].max(axis=(2, 3)))
    checked(network, batch=2)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (HEAD + "new_coords=1", "stops at 'new_coords'"),
        (conv(4, 1, "silu") + HEAD, 'needs fork="wongkinyiu"'),
        ("[reorg]" + HEAD, "has no [reorg]"),
        (conv(4, "3,5") + HEAD, "several sizes"),
    ],
)
def test_what_a_port_cannot_have_trained_is_refused(tmp_path, layers, message):
    assert message in refusal(write_model(tmp_path, cfg_text(layers)), fork="ultralytics")


def test_files_that_do_not_belong_together_give_one_error():
    message = refusal(SCALED / "model.cfg", V3 / "model.pt", fork="wongkinyiu")
    assert "layer 1 [convolutional]" in message and "\n" not in message
    assert "The cfg comes first" in refusal(V3 / "model.pt")
    assert "give it alone" in refusal(V3 / "model.cfg", DATA / "pytorch" / "v7.0-stock" / "model.pt")


@pytest.mark.parametrize(
    "options",
    [
        {"tune": "cpu", "cpu_block": 8, "batch": 2},
        {"layout": "nms", "input": "picture", "max_detections": 10},
        {"layout": "raw", "batch": "dynamic"},
    ],
)
def test_implicit_layers_are_folded_away(options):
    model = checked(dark2onnx.load(YOLOR / "model.cfg"), **options)
    assert not [node.name for node in model.graph.node if re.search("implicit|_channels", node.name)]
    assert len(dark2onnx.Detector(model).detect(PICTURES / "scene-1.jpg").as_array())

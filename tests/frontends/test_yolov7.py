"""YOLOv7, ScaledYOLOv4, YOLOv5-Lite and YOLOv5's classifiers, against what upstream's own classes computed."""

import json

import numpy as np
import pytest
from checkpoints import child, module, open_model, save, walk
from helpers import DATA, PICTURES, assert_close, checked, noise, operators, run
from other_families import assert_equals_upstream
from PIL import Image

import dark2onnx
from dark2onnx import Dark2OnnxError

FOLDER = DATA / "yolov7"
FAMILIES = {
    "WongKinYiu/yolov7": "YOLOv7",
    "WongKinYiu/ScaledYOLOv4": "ScaledYOLOv4",
    "ppogg/YOLOv5-Lite": "YOLOv5-Lite",
}


def load(case, **options):
    return dark2onnx.load(FOLDER / case / "model.pt", **options)


@pytest.mark.parametrize("case", sorted(FOLDER.iterdir()), ids=lambda case: case.name)
def test_oracle_and_model_equal_upstream(case):
    meta = json.loads((case / "meta.json").read_text(encoding="utf-8"))
    network = load(case.name)
    assert list(network.names) == meta["names"]
    assert [head.stride for head in network.head_decodings()] == meta["strides"]
    assert network.readings[0].startswith(FAMILIES.get(meta["repo"], "YOLOv5 classifier") + ",")
    assert_equals_upstream(network, case)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("lite-e", {"size": "dynamic", "batch": "dynamic", "opset": 11}),
        ("yolov7-w6", {"layout": "raw", "tap": [1]}),
        ("v7.0-cls", {"size": "dynamic", "batch": "dynamic"}),
    ],
)
def test_options_need_nothing_special(case, options):
    checked(load(case, size=64), **options)


def test_training_s_form_becomes_as_small_a_graph_as_the_fused_one():
    unfused, fused = (sorted(operators(dark2onnx.convert(load(case, size=64)))) for case in ("yolov7", "yolov7-fused"))
    assert unfused == fused


def test_auxiliary_branches_are_dropped():
    network = load("yolov7-w6", size=64)
    only_train = tuple(f"{index}_" for index in network.layers[-1].sources[4:])
    for tune, expected in (("none", True), ("portable", False)):
        names = [node.name for node in dark2onnx.convert(network, tune=tune).graph.node]
        assert len(only_train) == 4 and any(name.startswith(only_train) for name in names) == expected


def test_an_implicit_head_computes_its_objectness_first(tmp_path):
    model = open_model(FOLDER / "yolor-csp" / "model.pt")
    head = list(child(model, "model").state["_modules"].values())[-1]
    head.state["nc"] = 43
    for part in (*walk(child(head, "m")), *walk(child(head, "im"))):
        part.state["out_channels"] = 144
        parameters = part.state["_parameters"]
        parameters |= {key: value.repeat(6, axis=int(key == "implicit")) for key, value in parameters.items()}
    network = dark2onnx.load(save(model, tmp_path / "m.pt"), size=64)
    assert "NonZero" in operators(checked(network, layout="nms", score_threshold=0.6))


def test_scaled_yolov4_keeps_every_class_and_pads_to_128():
    scaled, other = load("scaled-p5"), load("yolov7")
    assert (scaled.nms.best_class_only, scaled.resize.pad_multiple) == (False, 128)
    assert (other.nms.best_class_only, other.resize.pad_multiple) == (True, None)


def test_the_anchors_are_those_that_its_own_code_decodes_with(tmp_path):
    model = open_model(FOLDER / "lite-e" / "model.pt")
    head = list(child(model, "model").state["_modules"].values())[-1]
    head.state["_buffers"]["anchors"] *= 2
    network = dark2onnx.load(save(model, tmp_path / "m.pt"))
    assert "differs from" in network.notes[0]
    assert_equals_upstream(network, FOLDER / "lite-e")


@pytest.mark.parametrize("size", [(131, 64), (64, 91), (200, 128)])
def test_a_classifier_sees_the_centred_square(size):
    """At a whole multiple of the input's side, so that the resized picture is a plain mean of pixels."""
    picture = np.asarray(Image.open(PICTURES / "scene-1.jpg").resize(size))
    side = min(size)
    left, top = (size[0] - side) // 2, (size[1] - side) // 2
    square = picture[top : top + side, left : left + side].reshape(64, side // 64, 64, side // 64, 3).mean(axis=(1, 3))
    network = load("v7.0-cls")
    want = dark2onnx.evaluate(network, (square.transpose(2, 0, 1)[None] / 255).astype(np.float32))["output0"]
    assert_close(run(checked(network, input="picture"), picture[None])["output0"], want)


def scaling(factor, channels=4):
    """A 1×1 convolution that multiplies, and so shows where in a block it stands."""
    geometry = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1, "groups": 1, "in_channels": channels}
    weight = (factor * np.eye(channels))[:, :, None, None]
    return module("torch.nn.Conv2d", parameters={"weight": weight}, out_channels=channels, **geometry)


def block(kind, sources=-1, attributes=(), **children):
    return module(f"models.common.{kind}", children, f=sources, **dict(attributes))


def join(*maps):
    return np.concatenate(maps, axis=1)


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (block("Shortcut", [0, 1, 0], {"d": 1}), lambda x: 3 * x),
        (block("ADD", [0, 1], {"a": 0.25}), lambda x: 1.5 * x),
        (block("ADD", 0, {"a": 0.25}), lambda x: x + 0.25),
        (block("Chuncat", [0, 1], {"d": 1}), lambda x: join(x[:, :2], 2 * x[:, :2], x[:, 2:], 2 * x[:, 2:])),
        (block("Res", 0, {"add": True}, cv1=scaling(2), cv2=scaling(3), cv3=scaling(5)), lambda x: 31 * x),
        (
            block("DownC", 0, cv1=scaling(2), cv2=scaling(3), mp=scaling(5), cv3=scaling(7)),
            lambda x: join(6 * x, 35 * x),
        ),
        (
            block("Stem", 0, cv1=scaling(2), cv2=scaling(3), cv3=scaling(5), pool=scaling(7), cv4=scaling(11, 8)),
            lambda x: join(330 * x, 154 * x),
        ),
        (
            block("BottleneckCSPA", 0, cv1=scaling(2), m=scaling(3), cv2=scaling(5), cv3=scaling(7, 8)),
            lambda x: join(42 * x, 35 * x),
        ),
        (
            block(
                "C3",
                0,
                **dict.fromkeys(("cv1", "m", "cv3", "cv2"), scaling(2)),
                **dict.fromkeys(("bn", "act", "cv4"), scaling(3, 8)),
            ),
            lambda x: join(216 * x, 54 * x),
        ),
        (
            block("SEBlock", 0, down=scaling(2), up=scaling(3)),
            lambda x: x / (1 + np.exp(-6 * np.maximum(x.mean(axis=(2, 3), keepdims=True), 0))),
        ),
    ],
)
def test_blocks_that_no_stored_case_has_follow_their_definitions(tmp_path, layer, formula):
    x = noise(1, 4, 32, 32) - 0.4
    want = formula(x)
    conv = scaling(1, want.shape[1])
    conv.state["out_channels"] = 7
    conv.state["_parameters"]["weight"] = np.zeros((7, want.shape[1], 1, 1))
    head = module("models.yolo.Detect", {"m": module("torch.nn.ModuleList", {"0": conv})}, f=[2], na=1, nc=2)
    head.state["_buffers"]["anchors"] = np.ones((1, 1, 2))
    first, second = scaling(1), scaling(2)
    first.state["f"] = second.state["f"] = -1
    layers = module("torch.nn.Sequential", {"0": first, "1": second, "2": layer, "3": head})
    network = dark2onnx.load(save(module("models.yolo.Model", {"model": layers}), tmp_path / "m.pt"), size=32)
    assert_close(dark2onnx.evaluate(network, x)["layer_2"], want)


def test_a_state_dict_of_a_relative_asks_for_the_pt(tmp_path):
    np.savez(tmp_path / "m.npz", **{"model.105.ia.0.implicit": np.ones(1)})
    with pytest.raises(Dark2OnnxError, match=r"YOLOv7 or a relative\. Convert the \.pt"):
        dark2onnx.load(tmp_path / "m.npz")

"""Resizing and NMS, in NumPy and in the graph, against Darknet's own results."""

import numpy as np
import pytest
from helpers import DATA, assert_close, checked, network_of, operators, run

import dark2onnx
from dark2onnx.ir.builder import Builder
from dark2onnx.ir.rules import NmsRule, ResizeRule
from dark2onnx.ir.source import Source
from dark2onnx.oracle import boxes
from dark2onnx.oracle.resizing import place, prepare

RESIZE, NMS = (np.load(DATA / "processing" / name) for name in ("resize.npz", "nms.npz"))


def to_centred(corners):
    return np.concatenate([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], axis=1)


@pytest.mark.parametrize("name", ["wide", "tall", "small"])
@pytest.mark.parametrize("fit", ["stretch", "letterbox"])
def test_resizing_equals_darknet(tmp_path, name, fit):
    picture, want = RESIZE[f"{name}_image"], RESIZE[f"{name}_{fit}"]
    image, placement = prepare(picture, ResizeRule(fit), (20, 12))
    model = dark2onnx.convert(network_of(tmp_path, "[dropout]", width=20, height=12), input="picture", resize=fit)
    assert_close(image, want, 1e-5)
    assert_close(run(model, picture[None])["output0"][0], want, 1e-5)
    if fit == "letterbox":
        restored = placement.restore(boxes.to_corners(RESIZE["boxes"]) * [20, 12, 20, 12])
        assert_close(to_centred(restored) / np.tile(placement.picture, 2), RESIZE[f"{name}_letterbox_boxes"])


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop", "pad"])
@pytest.mark.parametrize("fork", ["alexeyab", "hank-ai"])
def test_the_graph_resizes_any_picture_as_the_oracle_does(tmp_path, fit, fork):
    network = network_of(tmp_path, "[dropout]", fork=fork, width=21, height=12)
    model = checked(network, input="picture", resize=fit)
    pictures = [
        np.random.default_rng(0).integers(0, 256, (h, w, 3), np.uint8)
        for h, w in ((1, 1), (1, 90), (90, 1), (12, 21), (5, 8), (301, 200))
    ]
    assert dark2onnx.verify(model, network, image=pictures).passed


def test_yolov5_letterbox_rounds_and_puts_the_odd_pixel_last():
    placement = place(ResizeRule("letterbox", single_scale=True, clips_boxes=True), (1000, 667), (640, 640))
    assert (placement.resized, placement.corner) == ((640, 427), (0, 106))
    assert_close(placement.clip(placement.restore(np.array([[64.0, 0, 320, 170]]))), [[100, 0, 500, 100]])


def passthrough(rule, classes, count):
    """A detector whose input is its candidates. It is 1 × 1 pixels as far as NMS is concerned."""
    builder = Builder((count * (4 + classes), 1, 1))
    builder.begin_layer("given")
    result = builder.images.reshape(4 + classes, count)
    builder.end_layer(result)
    return builder.finish(result, task="detect", classes=classes, source=Source("test"), nms=rule)


def in_graph(rule, centred, scores, **options):
    model = dark2onnx.convert(passthrough(rule, scores.shape[1], len(scores)), layout="nms", **options)
    rows = run(model, np.hstack([centred, scores]).T.reshape(1, -1, 1, 1))["output0"][0]
    assert not rows[rows[:, 4] == 0].any()
    return rows[rows[:, 4] > 0]


@pytest.mark.parametrize(
    ("kind", "power"), [("default", None), ("greedynms", 0.6), ("diounms", float(NMS["beta_nms"]))]
)
def test_nms_equals_darknet(kind, power):
    box, label = np.nonzero(NMS[f"keep_{kind}"])
    corners, scores = boxes.to_corners(NMS["boxes"]), NMS["scores"]
    want = np.column_stack([corners[box], scores[box, label], label])[np.argsort(-scores[box, label])]
    thresholds = {"score_threshold": float(NMS["thresh"]), "iou_threshold": float(NMS["nms_thresh"])}
    assert_close(boxes.suppress(corners, scores, (1, 1), NmsRule(power), **thresholds), want)
    for tune in ("portable", "cuda"):
        assert_close(in_graph(NmsRule(power), NMS["boxes"], scores, tune=tune, **thresholds), want)


@pytest.mark.parametrize(
    ("options", "length"), [({}, 200), ({"tune": "cuda"}, 12), ({"tune": "cuda", "nms_rounds": 90}, 90)]
)
def test_a_chain_of_suppressions_keeps_every_second_box(options, length):
    centred = np.column_stack([np.arange(length) * 0.3, np.zeros(length), np.ones((length, 2))])
    scores = np.linspace(0.9, 0.5, length)[:, None]
    assert_close(in_graph(NmsRule(), centred, scores, **options)[:, 4], scores[::2, 0])


def test_caps_keep_the_best():
    centred, scores = (
        np.column_stack([np.arange(9) * 2.0, np.zeros(9), np.ones((9, 2))]),
        np.linspace(0.3, 0.9, 18).reshape(9, 2),
    )
    for cap in ("max_candidates", "max_detections"):
        assert_close(in_graph(NmsRule(), centred, scores, **{cap: 5})[:, 4], scores.ravel()[:-6:-1])
    assert in_graph(NmsRule(best_class_only=True), centred, scores)[:, 5].tolist() == [1] * 9


def test_the_gpu_tail_has_no_control_flow_and_no_free_shape(sample):
    assert not {"Loop", "Shape", "NonZero"} & set(operators(dark2onnx.convert(sample, layout="nms", tune="cuda")))

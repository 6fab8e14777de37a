"""Resizing, in NumPy and in the graph, against Darknet's own results."""

import numpy as np
import pytest
from helpers import DATA, assert_close, checked, network_of, run

import dark2onnx
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.oracle import boxes
from dark2onnx.oracle.resizing import place, prepare

RESIZE = np.load(DATA / "processing" / "resize.npz")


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

"""Models that see a picture padded, mirrored or in crops. A stand-in for the network shows where boxes land."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_close, conv, head, network_of
from other_families import invent_cornernet

import dark2onnx
from dark2onnx import Dark2OnnxError, Detector
from dark2onnx.detection.saccade import Crop
from dark2onnx.frontends.cornernet.loader import CORNERNET, SACCADE, SQUEEZE
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.runtime.session import Session
from dark2onnx.vision.resizing import render


def small(variant):
    levels = 4 if variant is SACCADE else 2
    shrunk = replace(variant, stacks=2, widths=(256, *[16] * (levels - 1)), repeats=(1,) * levels)
    return invent_cornernet(shrunk, (63, 31))[0]


def spotter(smallest):
    """Boxes what is white if it is large enough, and otherwise draws attention to it."""

    def run(session, feeds):
        outputs = {f"att{index}": np.zeros((1, 1, side, side)) for index, side in enumerate((16, 32, 64))}
        rows, (ys, xs) = np.zeros((1, 4, 6), np.float32), np.nonzero(feeds["images"][0, 0] > 0.5)
        if len(xs) and np.ptp(xs) >= smallest:
            rows[0, 0] = xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 0.9, 1
        elif len(xs):
            outputs["att2"][0, 0, int(ys.mean()) // 4, int(xs.mean()) // 4] = 0.8
        return dict.fromkeys(session.output_names, np.zeros((1, 1))) | outputs | {"output0": rows}

    return run


@pytest.mark.parametrize(("variant", "smallest"), [(SQUEEZE, 0), (CORNERNET, 0), (SACCADE, 12)])
def test_boxes_come_back_in_picture_pixels(variant, smallest, monkeypatch):
    picture = np.zeros((500, 800, 3), np.uint8)
    picture[100:124, 600:624] = 255
    detector = Detector(small(variant), size="dynamic", score_threshold=0)
    monkeypatch.setattr(Session, "run", spotter(smallest))
    result = detector.detect(picture)
    assert np.abs(result.boxes - [600, 100, 624, 124]).max() <= (2 if variant is SACCADE else 0)
    assert len(result) == 1 + (variant is CORNERNET) or variant is SACCADE
    with pytest.raises(Dark2OnnxError, match="iou_threshold has no effect on this model, which uses soft-NMS"):
        detector.detect(picture, iou_threshold=0.5)


@pytest.mark.parametrize(("provider", "layout"), [("cpu", "raw"), ("openvino", "default")])
def test_a_crowd_that_fills_the_networks_own_lists_is_noted(provider, layout):
    model = dark2onnx.convert(small(SQUEEZE), layout=layout, batch=2, size="127x63")
    pixels = np.random.default_rng(0).integers(0, 256, (63, 127, 3), np.uint8)
    detector = Detector(model, provider=provider)
    detector.detect(pixels, score_threshold=1)
    assert not detector.notes
    detector.detect([pixels] * 3, score_threshold=0)
    assert ["best 20 corners" in note and "tiles=True" in note for note in detector.notes] == [True]


def test_tiles_of_a_model_whose_input_grows(monkeypatch):
    picture = np.zeros((100, 200, 3), np.uint8)
    picture[40:50, 100:112] = 255
    detector = Detector(small(CORNERNET), size="dynamic", tiles=True)
    monkeypatch.setattr(Session, "run", spotter(5))
    assert detector.detect(picture).boxes.tolist() == [[100, 40, 112, 50]]


def test_crops_need_their_own_size():
    with pytest.raises(Dark2OnnxError, match="255×255"):
        Detector(small(SACCADE))


def test_a_crop_puts_its_centre_at_127():
    picture = np.zeros((40, 60, 3), np.uint8)
    picture[10, 50] = 255
    rule = ResizeRule(aligned_corners=False, fill=0)
    canvas = np.empty((255, 255, 3), np.float32)
    render(*Crop(50.7, 10.2, 1).cut(picture), rule, canvas)
    assert np.argwhere(canvas[..., 0] == 1).tolist() == [[127, 127]]
    render(*Crop(500, -300, 1).cut(picture), rule, canvas)
    assert not canvas.any()


def test_the_input_grows_where_the_rule_says_so(tmp_path):
    network = replace(network_of(tmp_path, conv(4, 3, more="stride=4") + head()), resize=ResizeRule("pad"))
    pixels = np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)
    growing = replace(network, resize=ResizeRule("pad", input_grows=True))
    grown, shrunk, want = (
        Detector(model, size=size, score_threshold=0.1).detect(pixels)
        for model, size in ((growing, "dynamic"), (network, "dynamic"), (network, "32x24"))
    )
    assert len(grown) == len(want) > len(shrunk)
    assert_close(grown.as_array(), want.as_array())

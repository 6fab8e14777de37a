import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dark2onnx.frontends.torch.rules import LETTERBOX
from dark2onnx.ir.rules import ResizeRule
from dark2onnx.oracle import resizing as oracle
from dark2onnx.vision import opencv
from dark2onnx.vision.pictures.arrays import with_channels
from dark2onnx.vision.placement import place
from dark2onnx.vision.resizing import prepare, render

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
RULES = st.builds(
    ResizeRule,
    st.sampled_from(["stretch", "letterbox", "crop", "pad"]),
    st.booleans(),
    st.just(0.4),
    st.booleans(),
    crops_first=st.booleans(),
)
STEPS = st.sampled_from([1, -1, 2])


@pytest.fixture(params=["as installed", "OpenCV 4", "no OpenCV"])
def library(request, monkeypatch):
    if request.param != "as installed":
        monkeypatch.setattr(opencv, "warps_exactly", lambda: False)
    if request.param == "no OpenCV":
        monkeypatch.setattr(opencv, "opencv", lambda: None)


def noise(size, channels=3):
    return np.random.default_rng(0).integers(0, 256, (size[1], size[0], channels), np.uint8)


def assert_as_the_oracle(pixels, rule, canvas):
    image, placement = prepare(pixels, rule, canvas)
    want, wanted_placement = oracle.prepare(pixels, rule, canvas)
    # A position is a float32, and in noise a whole pixel's error is up to 255 levels. OpenCV 4's warp is off by 4.
    rounding = 255 * 2e-7 * max(*pixels.shape[:2], 8)
    levels = rounding + (0 if rule.aligned_corners else 1)  # cv2.resize computes in fixed point
    assert np.abs(image - want).max() * 255 <= levels
    floats, whole_bytes = (np.empty((canvas[1], canvas[0], pixels.shape[2]), kind) for kind in (np.float32, np.uint8))
    render(pixels, placement, rule, floats)
    render(pixels, placement, rule, whole_bytes)
    assert np.array_equal(floats.transpose(2, 0, 1), image)
    assert np.abs(whole_bytes - floats * 255).max() <= 0.53 + 2 * rounding  # OpenCV's bytes have 8-bit weights
    box = np.float32([[1, 2, 30, 20]])
    assert np.array_equal(placement.restore(box), wanted_placement.restore(box))


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(SIZES, SIZES, RULES, st.integers(1, 5), st.tuples(STEPS, STEPS, STEPS), st.booleans())
def test_any_view_of_any_picture_is_resized_as_by_the_oracle(library, size, canvas, rule, channels, steps, turned):
    pixels = noise(size, channels)[tuple(slice(None, None, step) for step in steps)]
    assert_as_the_oracle(pixels.swapaxes(0, 1) if turned else pixels, rule, canvas)


@pytest.mark.parametrize("size", [(1920, 1080), (333, 500), (40_000, 3), (3, 40_000)])
@pytest.mark.parametrize("rule", [ResizeRule(), LETTERBOX])
def test_large_and_planar_pictures(library, size, rule):
    assert_as_the_oracle(noise(size), rule, (416, 320))
    assert_as_the_oracle(np.moveaxis(np.moveaxis(noise(size), 2, 0).copy(), 0, 2), rule, (64, 64))


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("rule", [ResizeRule("letterbox", fill=0.4), LETTERBOX])
def test_grey_and_rgba_seen_as_rgb(library, channels, rule):
    for canvas in ((16, 9), (30, 20)):
        assert_as_the_oracle(with_channels(noise((30, 20), channels), 3), rule, canvas)


@pytest.mark.parametrize("size", [(500, 375), (1280, 720), (90, 201)])
@pytest.mark.parametrize("turns", range(4))
def test_yolov5s_letterbox_has_the_bytes_of_cv2_resize(size, turns):
    pixels = np.rot90(noise(size), turns)[..., ::-1]
    image, placement = prepare(pixels, LETTERBOX, (640, 640))
    resized = cv2.resize(pixels.copy(), placement.resized, interpolation=cv2.INTER_LINEAR)
    assert np.array_equal(image, oracle.paste(resized, placement.corner, (640, 640), 114 / 255))


@pytest.mark.parametrize(
    ("picture", "canvas", "resized", "corner"),
    [
        ((1920, 1080), (640, 384), (640, 360), (0, 12)),
        ((810, 1080), (480, 640), (480, 640), (0, 0)),
        ((500, 333), (640, 448), (640, 426), (0, 11)),
        ((2000, 1201), (640, 384), (640, 384), (0, 0)),
        ((3000, 1), (640, 32), (640, 1), (0, 15)),
    ],
)
def test_padding_is_trimmed_to_the_stride(picture, canvas, resized, corner):
    placement = place(LETTERBOX, picture, (640, 640), 32)
    assert (placement.canvas, placement.resized, placement.corner) == (canvas, resized, corner)


def test_opencv_5_is_used_and_4_is_not():
    assert opencv.warps_exactly() == (int(cv2.__version__.partition(".")[0]) >= 5)


def test_loading_opencv_leaves_the_environment_alone():
    script = """if True:
        import os
        from dark2onnx.vision.opencv import opencv
        before = dict(os.environ)
        print(opencv() is not None and before == dict(os.environ))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"

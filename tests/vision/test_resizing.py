import numpy as np
import pytest
from helpers import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st

from dark2onnx.ir.rules import ResizeRule
from dark2onnx.model.plan import BuildPlan
from dark2onnx.oracle import resizing as oracle
from dark2onnx.vision.pictures.arrays import with_channels
from dark2onnx.vision.resizing import as_input, empty_batch, prepare, render

SIZES = st.tuples(st.integers(1, 40), st.integers(1, 40))
RULES = st.builds(
    ResizeRule, st.sampled_from(["stretch", "letterbox", "crop", "pad"]), st.booleans(), st.just(0.3), st.booleans()
)
STEPS = st.sampled_from([1, -1, 2])


def noise(size, channels=3):
    return np.random.default_rng(0).integers(0, 256, (size[1], size[0], channels), np.uint8)


def assert_as_the_oracle(pixels, rule, canvas):
    (image, placement), (want, wanted_placement) = prepare(pixels, rule, canvas), oracle.prepare(pixels, rule, canvas)
    assert_close(image, want, 1e-6)
    (out,) = empty_batch(1, pixels.shape[2], placement.canvas, channels_last=True)
    assert out.transpose(1, 2, 0).flags.c_contiguous
    assert np.array_equal(render(pixels, placement, rule, out), image)
    box = np.float32([[1, 2, 30, 20]])
    assert np.array_equal(placement.restore(box), wanted_placement.restore(box))


@settings(max_examples=300)
@given(SIZES, SIZES, RULES, st.integers(1, 5), st.tuples(STEPS, STEPS, STEPS), st.booleans())
def test_any_view_of_any_picture_is_resized_as_by_the_oracle(size, canvas, rule, channels, steps, turned):
    pixels = noise(size, channels)[tuple(slice(None, None, step) for step in steps)]
    assert_as_the_oracle(pixels.swapaxes(0, 1) if turned else pixels, rule, canvas)


@pytest.mark.parametrize("size", [(1920, 1080), (333, 500), (20_000, 3)])
@pytest.mark.parametrize("rule", [ResizeRule(), ResizeRule("letterbox", False, single_scale=True)])
def test_large_and_planar_pictures(size, rule):
    assert_as_the_oracle(noise(size), rule, (416, 320))
    assert_as_the_oracle(np.moveaxis(np.moveaxis(noise(size), 2, 0).copy(), 0, 2), rule, (64, 64))


@pytest.mark.parametrize("channels", [1, 4])
def test_grey_and_rgba_seen_as_rgb(channels):
    for canvas in ((16, 9), (30, 20)):
        assert_as_the_oracle(with_channels(noise((30, 20), channels), 3), ResizeRule("letterbox"), canvas)


def test_bytes_are_rounded_as_by_the_oracle(sample):
    rule, options = ResizeRule("letterbox", aligned_corners=False), BuildPlan(input="uint8")
    got, want = (module(noise((64, 40)), rule, (32, 32))[0][None] for module in (prepare, oracle.prepare))
    np.testing.assert_array_equal(as_input(got, options), oracle.as_input(want, options), strict=True)

"""TensorRT reserves memory for a profile's largest shapes, so they follow those in use."""

import pytest
from helpers import SAMPLE

import dark2onnx
from dark2onnx.model.metadata import info_of
from dark2onnx.model.shape_profile import BOUNDS, ShapeProfile, usual_shapes
from dark2onnx.model.tensors import inputs_of


def profile_of(lengths, size=None, **options):
    model = dark2onnx.convert(dark2onnx.load(SAMPLE, size=size), batch="dynamic", **options)
    inputs, info = inputs_of(model), info_of(model)
    return ShapeProfile.around(inputs, info, usual_shapes(inputs, info, lengths)), info


@pytest.mark.parametrize(
    ("lengths", "options", "expected"),
    [
        ({}, {}, ["1x3x160x192"] * 3),
        ({"batch": 4}, {}, ["1x3x160x192", "4x3x160x192", "4x3x160x192"]),
        ({"height": 320, "width": 256}, {"size": "dynamic"}, ["1x3x16x16", "1x3x320x256", "1x3x320x256"]),
        ({"batch": 2}, {"input": "picture"}, ["1x1x1x3", "2x160x192x3", "2x2048x2048x3"]),
    ],
)
def test_a_profile_ends_at_the_shapes_in_use(lengths, options, expected):
    profile, _ = profile_of(lengths, **options)
    assert [profile.text(bound) for bound in BOUNDS] == [f"images:{shape}" for shape in expected]


def test_a_profile_grows_only_when_it_must_and_to_sizes_that_the_network_takes():
    profile, info = profile_of({"batch": 2}, size="dynamic")
    assert profile.widened({"images": (1, 3, 96, 96)}, info) == profile
    larger = {"images": (3, 3, 176, 192)}
    assert not profile.covers(larger) and profile.widened(larger, info).covers(larger)
    assert profile.widened(larger, info).text("max") == "images:4x3x320x192"

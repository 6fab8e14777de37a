"""A file that is tuned for a GPU declares one picture, as programs expect, and Detector still runs it in batches."""

import onnx
import pytest
from helpers import PICTURES, assert_close

import dark2onnx
from dark2onnx.model.readable import with_free_batch
from dark2onnx.model.tensors import inputs_of, outputs_of


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layout": "nms", "input": "picture"},
        {"layout": "raw", "input": "uint8", "opset": 11},
        {"layout": "deepstream", "size": "dynamic"},
        {"layout": "boxes-confs", "precision": "fp16", "tap": [2]},
    ],
    ids=str,
)
def test_batches_give_what_single_pictures_give(sample, options):
    model = dark2onnx.convert(sample, tune="cuda", **options)
    onnx.checker.check_model(model, full_check=True)
    assert {tensor.shape[0] for tensor in (*inputs_of(model), *outputs_of(model))} == {1}
    assert dark2onnx.verify(with_free_batch(model), sample, provider="cpu").passed
    singly, together = (dark2onnx.Detector(model, provider="cpu", batch=batch).detect(PICTURES) for batch in (1, 3))
    for want, got in zip(singly, together, strict=True):
        assert len(want) > 0
        assert_close(got.as_array(), want.as_array(), 1e-2)


@pytest.mark.parametrize("options", [{"batch": 1}, {"layout": "opencv"}], ids=str)
def test_a_batch_that_is_given_or_built_into_the_layout_stays(sample, options):
    with pytest.raises(dark2onnx.OptionError, match="fixed batch"):
        dark2onnx.Detector(dark2onnx.convert(sample, tune="cuda", **options), provider="cpu", batch=3)

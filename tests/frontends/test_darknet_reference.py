"""The front end against outputs of the real Darknet: the one part that the oracle and the model share."""

import json

import numpy as np
import pytest
from helpers import DATA, assert_close, run

import dark2onnx

CASES = sorted((DATA / "layers").iterdir())


def by_position(rows):
    return rows[np.lexsort(np.round(rows[:, :4], 3).T)]


def assert_step(got, want, layers):
    for name in layers:
        assert_close(got[name].ravel(), want[name].ravel())
    if "boxes" in want:
        rows = got["output0"][0].T.copy()
        rows[:, :4] /= np.tile(want["input"].shape[:1:-1], 2)
        assert_close(by_position(rows), by_position(np.hstack([want["boxes"], want["scores"]])))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_oracle_and_model_equal_darknet(case):
    meta, stored = json.loads((case / "meta.json").read_text()), dict(np.load(case / "expected.npz"))
    network = dark2onnx.load(case / "model.cfg", fork=meta["fork"], allow_extra_weights="trailing" in case.name)
    steps = [{key: value[t] for key, value in stored.items()} for t in range(3)] if meta["steps"] == 3 else [stored]
    layers = [key for key in stored if key.startswith("layer_")]
    model = dark2onnx.convert(network, tap=[int(name[6:]) for name in layers])
    oracle, state = None, {name: np.zeros((1, *network.shapes[name])) for name in network.states}
    for want in steps:
        oracle, got = dark2onnx.evaluate(network, want["input"], state=oracle), run(model, want["input"], **state)
        state = {name: got[f"{name}_out"] for name in state}
        assert_step(oracle, want, layers)
        assert_step(got, want, layers)
    assert dark2onnx.verify(
        dark2onnx.convert(network, tune="cpu", cpu_block=8, batch="dynamic"), network, provider="cpu"
    ).passed

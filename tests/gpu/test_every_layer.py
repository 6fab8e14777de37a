"""Every single-feature network on each GPU provider, against the outputs of the real Darknet."""

import json

import numpy as np
import pytest
from helpers import DATA, assert_close

import dark2onnx
from dark2onnx.runtime.providers import provider_named
from dark2onnx.runtime.session import Session


@pytest.mark.parametrize("case", sorted((DATA / "layers").iterdir()), ids=lambda case: case.name)
def test_each_layer_equals_darknet(provider, case):
    meta = json.loads((case / "meta.json").read_text(encoding="utf-8"))
    stored = dict(np.load(case / "expected.npz"))
    network = dark2onnx.load(case / "model.cfg", fork=meta["fork"], allow_extra_weights="trailing" in case.name)
    steps = [{key: value[t] for key, value in stored.items()} for t in range(3)] if meta["steps"] == 3 else [stored]
    layers = [key for key in stored if key.startswith("layer_")]
    session = Session(dark2onnx.convert(network, tap=[int(name[6:]) for name in layers]), provider, exact=True)
    state = {name: np.zeros((1, *network.shapes[name])) for name in network.states}
    for want in steps:
        got = session.run({"images": want["input"], **state})
        state = {name: got[f"{name}_out"] for name in state}
        for name in layers:
            assert_close(got[name].ravel(), want[name].ravel())
    # As users run it: with the GPU's rewrites, its decoding, and the opening run held against the CPU.
    model = dark2onnx.convert(network, tune=provider_named(provider).tune, batch=2)
    assert dark2onnx.verify(model, network, provider=provider).passed
    assert Session(model, provider).provider == provider

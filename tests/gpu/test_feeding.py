"""A Detector's batches on each GPU provider. Over the CUDA stand-ins, only the batches are real, and not the boxes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import PICTURES, SAMPLE
from PIL import Image

import dark2onnx
from dark2onnx.runtime.session import Session

SCENES = sorted(PICTURES.glob("*.jpg"))


@pytest.fixture
def detector(provider):
    """With no option but the tuning."""
    return dark2onnx.Detector(dark2onnx.convert(dark2onnx.load(SAMPLE), tune="cuda"), provider=provider)


@pytest.fixture
def batches(monkeypatch):
    """The length of each batch that is run, which must be one that the session has lent."""
    lengths, lent = [], []
    empty_batch, run = Session.empty_batch, Session.run

    def checked_run(session, feeds):
        assert any(np.may_share_memory(feeds["images"], batch) for batch in lent)
        lengths.append(len(feeds["images"]))
        return run(session, feeds)

    monkeypatch.setattr(Session, "empty_batch", lambda *given: lent.append(empty_batch(*given)) or lent[-1])
    monkeypatch.setattr(Session, "run", checked_run)
    return lengths


def test_files_and_tiles_fill_batches_by_default_and_a_lone_call_runs_alone(detector, provider, batches):
    detector.detect(SCENES[0])
    assert batches == [1]
    assert len(detector.detect(SCENES * 10)) == 40
    assert sorted(batches) == [1, 8, 16, 16]
    batches.clear()
    assert len(list(detector.stream(np.asarray(Image.open(scene)) for scene in SCENES))) == len(batches) == 4
    batches.clear()
    dark2onnx.Detector(SAMPLE, provider=provider, tiles=True).detect(SCENES[0])
    assert batches == [13]


def test_shared_runs_give_each_caller_its_own_boxes(detector, provider, batches):
    frames = [np.asarray(Image.open(scene)) for scene in SCENES] * 8
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(detector.detect, frames))
    assert sum(batches) == len(frames)
    if any(map(len, results)) or provider == "webgpu":
        assert len(batches) < len(frames)
        for got, want in zip(results, dark2onnx.Detector(SAMPLE, provider="cpu").detect(frames), strict=True):
            assert len(got) == len(want)
            assert np.abs(np.sort(got.boxes, axis=0) - np.sort(want.boxes, axis=0)).max() < 1

import itertools

import numpy as np
import pytest
from helpers import DATA, assert_close

from dark2onnx.ir.rules import NmsRule
from dark2onnx.oracle import boxes as oracle
from dark2onnx.vision import boxes as fast
from dark2onnx.vision import nms

FRAME = (640, 360)


def crowd(count, classes, seed=0):
    """Boxes around a few objects, with tied scores."""
    rng = np.random.default_rng(seed)
    objects = rng.uniform([0, 0, 10, 10], [*FRAME, 120, 120], (1 + count // 15, 4))
    centred = objects[rng.integers(len(objects), size=count)] + rng.normal(0, 5, (count, 4))
    return fast.to_corners(centred).astype(np.float32), rng.random((count, classes)).round(2).astype(np.float32)


def assert_as_the_oracle(boxes, scores, rule, iou_threshold, most=None):
    rows, labels = np.nonzero(scores > 0.5)
    kept = nms.suppress(boxes[rows], scores[rows, labels], labels, FRAME, rule, iou_threshold, most)
    got = np.column_stack([boxes[rows], scores[rows, labels], labels])[kept]
    np.testing.assert_array_equal(got, oracle.suppress(boxes, scores, FRAME, rule, 0.5, iou_threshold, most))


@pytest.mark.parametrize(("count", "classes"), [(0, 1), (1, 1), (9, 2), (90, 2), (1200, 1), (400, 3), (40, 30)])
@pytest.mark.parametrize(("power", "iou_threshold"), [(None, 0.45), (None, 0), (None, 1), (0.6, 0.3)])
def test_nms_equals_the_oracle(count, classes, power, iou_threshold):
    assert_as_the_oracle(*crowd(count, classes), NmsRule(power), iou_threshold)


@pytest.mark.parametrize("most", [1, 30, 10_000])
def test_a_limit_gives_the_start_of_the_whole_result(monkeypatch, most):
    monkeypatch.setattr(nms, "_FIRST_TRY", 8)
    assert_as_the_oracle(*crowd(600, 2), NmsRule(), 0.2, most)


def test_a_long_chain_and_odd_boxes():
    chain = np.float32([[left, 0, left + 10, 10] for left in range(0, 900, 3)])
    odd = np.float32([[0, 0, np.inf, 9], [-np.inf, 0, np.inf, 9], [5, 5, 5, 5], [5, 5, 5, 5], [9, 9, 0, 0]])
    for boxes in (np.concatenate([chain, odd]), np.concatenate([chain[:20], odd])):
        scores = np.linspace(1, 0.6, len(boxes), dtype=np.float32)[:, None]
        for rule, classes in itertools.product((NmsRule(), NmsRule(0.6)), (1, 3)):
            assert_as_the_oracle(boxes, scores.repeat(classes, axis=1), rule, 0.45)


def test_an_overlap_is_computed_once_for_all_classes(monkeypatch):
    pairs = []
    monkeypatch.setattr(nms, "overlap_of", lambda *given: pairs.append(given[0].shape[1]) or fast.overlap_of(*given))
    boxes, scores = crowd(200, 80)
    assert_as_the_oracle(boxes, scores, NmsRule(), 0.45)
    assert 0 < sum(pairs) < 1.1 * np.count_nonzero(np.triu(fast.iou(boxes, boxes)))


def test_iou_of_every_pair():
    boxes, others = crowd(30, 1)[0], crowd(20, 1)[0]
    want = np.array([oracle.iou(box, others) for box in boxes])
    assert want.max() > 0.5
    assert_close(fast.iou(boxes, others), want, 1e-6)
    assert fast.iou(boxes[:0], others).shape == (0, 20)


@pytest.mark.parametrize("sigma", [0.5, 0.7])
def test_soft_nms_equals_upstream(sigma):
    stored = np.load(DATA / "cornernet" / "soft_nms.npz")
    rows, want = stored["boxes"], stored[f"sigma_{sigma}"]
    twice, labels = np.concatenate([rows, rows]), np.repeat([0, 1], len(rows))
    kept, scores = nms.soft_suppress(twice[:, :4], twice[:, 4], labels, sigma, 0)
    assert_close(np.column_stack([twice[kept, :4], scores]), want[:, :5].repeat(2, axis=0), 1e-5)


@pytest.mark.parametrize("strip", [7, 100, 1000])
def test_the_touching_pairs_are_each_found_once(strip):
    boxes = crowd(300, 1)[0].clip(0)
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
    labels = np.arange(len(boxes)) % 3
    want = np.argwhere(np.triu((fast.iou(boxes, boxes) > 0) & (labels == labels[:, None]), 1))
    assert sorted(np.column_stack(fast.touching_pairs(boxes, labels, strip)).tolist()) == want.tolist()

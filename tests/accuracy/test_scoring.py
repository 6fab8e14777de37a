"""Matching, average precision and thresholds, on numbers small enough to work out by hand."""

import numpy as np
import pytest

from dark2onnx.accuracy.dataset import NO_BOXES
from dark2onnx.accuracy.mistakes import BACKGROUND, WORST_PICTURES, Mistakes
from dark2onnx.accuracy.scoring import IGNORED, WRONG, Scoreboard, match


def box(place, *rest, height=10):
    return [20 * place, 0, 20 * place + 10, height, *rest]


def rows(*boxes):
    return np.array(boxes, np.float32)


def curve_of(scores, right, truths):
    """One class, whose right detections each lie on a label of their own."""
    places = np.where(right, np.cumsum(right), 0)
    board = Scoreboard(1)
    labels = rows(*(box(place + 1, 0) for place in range(truths))).reshape(-1, 5)
    board.add(rows(*(box(*pair, 0) for pair in zip(places, scores, strict=True))).reshape(-1, 6), labels, NO_BOXES)
    return board.by_class()[0]


def test_average_precision_by_hand():
    curve = curve_of([0.9, 0.8, 0.7, 0.6, 0.5], [1, 0, 0, 1, 1], 4)
    assert curve.average_precision(0) == pytest.approx((1 + 0.6 + 0.6) / 4)
    # Recalls 0 to 0.2 have precision 1, 0.3 to 0.7 have 0.6, and the rest are not reached.
    assert curve.average_precision(11) == pytest.approx((3 + 5 * 0.6) / 11)
    assert curve.average_precision(101) == pytest.approx((26 + 50 * 0.6) / 101)


@pytest.mark.parametrize("points", [0, 11])
def test_nothing_right_gives_zero(points):
    for curve in (curve_of([], [], 3), curve_of([0.9], [0], 0), curve_of([0.9], [0], 2)):
        assert curve.average_precision(points) == curve.counts(0.25).f1 == 0
        assert curve.best_f1() is None


def test_a_second_claim_on_one_label_is_wrong():
    found = rows(box(0, 0.9, 0), box(0, 0.8, 0, height=9), box(0, 0.7, 1), box(0, 0.6, 0, height=4))
    assert match(found, rows(box(0, 0)), NO_BOXES, 0.5).claims.tolist() == [0, WRONG, WRONG, WRONG]


def test_the_overlap_must_be_above_the_threshold():
    found = rows(box(0, 0.9, 0, height=5), box(0, 0.8, 0, height=7), box(0, 0.7, 0, height=9))
    claims = [match(found, rows(box(0, 0)), NO_BOXES, iou).claims.argmax() for iou in (0.4, 0.5, 0.75)]
    assert claims == [0, 1, 2]


def test_a_difficult_object_is_neither_missed_nor_wrong():
    board = Scoreboard(2)
    matches = board.add(rows(box(1, 0.9, 0), box(0, 0.8, 0), box(1, 0.7, 1)), rows(box(0, 0)), rows(box(1, 0)))
    assert matches.claims.tolist() == [IGNORED, 0, WRONG]
    assert board.by_class()[0].average_precision(0) == 1


def test_counts_by_hand():
    board = Scoreboard(1)
    found = rows(box(0, 0.9, 0, height=8), box(5, 0.5, 0), box(1, 0.25, 0))
    board.add(found, rows(box(0, 0), box(1, 0), box(2, 0)), NO_BOXES)
    counts = board.overall().counts(0.25)
    assert (counts.true_positives, counts.false_positives, counts.false_negatives) == (1, 1, 2)
    assert (counts.precision, counts.recall, counts.f1, counts.average_iou) == pytest.approx((0.5, 1 / 3, 0.4, 0.4))


@pytest.mark.parametrize("seed", range(20))
def test_no_threshold_has_a_better_f1_than_the_best(seed):
    rng = np.random.default_rng(seed)
    scores = np.sort(rng.integers(1, 12, 30) / (12 if seed % 2 else 1e6) + (0 if seed % 2 else 0.5))[::-1]  # with ties
    curve = curve_of(scores, rng.random(30) < np.linspace(0.9, 0.1, 30), 25)
    best = curve.best_f1()
    assert best == curve.counts(best.score_threshold)
    assert best.f1 == max(curve.counts(float(score)).f1 for score in (0.005, *curve.scores))


def test_confusions_pair_a_wrong_class_with_the_label_under_it():
    mistakes = Mistakes(0.25, 0.5)
    found = rows(box(0, 0.9, 0), box(1, 0.8, 2), box(1, 0.7, 0), box(7, 0.6, 1), box(2, 0.1, 1))
    labels = rows(box(0, 0), box(1, 1), box(2, 1))
    mistakes.add(None, found, labels, match(found, labels, NO_BOXES, 0.5).claims)
    assert mistakes.confusion == {(0, 0): 1, (1, 2): 1, (BACKGROUND, 0): 1, (BACKGROUND, 1): 1, (1, BACKGROUND): 1}


def test_only_the_worst_pictures_are_kept():
    mistakes = Mistakes(0.25, 0.5)
    for missed in np.random.default_rng(0).permutation(30):
        mistakes.add(None, np.zeros((0, 6)), np.tile(rows(box(0, 0)), (missed, 1)), np.zeros(0, int))
    assert [picture.missed.sum() for picture in mistakes.worst()] == list(range(29, 29 - WORST_PICTURES, -1))

"""The margin of a lead is as wide as chance is."""

import numpy as np

from dark2onnx.accuracy.lead import margin_of_difference
from dark2onnx.accuracy.scoring import Scoreboard

LABEL = np.array([[0.0, 0, 10, 10, 0]])


def board(rng, skill):
    """Of a model whose one box in each of 60 pictures is right with this probability."""
    result = Scoreboard(1)
    for _ in range(60):
        left = 0 if rng.random() < skill else 50
        result.add(np.array([[left, 0, left + 10, 10, rng.random(), 0]]), LABEL, LABEL[:0])
    return result


def clear_share(first_skill, second_skill):
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(60):
        first, second = board(rng, first_skill), board(rng, second_skill)
        lead = first.overall().average_precision(0) - second.overall().average_precision(0)
        verdicts.append(abs(lead) > margin_of_difference(first, second, 0))
    return np.mean(verdicts)


def test_equal_models_seldom_differ_clearly_and_unequal_ones_mostly_do():
    assert clear_share(0.7, 0.7) <= 0.1
    assert clear_share(0.9, 0.5) >= 0.9

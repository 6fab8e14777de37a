"""Whether one model's lead over another could be the luck of the pictures."""

from math import sqrt
from statistics import NormalDist, fmean, pstdev

from dark2onnx.accuracy.scoring import Scoreboard

CONFIDENCE = 0.95


def margin_of_difference(first: Scoreboard, second: Scoreboard, points: int) -> float | None:
    """Half the confidence interval of the difference in mAP, or None with too few pictures to tell.

    It is a paired jackknife: both models are scored again without each group of pictures in turn.
    """
    groups = first.groups
    if groups < 3:
        return None
    differences = [_map(first, group, points) - _map(second, group, points) for group in range(groups)]
    return _student_t(groups - 1) * pstdev(differences) * sqrt(groups - 1)


def _map(board: Scoreboard, left_out: int, points: int) -> float:
    return fmean(curve.average_precision(points) for curve in board.by_class(left_out))


def _student_t(freedom: int) -> float:
    """The quantile for a two-sided interval, from its series in the normal one. Within 4% from 2 degrees up."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    terms = [z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96, (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384]
    return float(sum(term / freedom**power for power, term in enumerate(terms)))

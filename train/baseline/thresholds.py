"""A threshold per operating state, from the scores of normal clips that the detector was not fitted on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore import Clip

_RANKS_ALONE_FROM = 5  # scores expected above the threshold
_OWN_SPREAD_FROM, _FEW = 10, 100  # scores
_EXTREME = 4  # robust standard deviations


class Scored(NamedTuple):
    clip: Clip
    score: float


class Threshold(NamedTuple):
    score: float  # a higher one is an alarm
    false_alarm: float | None  # the rate to expect; None if the score is borrowed from the other IDs


def threshold(scores: NDArray[np.float64], false_alarm: float, variance: float, freedom: int) -> Threshold:
    """What a share ``false_alarm`` of new scores exceeds. ``variance`` has ``freedom`` degrees of freedom.

    A new score is equally likely in any of the n + 1 gaps between n scores, so ranks need no assumption. They are
    unsteady near the highest score, and end there, so with few scores they are averaged with Student's prediction
    bound.
    """
    above = false_alarm * (len(scores) + 1)
    by_rank = float(np.quantile(scores, 1 - false_alarm, method="weibull"))
    if above >= _RANKS_ALONE_FROM or not freedom:
        return Threshold(by_rank, max(false_alarm, 1 / (len(scores) + 1)))
    from scipy.special import stdtrit

    bound = float(scores.mean() + stdtrit(freedom, 1 - false_alarm) * math.sqrt(variance * (1 + 1 / len(scores))))
    return Threshold((by_rank + bound) / 2, false_alarm)


def _without_extremes(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Among a few dozen clips, a single knock would set the threshold above most faults."""
    if not _OWN_SPREAD_FROM <= len(scores) <= _FEW:
        return scores
    middle = np.median(scores)
    return np.minimum(scores, middle + _EXTREME * 1.48 * np.median(abs(scores - middle)))


def calibrate(scores: Sequence[NDArray[np.float64]], false_alarm: float) -> list[Threshold]:
    """From each state's held-out scores. One with few borrows the others' spread, and one with none their threshold."""
    scores = list(map(_without_extremes, scores))
    squares = [float(np.square(own - own.mean()).sum()) if len(own) else 0 for own in scores]
    pooled_freedom = sum(max(len(own) - 1, 0) for own in scores)
    limits: list[Threshold | None] = []
    for own, own_squares in zip(scores, squares, strict=True):
        total, freedom = (own_squares, len(own) - 1) if len(own) >= _OWN_SPREAD_FROM else (sum(squares), pooled_freedom)
        limits.append(threshold(own, false_alarm, total / max(freedom, 1), freedom) if len(own) else None)
    borrowed = Threshold(max(limit.score for limit in limits if limit), None)
    return [limit or borrowed for limit in limits]

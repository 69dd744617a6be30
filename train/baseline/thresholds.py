"""A threshold per operating state, from the scores of normal clips that the detector was not fitted on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featstore import Clip

_RANKS_ALONE_FROM = 5  # scores expected above the threshold
_OWN_SPREAD_FROM = 10  # scores


class Scored(NamedTuple):
    clip: Clip
    score: float


class Threshold(NamedTuple):
    score: float  # a higher one is an alarm
    false_alarm: float | None  # the rate to expect; None if the score is borrowed from the other IDs


def threshold(scores: NDArray[np.float64], false_alarm: float, variance: float, freedom: int) -> float:
    """What a share ``false_alarm`` of new scores exceeds. ``variance`` has ``freedom`` degrees of freedom.

    A new score is equally likely in any of the n + 1 gaps between n scores, so ranks need no assumption. They are
    unsteady near the highest score, and end there. So they are averaged with Student's prediction bound, or give way
    to it.
    """
    above = false_alarm * (len(scores) + 1)
    by_rank = float(np.quantile(scores, 1 - false_alarm, method="weibull"))
    if above >= _RANKS_ALONE_FROM or not freedom:
        return by_rank
    from scipy.special import stdtrit

    bound = float(scores.mean() + stdtrit(freedom, 1 - false_alarm) * math.sqrt(variance * (1 + 1 / len(scores))))
    return (by_rank + bound) / 2 if above >= 1 - 1e-9 else max(by_rank, bound)


def calibrate(scores: Sequence[NDArray[np.float64]], false_alarm: float) -> list[Threshold]:
    """From each state's held-out scores. One with few borrows the others' spread, and one with none their threshold."""
    squares = [float(np.square(own - own.mean()).sum()) if len(own) else 0 for own in scores]
    pooled_freedom = sum(max(len(own) - 1, 0) for own in scores)
    limits: list[float | None] = []
    for own, own_squares in zip(scores, squares, strict=True):
        total, freedom = (own_squares, len(own) - 1) if len(own) >= _OWN_SPREAD_FROM else (sum(squares), pooled_freedom)
        limits.append(threshold(own, false_alarm, total / max(freedom, 1), freedom) if len(own) else None)
    borrowed = Threshold(max(limit for limit in limits if limit is not None), None)
    return [borrowed if limit is None else Threshold(limit, false_alarm) for limit in limits]

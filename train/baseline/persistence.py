"""How many alarms make an event, and how often a healthy machine will have that many."""

from collections.abc import Sequence
from itertools import count
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from train.wording import counted

GAP = 1  # normal windows that an event may bridge
_TOLERATED = 0.2  # false events per hour, by default
_LAGS = (1, 2, 3)
_FEWEST_SCORES, _HIGHEST_CORRELATION = 10, 0.9
_NORMAL = NormalDist()


class Rule(NamedTuple):
    alarms: int  # that make an event
    false_events_per_hour: float

    def __str__(self) -> str:
        return (
            f"an event is {counted(self.alarms, 'alarm')} with at most one normal window between each; "
            f"expect {self.false_events_per_hour:.2g} false events per hour"
        )


def correlation(series: Sequence[Sequence[float]]) -> float:
    """How alike neighbouring scores are: the autocorrelation of their normal quantiles.

    Each of ``series`` holds one state's scores in order of time.
    """
    ranks = np.concatenate([(np.argsort(np.argsort(scores)) + 0.5) / len(scores) for scores in series])
    if len(ranks) < _FEWEST_SCORES:
        return 0.0
    quantiles = np.array([_NORMAL.inv_cdf(rank) for rank in ranks])
    found = np.mean([np.mean(quantiles[lag:] * quantiles[:-lag]) for lag in _LAGS]) / (quantiles.var() or 1)
    return float(np.clip(found, 0, _HIGHEST_CORRELATION))


def rule_for(false_alarm: float, correlation: float, window_seconds: float, alarms: int | None = None) -> Rule:
    """By default the fewest alarms that keep false events rare.

    A score is taken to be a slow background, with a share ``correlation`` of the variance, plus noise. So the chance
    of an alarm is steady during an event, but varies between events.
    """
    background, weights = np.polynomial.hermite_e.hermegauss(96)
    margins = (np.sqrt(correlation) * background + _NORMAL.inv_cdf(false_alarm)) / np.sqrt(1 - correlation)
    chance = np.array([_NORMAL.cdf(margin) for margin in margins])
    lull = (1 - chance) ** (GAP + 1)  # enough normal windows to end an event

    def rule(needed: int) -> Rule:
        per_window = np.average(lull * chance * (1 - lull) ** (needed - 1), weights=weights)
        return Rule(needed, float(3600 / window_seconds * per_window))

    return rule(alarms) if alarms else next(r for r in map(rule, count(2)) if r.false_events_per_hour <= _TOLERATED)

"""AUC and pAUC as scikit-learn defines them, for many resamples at once and without its second of start-up."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featstore import Clip

MAX_FPR = 0.1
RESAMPLES = 1000
_CELLS = 1 << 20  # resamples times clips in memory at once
Floats = NDArray[np.float64]


class Decision(NamedTuple):
    clip: Clip
    score: float
    alarm: bool
    off: bool = False  # the machine stood still


def _curves(anomalous: NDArray[np.bool_], scores: Floats, counts: NDArray[Any]) -> Floats:
    """False and true positive rates (2, curves, points). Each row of ``counts`` says how often each clip is drawn."""
    order = np.argsort(-scores)
    last_of_ties = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))
    rates = []
    for kind in (~anomalous, anomalous):
        above = (counts * kind)[:, order].cumsum(1)[:, last_of_ties]
        rates.append(np.pad(above / above[:, -1:], [(0, 0), (1, 0)]))
    return np.stack(rates)


def _areas(curves: Floats) -> Floats:
    """(curves, 2). pAUC is standardised, so that chance is 0.5."""
    x, y = curves
    widths, rises, kept = np.diff(x), np.diff(y), np.diff(np.minimum(x, MAX_FPR))
    whole = (widths * (y[:, :-1] + rises / 2)).sum(1)
    part = (kept * (y[:, :-1] + rises * kept / np.where(widths > 0, widths, 1) / 2)).sum(1)
    chance = MAX_FPR**2 / 2
    return np.stack([whole, 0.5 + (part - chance) / (MAX_FPR - chance) / 2], 1).clip(0, 1)


def roc_curve(anomalous: ArrayLike, scores: ArrayLike) -> Floats:
    return _curves(np.asarray(anomalous, bool), np.asarray(scores), np.ones((1, np.size(scores))))[:, 0]


def auc_and_pauc(anomalous: ArrayLike, scores: ArrayLike) -> tuple[float, float]:
    """DCASE's two metrics."""
    auc, pauc = _areas(roc_curve(anomalous, scores)[:, None])[0]
    return float(auc), float(pauc)


def bootstrap(anomalous: ArrayLike, scores: ArrayLike, groups: ArrayLike, rng: np.random.Generator) -> Floats:
    """AUC and pAUC of resamples, (resamples, 2). Normal and anomalous groups are drawn apart, each group whole."""
    flags, names = np.asarray(anomalous, bool), np.asarray(groups)
    members = [np.unique(names[kind], return_inverse=True)[1] for kind in (flags, ~flags)]
    areas = []
    for rows in np.array_split(np.arange(RESAMPLES), min(RESAMPLES * len(flags) // _CELLS + 1, RESAMPLES)):
        counts = np.empty((len(rows), len(flags)), np.int32)
        for kind, member in zip((flags, ~flags), members, strict=True):
            n = member.max() + 1
            drawn = rng.integers(n, size=(len(rows), n)) + n * np.arange(len(rows))[:, None]
            counts[:, kind] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(-1, n)[:, member]
        areas.append(_areas(_curves(flags, np.asarray(scores), counts)))
    return np.concatenate(areas)

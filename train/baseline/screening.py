"""Scoring each training clip by how badly it fits among the others."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from train.baseline import neighbours
from train.clips.levels import Values

FEWEST_CLIPS = 10  # in a state; fewer cannot outvote one of their number
_ROUNDS = 3
_TRUSTED = 0.8  # the share of the clips that each round measures the others against
_SKIPPED = 0.04  # the share of a state's clips, a clip's nearest, that may be the same fault and so cannot explain it
_BANK, _NEIGHBOURS = 2048, 40
_METRIC_WHITENING, _SHRINKAGE = 0.3, 0.05
_LOCALITY, _LOCAL_SIZE = 0.4, 20
_LEAST_SPREAD = 0.2  # of the logarithm of the squared distance
Indices = NDArray[np.intp]


def _robust_deviations(values: Values, states: Indices) -> Values:
    deviations = np.zeros(len(values), np.float32)
    for state in np.unique(states):
        own = values[states == state] - np.median(values[states == state])
        deviations[states == state] = own / max(1.48 * np.median(abs(own)), _LEAST_SPREAD)
    return deviations


def _whitener(vectors: Values, floor: float, power: float) -> Values:
    return neighbours.whitener(vectors.T @ vectors / len(vectors), floor + vectors.shape[1] / len(vectors) / 4, power)


def _round(vectors: Values, states: Indices, trusted: Indices) -> Values:
    """Rebuild each clip from trusted ones, as ``signature`` does, but never from those most like it."""
    centres = {state: vectors[trusted[states[trusted] == state]].mean(0) for state in np.unique(states[trusted])}
    centred = vectors - np.stack([centres.get(state, vectors[0]) for state in states])
    points = centred @ _whitener(centred[trusted], 1e-3, _METRIC_WHITENING)
    in_bank = np.bincount(states[trusted], minlength=states.max() + 1)
    skipped = np.ceil(_SKIPPED / _TRUSTED * in_bank).astype(int) + 1  # and itself

    def hide(rows: slice, distances: Values) -> None:
        for state in np.unique(states[rows]):
            cells = np.ix_(states[rows] == state, states[trusted] == state)
            if (own := distances[cells]).shape[1] > skipped[state]:
                own[own < np.partition(own, skipped[state])[:, skipped[state], None]] = np.inf
                distances[cells] = own

    count = int(min(_NEIGHBOURS, len(trusted) - skipped.max()))
    nearest, weights = neighbours.rebuild(points, points[trusted], count, hide)
    residual = centred - neighbours.mixed(centred[trusted], nearest, weights)
    distances = np.log(np.square(residual @ _whitener(residual[trusted], _SHRINKAGE, 0.5)).sum(1) + 1e-12)
    return _robust_deviations(distances - _LOCALITY * distances[trusted][nearest[:, :_LOCAL_SIZE]].mean(1), states)


def misfit(views: Sequence[Values], states: Indices, *, same_unit: bool) -> Values:
    """Each clip's distance from the rest, in robust standard deviations of its state; the largest over ``views``."""
    sizes = np.bincount(states)[states]
    scores = np.zeros(len(states), np.float32)
    if sizes.max() < FEWEST_CLIPS:
        return scores
    views = [
        neighbours.standardised(view - np.median(view, 0).astype(np.float32), same_unit=same_unit) for view in views
    ]
    # The first round trusts the clips that lie nearest their state's median.
    for view in views:
        medians = {state: np.median(view[states == state], 0) for state in np.unique(states)}
        distances = np.log(np.square(view - np.stack([medians[state] for state in states])).sum(1) + 1e-12)
        scores = np.maximum(scores, _robust_deviations(distances, states))
    share = 0.95
    for _ in range(_ROUNDS):
        trusted = np.flatnonzero(scores <= np.quantile(scores, share))
        trusted, share = trusted[:: -(-len(trusted) // _BANK)], _TRUSTED
        scores = np.max([_round(view, states, trusted) for view in views], 0)
    return np.where(sizes >= FEWEST_CLIPS, scores, 0)

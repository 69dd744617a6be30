"""Scoring each training clip by how badly it fits among the others."""

import numpy as np
from numpy.typing import NDArray

from train.baseline import neighbours
from train.clips.levels import Values

_FEWEST_CLIPS = 10  # in a state; fewer cannot outvote one of their number
_TRUSTED = (0.95, 0.8, 0.8)  # the share of the clips that each round measures the others against
_SKIPPED = 0.04  # the share of a machine's clips, a clip's nearest, that may be the same fault and so cannot explain it
_BANK, _NEIGHBOURS = 2048, 40
_METRIC_WHITENING, _SHRINKAGE = 0.3, 0.01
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
    return neighbours.whitener(vectors.T @ vectors / len(vectors), floor + vectors.shape[1] / len(vectors) / 10, power)


def _round(vectors: Values, states: Indices, ids: Indices, originals: Indices, trusted: NDArray[np.bool_]) -> Values:
    """Rebuild each clip from others, as ``signature`` does, but not from those that may share a fault with it.

    Those are its twins, and the clips of its own machine that are nearest to it or not trusted. Another machine's clip
    that only sounds alike shows a shared background.
    """
    centred = vectors - np.stack([vectors[trusted & (states == state)].mean(0) for state in np.unique(states)])[states]
    bank = np.arange(len(vectors))[:: -(-len(vectors) // _BANK)]
    points = centred @ _whitener(centred[trusted], 1e-3, _METRIC_WHITENING)
    in_bank = np.bincount(ids[bank[trusted[bank]]], minlength=ids.max() + 1)
    skipped = np.ceil(_SKIPPED * np.bincount(ids[bank], minlength=len(in_bank))).astype(int) + 1  # and itself

    def hide(rows: slice, distances: Values) -> None:
        twin = (originals[rows, None] == originals[bank]) & (np.arange(len(ids))[rows, None] != bank)
        distances[twin | ((ids[rows, None] == ids[bank]) & ~trusted[bank])] = np.inf
        for id_ in np.unique(ids[rows]):
            cells, skip = np.ix_(ids[rows] == id_, ids[bank] == id_), skipped[id_]
            if (own := distances[cells]).shape[1] > skip:
                own[own < np.partition(own, skip)[:, skip, None]] = np.inf
                distances[cells] = own

    count = int(min(_NEIGHBOURS, in_bank.sum() - skipped.max()))
    nearest, weights = neighbours.rebuild(points, points[bank], count, hide)
    residual = centred - neighbours.mixed(centred[bank], nearest, weights)
    distances = np.square(residual @ _whitener(residual[trusted], _SHRINKAGE, 0.5)).sum(1)
    distances[trusted] = neighbours.left_out(distances[trusted])
    distances = np.log(distances + 1e-12)
    return _robust_deviations(distances - _LOCALITY * distances[bank][nearest[:, :_LOCAL_SIZE]].mean(1), states)


def misfit(view: Values, states: Indices, ids: Indices, originals: Indices, *, same_unit: bool) -> Values:
    """Each clip's distance from the rest, in robust standard deviations of its state. States count from 0.

    Clips with the same number in ``originals`` are twins.
    """
    sizes = np.bincount(states)[states]
    if sizes.max() < _FEWEST_CLIPS:
        return np.zeros(len(states), np.float32)
    view = neighbours.standardised(view - np.median(view, 0).astype(np.float32), same_unit=same_unit)
    medians = np.stack([np.median(view[states == state], 0) for state in np.unique(states)])
    scores = _robust_deviations(np.log(np.square(view - medians[states]).sum(1) + 1e-12), states)
    for share in _TRUSTED:
        scores = _round(view, states, ids, originals, scores <= max(float(np.quantile(scores, share)), 0))
    return np.where(sizes >= _FEWEST_CLIPS, scores, 0)

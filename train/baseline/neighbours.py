"""A nearest-neighbour scorer: a vector's distance from the normal ones, relative to their distances from each other.

A vector is rebuilt as an affine mix of its nearest normal neighbours, which absorbs changes of load and background.
What is left is whitened. Each step is regularised by the number of vectors, so that with five it is a plain distance
from their mean, and with thousands it follows the shape of the data.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from train.clips.levels import Values

_NEIGHBOURS = 40
_METRIC_WHITENING = (0.15, 0.25)  # a power of the eigenvalues (0.5 is complete), for few and for many vectors
_RIDGE, _CLOSE = 0.003, 5  # the ridge is scaled by the closest neighbours alone: the rest may be of another domain
_SHRINKAGE = 0.2
_LOCALITY = 0.8  # local density normalisation: this share of the neighbours' scores is subtracted
_LOCAL_SIZES = (2, 5, 20)
_WIDEST = 512  # wider vectors are projected at random
_BLOCK = 256
_TINY = 1e-6
Hide = Callable[[slice, Values], None]
SAVED = ("metric", "bank", "whitener", "strangeness", "inverse", "reach")  # the fields' names in a run's weights


def whitener(covariance: NDArray[Any], floor: float, power: float) -> Values:
    values, vectors = np.linalg.eigh(covariance.astype(np.float64))
    return (vectors / (values.clip(min=0) + floor * values.mean() + _TINY) ** power).astype(np.float32)


def left_out(distances: Values) -> Values:
    """The squared distances of the vectors that made a whitener, each as if it had been left out (Sherman-Morrison)."""
    return distances / (1 - distances / np.float32(len(distances))).clip(min=1e-3)


def rebuild(points: Values, bank: Values, count: int, hide: Hide | None = None) -> tuple[NDArray[np.intp], Values]:
    """Each point's neighbours, nearest first, and their weights. ``hide`` may set distances to infinity."""
    halves = np.vecdot(bank, bank) / 2
    nearest, weights = np.empty((len(points), count), np.intp), np.empty((len(points), count), np.float32)
    for start in range(0, len(points), _BLOCK):
        rows = slice(start, start + _BLOCK)
        far = halves - points[rows] @ bank.T
        if hide:
            hide(rows, far)
        near = np.argpartition(far, count - 1)[:, :count]
        nearest[rows] = near = np.take_along_axis(near, np.take_along_axis(far, near, 1).argsort(1), 1)
        offsets = bank[near]
        offsets -= points[rows, None]
        gram = offsets @ offsets.mT
        diagonal = np.einsum("nii->ni", gram)
        diagonal += (_RIDGE + 1 / len(bank)) * diagonal[:, :_CLOSE].mean(1, keepdims=True) + _TINY
        solved = np.linalg.solve(gram, np.ones((len(gram), count, 1), np.float32))[..., 0]
        weights[rows] = solved / solved.sum(1, keepdims=True)
    return nearest, weights


def mixed(bank: Values, nearest: NDArray[np.intp], weights: Values) -> Values:
    parts = (slice(start, start + _BLOCK) for start in range(0, len(nearest), _BLOCK))
    return np.concatenate([(weights[rows, None] @ bank[nearest[rows]])[:, 0] for rows in parts])


def _axes(vectors: Values, same_unit: bool) -> tuple[Values, Values]:
    """A basis (values, fewer values) for centred vectors, and each value's scale as a column."""
    width, variance = vectors.shape[1], np.square(vectors, dtype=np.float64).mean(0)
    variance = 0.25 * variance + 0.75 * variance.mean() if same_unit else variance  # pooled over the bins
    scale = np.sqrt(np.where(variance > 0, variance, variance.mean() or 1)).astype(np.float32)[:, None]
    if width <= _WIDEST:
        return np.eye(width, dtype=np.float32), scale
    return np.linalg.qr(np.random.default_rng(0).standard_normal((width, _WIDEST), np.float32))[0], scale


def standardised(vectors: Values, *, same_unit: bool) -> Values:
    basis, scale = _axes(vectors, same_unit)
    return vectors @ (basis / scale)


class Neighbours(NamedTuple):
    metric: Values  # from a vector to the space where neighbours are sought
    bank: Values  # the normal vectors, in that space
    whitener: Values  # of what is left after rebuilding
    bank_scores: Values  # the bank's own scores, each as if it had been left out
    inverse: Values  # of the metric
    n_neighbours: NDArray[np.intp]  # one value

    @classmethod
    def fit(cls, vectors: Values, blocks: NDArray[np.intp], *, same_unit: bool) -> "Neighbours":
        """From centred vectors. Those of one block never rebuild each other."""
        n, (basis, scale) = len(vectors), _axes(vectors, same_unit)
        scaled = vectors @ (basis / scale)
        rotation = whitener(
            scaled.T @ scaled / n, 1e-3, float(np.interp(n / scaled.shape[1], (1, 4), _METRIC_WHITENING))
        )
        back, bank = rotation.T / np.square(rotation).sum(0)[:, None], scaled @ rotation

        def hide_own_block(rows: slice, distances: Values) -> None:
            distances[blocks[rows, None] == blocks] = np.inf

        largest = int(np.bincount(blocks).max())
        blocks, largest = (np.arange(n), 1) if largest == n else (blocks, largest)
        count = min(_NEIGHBOURS, n - largest)
        residual = scaled - mixed(scaled, *rebuild(bank, bank, count, hide_own_block))
        whitening = whitener(residual.T @ residual / n, _SHRINKAGE + residual.shape[1] / n, 0.5)
        distances = np.square(residual @ whitening).sum(1)
        own = np.log(left_out(distances) + _TINY)
        return cls(basis / scale @ rotation, bank, back @ whitening, own, back @ (basis * scale).T, np.array([count]))

    def score(self, vectors: Values, hide: Hide | None = None) -> tuple[Values, Values]:
        """Each vector's score, and what its neighbours cannot account for, in the vectors' own units.

        The score is the logarithm of the squared distance, less what is usual nearby: a sparse region is no anomaly.
        """
        points = (vectors @ self.metric).clip(-1e12, 1e12)  # their squares must not overflow
        nearest, weights = rebuild(points, self.bank, self.n_neighbours[0], hide)
        residual = points - mixed(self.bank, nearest, weights)
        usual, n = self.bank_scores.mean(), len(self.bank)
        sizes = np.minimum(_LOCAL_SIZES, nearest.shape[1])
        nearby = (self.bank_scores[nearest].cumsum(1)[:, sizes - 1] / sizes.astype(np.float32)).sum(1) / len(sizes)
        distances = np.square(residual @ self.whitener).sum(1)
        return np.log(distances + _TINY) - usual - _LOCALITY * n / (n + 20) * (nearby - usual), residual @ self.inverse

    def extended(self, vectors: Values) -> "Neighbours":
        """With more centred vectors in the bank. They count as typical, or odd ones would excuse all around them."""
        scores = np.pad(self.bank_scores, (0, len(vectors)), "mean")
        return self._replace(bank=np.vstack([self.bank, vectors @ self.metric]), bank_scores=scores)

    def score_added(self, vectors: Values) -> Values:
        """The score of each vector, if all the others were added."""

        def hide_itself(rows: slice, distances: Values) -> None:
            np.fill_diagonal(distances[:, len(self.bank) + rows.start :], np.inf)

        return self.extended(vectors).score(vectors, hide_itself)[0]

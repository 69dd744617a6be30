"""What a recorder does to a clip's levels: its gain, and the bands that another rate or a codec takes away.

Spectra are a clip's mean levels in dB, one per band.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from featstore import Recipe
from train.clips.levels import Values, decibel_factors

GAIN_TOLERANCE_DB = 3.0
TRIED_GAINS_DB = (-3.0, -1.5, 1.5, 3.0)  # beside the one that is measured
_SLOPE_DB, _LOST_DB, _DEEP_DB = 3, 6, 25  # quieter than usual: on a filter's slope, beyond it, and far beyond it
_EDGE_BANDS = 2  # that a steep filter touches below its edge
_ORDINARY_HZ, _ORDINARY_SHARES = 10_000, (0.45, 0.75)  # an ordinary codec keeps this much, within these shares
_EMPTY_DB = 70  # below the loudest band, the training audio had itself been filtered
_MASKED_DB = 30  # below the loudest band, codecs spend no bits
_NEW_SOUND_DB = 6  # above usual, a masked band holds more than a codec's noise; twice that in a single frame
_REFERENCE_BANDS = 8
_SPREAD_BANDS, _SPREAD_DB = 4, 10  # a codec's noise reaches this far from a loud band, and lies this far below it
_PADDING_FRAMES = 8  # at most, at each end


def gain_between(differences: Any) -> Any:
    """The typical value along the last axis, which a fault in some bands hardly moves. It takes tensors too."""
    gain = differences.mean(-1)
    for _ in range(10):  # Huber's estimate, by reweighting
        weights = 1 / abs(differences - gain[..., None]).clip(min=1)
        gain = (weights * differences).sum(-1) / weights.sum(-1)
    return gain


def without_padding(levels: Values) -> Values:
    """A codec may leave silence at both ends of a clip (frames, bins). The nearest real frame replaces it."""
    loudness = levels.mean(1)
    real = np.flatnonzero(loudness > np.quantile(loudness, 0.25) - _SLOPE_DB)
    first, last = min(real[0], _PADDING_FRAMES), max(real[-1], len(levels) - 1 - _PADDING_FRAMES)
    return levels[np.arange(len(levels)).clip(first, last)]


class Spectrum(NamedTuple):
    """Where a feature has levels that follow the recorder's gain."""

    bins: slice
    edges: NDArray[np.float64]
    factors: Values  # per bin: 10 for a power, 20 for a magnitude, else 0
    response: Values  # per bin, the change of its level for each dB of gain
    bandwidth_bin: int | None

    @classmethod
    def of(cls, recipe: Recipe, width: int) -> Self | None:
        if not (bands := recipe.feature.bands) or not bands.in_decibels:
            return None
        response = np.zeros(width, np.float32)
        response[bands.bins] = 1
        for bin_, change in recipe.feature.level_bins.items():
            response[bin_] = change
        return cls(bands.bins, bands.edges, decibel_factors(recipe, width), response, recipe.feature.bandwidth_bin)

    def rates(self) -> tuple[Values, Values]:
        """A gain of g dB multiplies each bin by exp(g * the first), and adds g * the second."""
        linear = self.factors > 0
        growth = np.where(linear, np.log(10) / np.maximum(self.factors, 1), 0)
        return growth.astype(np.float32), np.where(linear, 0, self.response).astype(np.float32)

    def amplified(self, value: Values, decibels: float) -> Values:
        growth, shift = self.rates()
        return (value * np.exp(np.float32(decibels) * growth) if growth.any() else value) + np.float32(decibels) * shift

    def from_decibels(self, levels: Values) -> Values:
        linear = self.factors > 0
        return np.where(linear, 10 ** np.where(linear, levels / np.maximum(self.factors, 1), 0), levels)

    def kept_bands(self, means: Values, centre: Values) -> int:
        """How many bands, from the lowest, the recorder has passed as the training audio's did.

        A filter leaves a drop that runs to the highest band and is deep or steep. A change in the machine does not.
        """
        usual = centre[self.bins]
        change = means[self.bins] - usual
        change -= np.median(change[: -(-len(change) // 4)])
        change = np.where(usual < usual.max() - _EMPTY_DB, -abs(change), change)
        edge, slope = (int(np.flatnonzero(change > -drop).max(initial=0)) + 1 for drop in (_LOST_DB, _SLOPE_DB))
        lowest, kept = change[edge:].min(initial=np.inf), max(edge - _EDGE_BANDS, 1)
        if kept < self.ordinary_bands and lowest <= -_DEEP_DB:
            return min(slope, kept)
        if self.bandwidth_bin is not None and abs(means - centre)[self.bandwidth_bin] > _NEW_SOUND_DB:
            return self.ordinary_bands  # a mean of powers blurs the edge
        steep = kept >= self.ordinary_bands and lowest <= max(-_DEEP_DB, change[kept - 1] - _LOST_DB)
        return kept if steep else len(change)

    @property
    def ordinary_bands(self) -> int:
        """How many bands any usual rate or codec keeps."""
        hertz = np.clip(_ORDINARY_HZ, *(share * self.edges[-1] for share in _ORDINARY_SHARES))
        return int(np.searchsorted(self.edges, hertz))

    def restored(self, levels: Values, kept: int, centre: Values, deviations: Values, example: Values) -> Values:
        """``levels`` (frames, bins) with the lost bands filled in from the rest, as healthy clips would have them.

        ``centre`` is the mean levels of the clip's state, ``deviations`` those of healthy clips from their states, and
        ``example`` how a healthy clip's levels vary.
        """
        usual, band = centre[self.bins], np.arange(len(centre))[self.bins]
        known = band[:kept][usual[:kept] >= usual[:kept].max() - _MASKED_DB]
        lost = np.setdiff1d(np.arange(len(centre)), known)
        # Their means, by ridge regression on the bands that are left.
        bank = deviations[:, known].astype(np.float64)
        gram = bank @ bank.T
        gram[np.diag_indices_from(gram)] += 0.02 * np.trace(gram) / len(gram) + 1e-6
        means = centre[lost] + np.linalg.solve(gram, bank @ (levels.mean(0) - centre)[known]) @ deviations[:, lost]
        # Their course in time is the example's, but for what it shares with the highest bands that are left.
        reference, texture = known[-_REFERENCE_BANDS:], example[np.arange(len(levels)) % len(example)]
        texture = texture - texture.mean(0)
        old, new = texture[:, reference].mean(1), levels[:, reference].mean(1)
        shared = (old @ texture[:, lost] / (old @ old + 1e-6)).clip(0, 1)
        filled = levels.copy()
        filled[:, lost] = means + texture[:, lost] + np.outer(new - new.mean() - old, shared)
        return np.where(self._new_sound(levels, centre), np.maximum(levels, filled), filled)

    def _new_sound(self, levels: Values, centre: Values) -> NDArray[np.bool_]:
        """The cells that are louder than a codec's noise could be. That spreads from a loud band to its neighbours."""
        usual, own = centre[self.bins], levels[:, self.bins]
        nearby = sliding_window_view(np.pad(usual, _SPREAD_BANDS, "edge"), 2 * _SPREAD_BANDS + 1).max(1)
        steady, brief = (
            own.mean(0) > usual + _NEW_SOUND_DB,
            own > np.maximum(usual + 2 * _NEW_SOUND_DB, nearby - _SPREAD_DB),
        )
        found = np.zeros(levels.shape, bool)
        found[:, self.bins] = (steady | brief) & (usual >= usual.max() - _EMPTY_DB)
        return found

"""A feature's spectrum on a scale of decibels, where a quiet band counts as much as a loud one."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from featstore import Recipe

FLOOR = 1e-12  # far below the noise of 16-bit audio
_BANDS = 16
Values = NDArray[np.float32]


def decibel_factors(recipe: Recipe, width: int) -> Values:
    """Per bin: 10 for a power, 20 for a magnitude, and 0 for one that stays as it is."""
    factors = np.zeros(width, np.float32)
    if spectrum := recipe.feature.bands:
        factors[spectrum.bins] = spectrum.decibel_factor
    return factors


def in_decibels(value: Values, recipe: Recipe) -> Values:
    """A clip's feature as (frames, bins), with its powers and magnitudes in dB."""
    frames, factors = np.atleast_2d(value), decibel_factors(recipe, value.shape[-1])
    return np.where(factors > 0, factors * np.log10(np.abs(frames) + FLOOR), frames) if factors.any() else frames


def band_of(bins: int) -> NDArray[np.intp]:
    """The coarse band that each bin falls in. A band's level is steadier than a bin's."""
    return np.arange(bins) * min(_BANDS, bins) // bins


@cache
def band_pooling(bins: int) -> Values:
    """The matrix (bins, bands) that averages each coarse band."""
    band = band_of(bins)
    return (np.equal.outer(band, np.unique(band)) / np.bincount(band)).astype(np.float32)

"""Comparing values with librosa's, for ``verify``, the tests and the benchmarks."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

from featstore.features.feature import Array, Feature, Tolerance
from featstore.features.recipes import Recipe


def largest_error(ours: Array, theirs: Array) -> float:
    return float(np.abs(ours - theirs).max())


def error_of_peak(ours: Array, theirs: Array) -> float:
    return largest_error(ours, theirs) / (float(np.abs(theirs).max()) or 1)


def error_near_peak(ours: Array, theirs: Array) -> float:
    """For decibels: the largest error within 80 dB of the peak."""
    floor = theirs.max() - 80
    return largest_error(np.maximum(ours, floor), np.maximum(theirs, floor))


def error_in_decibels(ours: Array, theirs: Array) -> float:
    return error_near_peak(10 * np.log10(ours + 1e-30), 10 * np.log10(theirs + 1e-30))


def error_in_time_mean(ours: Array, theirs: Array) -> float:
    return largest_error(ours.mean(0), theirs.mean(0))


class Deviation(NamedTuple):
    """How far one part of a feature lies from librosa."""

    part: str
    error: float
    tolerance: float
    unit: str
    flipped: bool = False  # measured at a tuning that all but tied with librosa's
    noiseless: bool = False  # bare clicks: their spectrum is flat, so its peaks and tuning are rounding noise

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


class Reference:
    """librosa's values for the clip ``y``. Each is computed once, however many comparisons need it."""

    def __init__(self, y: Array):
        self._y = y
        self._value = cache(lambda part, **librosa_options: np.atleast_2d(part.reference(y, **librosa_options)))

    def _deviation(self, name: str, part: Feature, tolerance: Tolerance, ours: Array, *, vector: bool) -> Deviation:
        def error(**librosa_options: float) -> float:
            theirs = self._value(part, **librosa_options)
            theirs = theirs.mean(0, keepdims=True) if vector else theirs
            return tolerance.error(ours, theirs) if ours.shape == theirs.shape and np.isfinite(ours).all() else np.inf

        found, y = Deviation(name, error(), tolerance.limit, tolerance.unit), self._y
        if found.ok or found.error == np.inf or (tunings := part.close_tunings(y)) is None:
            return found
        closest = min((error(tuning=tuning) for tuning in tunings), default=np.inf)
        if closest <= tolerance.limit:
            return found._replace(error=closest, flipped=True)
        return found._replace(noiseless=bool(np.count_nonzero(y) < 0.01 * len(y) and np.abs(ours).max() <= 1))

    def compare(self, ours: Array, recipe: Recipe) -> list[Deviation]:
        """The deviation of each part of ``ours``. Empty for a feature without a reference."""
        parts = recipe.feature.parts or {recipe.name: (recipe.feature, slice(None))}
        with warnings.catch_warnings(action="ignore"):  # about short and silent clips, which are compared all the same
            return [
                self._deviation(name, part, part.tolerance, np.atleast_2d(ours)[:, place], vector=recipe.vector)
                for name, (part, place) in parts.items()
                if part.tolerance
            ]

"""Mel filters, decibels and cepstra."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from featstore.dsp import filters
from featstore.dsp.arrays import Values, library
from featstore.dsp.melscale import MelScale
from featstore.dsp.tables import table

_RUN = 64  # filters that are made at a time, since all of the largest bank would take 500 MB


def _weights(scale: MelScale) -> Iterator[NDArray[np.float64]]:
    return (scale.filters(first, _RUN).T for first in range(0, scale.n_mels, _RUN))


def mel(x: Tensor, scale: MelScale) -> Tensor:
    """(clips, frames, bins) to (clips, frames, n_mels). Of a complex spectrum, the power is filtered."""
    return filters.apply(x, filters.Filters(_weights, (scale,), scale.n_mels))


def decibels(
    x: Values,
    axes: tuple[int, ...] = (1, 2),
    *,
    factor: int = 10,
    ref: float | None = 1,
    amin: float = 1e-10,
    top_db: float | None = 80,
) -> Values:
    """``librosa.power_to_db``, with the peak taken over ``axes``. A ``ref`` of None is that peak."""
    xp = library(x)
    level = xp.log10(x.clip(amin, math.inf))
    level *= factor
    if ref is None:
        level = level - xp.amax(level, axes, keepdims=True)
    elif ref != 1 or amin > 1:
        level -= float(factor * np.log10(np.float32(max(ref, amin))))  # rounded as the levels are, so ref gives 0
    if top_db is None:
        return level
    peak = xp.amax(level, axes, keepdims=True)
    return level.clip(peak - top_db, peak)


class Cepstrum(NamedTuple):
    """The first ``n_mfcc`` coefficients of a DCT, weighted by a lifter."""

    n_mels: int
    n_mfcc: int
    dct_type: int = 2
    norm: str | None = "ortho"
    lifter: float = 0

    def matrix(self) -> NDArray[np.float64]:
        """(n_mels, n_mfcc)"""
        size, band, order = self.n_mels, np.arange(self.n_mels)[:, None], np.arange(self.n_mfcc)
        # Each type mirrors the bands, and the coefficients, either about an end or about half a step beyond it.
        band_shift, order_shift = {1: (0, 0), 2: (0.5, 0), 3: (0, 0.5)}[self.dct_type]
        period = size - (self.dct_type == 1)
        basis = 2 * np.cos(np.pi * (band + band_shift) * (order + order_shift) / period)
        band_on_axis, order_on_axis = (band + band_shift) % period == 0, (order + order_shift) % period == 0
        if self.norm:
            basis /= np.sqrt(2 * period * (1 + band_on_axis) * (1 + order_on_axis))
        else:
            basis /= 1 + band_on_axis
        return basis * (1 + self.lifter / 2 * np.sin(np.pi * (order + 1) / self.lifter)) if self.lifter else basis


@lru_cache(maxsize=8)
def _cosines(kind: Cepstrum) -> NDArray[np.float32]:
    return kind.matrix().astype(np.float32)


def cepstrum(db: Values, kind: Cepstrum) -> Values:
    """(..., frames, n_mels) to (..., frames, n_mfcc)."""
    if isinstance(db, np.ndarray):
        return (_cosines(kind).T @ db.mT).mT
    return db @ table(db.device, Cepstrum.matrix, kind)

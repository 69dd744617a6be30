"""The mel scales: Slaney's, which is linear up to 1 kHz and logarithmic above, and HTK's. This file needs no torch."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_HZ_PER_MEL = 200 / 3  # below 1 kHz, which is mel 15
_LOG_PER_MEL = np.log(6.4) / 27  # above it


class MelScale(NamedTuple):
    sr: float
    n_fft: int
    n_mels: int
    fmin: float
    fmax: float
    htk: bool = False
    norm: str | None = "slaney"  # gives the filters equal areas; None gives them equal heights

    def corners(self) -> NDArray[np.float64]:
        """In Hz. Filter i rises from corner i to its peak at corner i + 1, and falls to corner i + 2."""
        ends = (self.fmin, self.fmax)
        if self.htk:
            return 700 * np.expm1(np.linspace(np.log1p(self.fmin / 700), np.log1p(self.fmax / 700), self.n_mels + 2))
        low, high = (hz / _HZ_PER_MEL if hz < 1000 else 15 + np.log(hz / 1000) / _LOG_PER_MEL for hz in ends)
        mels = np.linspace(low, high, self.n_mels + 2)
        return np.where(mels < 15, mels * _HZ_PER_MEL, 1000 * np.exp((mels - 15) * _LOG_PER_MEL))

    def filters(self, first: int = 0, count: int | None = None) -> NDArray[np.float64]:
        """The weights (bins, filters) of all filters, or of ``count`` from ``first``."""
        hz = np.fft.rfftfreq(self.n_fft, 1 / self.sr)[:, None]
        corners = self.corners()[first : count and first + count + 2]
        left, centre, right = corners[:-2], corners[1:-1], corners[2:]
        triangles = np.minimum((hz - left) / (centre - left), (right - hz) / (right - centre)).clip(min=0)
        return triangles * 2 / (right - left) if self.norm else triangles


@lru_cache(maxsize=64)
def empty_filters(scale: MelScale) -> int:
    """How many filters have no FFT bin between their outer corners."""
    corners = scale.corners() * scale.n_fft / scale.sr
    return int((np.floor(corners[:-2]) + 1 >= corners[2:]).sum())
